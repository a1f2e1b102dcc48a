"""Encryption at rest. The store holds one data key, sealed by a master key that it never holds."""

import asyncio
import base64
import hashlib
import hmac
import os
import re
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from sqlalchemy import select, update

from orchestrator.config import Settings
from orchestrator.errors import ConfigError, Conflict
from orchestrator.secrets.private_file import write_private
from orchestrator.store.database import Store
from orchestrator.store.tables import installation

_MIN_KEY_LENGTH = 32


class Cipher:
    """A sealed value opens only under the context that it was sealed for, so rows cannot be swapped."""

    def __init__(self, key: bytes) -> None:
        self._aes = AESGCM(hmac.digest(key, b"encrypt", "sha256"))
        self._mac = hmac.digest(key, b"authenticate", "sha256")

    def seal(self, plain: bytes, context: str) -> bytes:
        nonce = os.urandom(12)
        return nonce + self._aes.encrypt(nonce, plain, context.encode())

    def open(self, sealed: bytes, context: str) -> bytes:
        return self._aes.decrypt(sealed[:12], sealed[12:], context.encode())

    def digest(self, data: bytes) -> str:
        """Keyed, so that it cannot be used to test a guess at the data."""
        return hashlib.blake2b(data, key=self._mac, digest_size=16).hexdigest()


def _new_key() -> str:
    return base64.urlsafe_b64encode(os.urandom(32)).decode()


class MasterKey:
    """One or more keys. Any of them may open the data key, and the first then seals it again.

    So a rotation lists the new key before the old one, and at no moment is the store without its key.
    """

    def __init__(self, settings: Settings, store: Store) -> None:
        self._store, self._given = store, settings.master_key
        self._file = settings.master_key_file or settings.state_dir / "master-key"
        self._may_generate = not (store.shared or settings.master_key_file)
        self._source = "ORCHESTRATOR_MASTER_KEY" if self._given else str(self._file)
        self._rotating = asyncio.Lock()

    def _keys(self) -> list[str]:
        try:
            text = self._given.get_secret_value() if self._given else self._file.read_text("utf-8-sig")
        except FileNotFoundError:
            raise ConfigError(
                f"The master key is missing: there is no {self._file}. Restore that file, or set "
                "ORCHESTRATOR_MASTER_KEY. For a new store, make one with `openssl rand -base64 32`."
            ) from None
        except (OSError, UnicodeDecodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
            raise ConfigError(f"Cannot read the master key in {self._file}: {cause}.") from None
        keys = re.findall(r"[^\s,]+", text)
        if not keys or min(map(len, keys)) < _MIN_KEY_LENGTH:
            raise ConfigError(
                f"A master key needs {_MIN_KEY_LENGTH} random characters. Check {self._source}."
            )
        return keys

    async def unlock(self) -> Cipher:
        sealed = await self._store.read(lambda db: db.scalar(select(installation.c.data_key)))
        if sealed is None:
            if self._may_generate and not self._given and not self._file.exists():
                write_private(self._file, _new_key() + "\n")
            await self._seal(os.urandom(32), self._keys()[0], replacing=None)
            return await self.unlock()
        keys = self._keys()
        for key in keys:
            try:
                data_key = Cipher(key.encode()).open(sealed, "data key")
            except InvalidTag:
                continue
            if key != keys[0]:
                await self._seal(data_key, keys[0], replacing=sealed)
            return Cipher(data_key)
        raise ConfigError(
            f"The master key in {self._source} is not the one that this store was encrypted with. "
            "Restore that key. Nothing was changed."
        )

    async def _seal(self, data_key: bytes, key: str, replacing: bytes | None) -> None:
        sealed = Cipher(key.encode()).seal(data_key, "data key")
        change = update(installation).where(installation.c.data_key == replacing).values(data_key=sealed)
        await self._store.write(lambda db: db.execute(change).rowcount)

    async def rotate(self) -> Path:
        if self._given or self._store.shared or not os.access(self._file.resolve().parent, os.W_OK):
            raise Conflict(
                f"The master key in {self._source} is yours to change. Put a new key before the old one, "
                "with a comma between, restart every replica, then remove the old one."
            )
        async with self._rotating:
            try:
                await self.unlock()  # A file that no longer opens the store is left as it is.
                new = _new_key()
                write_private(self._file.resolve(), "\n".join([new, *self._keys(), ""]))
                await self.unlock()
                write_private(self._file.resolve(), new + "\n")
            except ConfigError as error:
                raise Conflict(str(error)) from None
            except OSError as error:
                raise Conflict(
                    f"Cannot write {self._file}: {error.strerror}. It still opens the store. Try again."
                ) from None
        return self._file
