"""Who a request comes from. Keys are random and long, so a plain SHA-256 is all that is stored."""

import hashlib
import secrets
from datetime import UTC, datetime
from itertools import count
from typing import Any

from sqlalchemy import insert, update

from orchestrator.errors import Forbidden, NotFound, Unauthorized
from orchestrator.models.conversations import Conversation
from orchestrator.models.keys import IssuedKey, Key
from orchestrator.secrets.cipher import Cipher
from orchestrator.store.catalog import Catalog, Rows
from orchestrator.store.database import Duplicate
from orchestrator.store.tables import api_keys

_SEND_A_KEY = "Send a valid key as `Authorization: Bearer KEY`, or set ORCHESTRATOR_API_KEY."


def new_key() -> str:
    return "sbx_" + secrets.token_urlsafe(32)


def _hash(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def require_role(caller: Key, *roles: str) -> None:
    if caller.role != "admin" and caller.role not in roles:
        needed = " or ".join(("admin", *roles))
        raise Forbidden(f"This needs a key with the role {needed}, and yours has the role {caller.role}.")


class ApiKeys:
    def __init__(self, catalog: Catalog, operator_key: str) -> None:
        self._catalog = catalog
        self._operator = Key(id="operator", owner="admin", role="admin", created_at=datetime.now(UTC))
        self._by_hash = {_hash(operator_key): self._operator}
        self._by_id = {self._operator.id: self._operator}
        catalog.mirror(api_keys, self._apply)

    def _apply(self, rows: Rows) -> None:
        for row in rows:
            self._by_hash[row.hash] = self._by_id[row.id] = Key.model_validate_json(row.document)

    def authenticate(self, key: str, advice: str = _SEND_A_KEY) -> Key:
        if (found := self._by_hash.get(_hash(key))) is None:
            raise Unauthorized(advice)
        self.check(found)
        return found

    def check(self, key: Key) -> None:
        """A conversation token lasts only as long as the key that issued it."""
        if self._by_id[key.id].revoked_at or (key.issuer and self._by_id[key.issuer].revoked_at):
            raise Unauthorized("This key was revoked. Ask an admin for a new one.")

    def by_id(self, key_id: str) -> Key:
        self.check(self._by_id[key_id])
        return self._by_id[key_id]

    def issued(self) -> list[Key]:
        return [key for key in self._by_id.values() if key is not self._operator]

    async def issue(self, **fields: Any) -> IssuedKey:
        return await self._add(new_key(), **fields)

    async def issue_token(
        self, issuer: Key, conversation: Conversation, text: str | None = None
    ) -> IssuedKey:
        return await self._add(
            text or new_key(),
            owner=conversation.owner,
            role="conversation",
            conversation=conversation.id,
            workspace=conversation.workspace.id,
            issuer=issuer.id,
        )

    async def standing_token(self, issuer: Key, conversation: Conversation, cipher: Cipher) -> str:
        """The same token each time until it is revoked, for a client that asks again and again."""
        seeds = (f"token {issuer.id} {conversation.workspace.id} {number}" for number in count())
        texts = ("sbx_" + cipher.digest(seed.encode()) for seed in seeds)
        text = next(t for t in texts if not ((known := self._by_hash.get(_hash(t))) and known.revoked_at))
        if _hash(text) not in self._by_hash:
            try:
                await self.issue_token(issuer, conversation, text)
            except Duplicate:  # Another request has just issued it.
                await self._catalog.load()
        return text

    async def _add(self, text: str, **fields: Any) -> IssuedKey:
        key = Key(id=_hash(text)[:12], created_at=datetime.now(UTC), **fields)
        row = insert(api_keys).values(id=key.id, hash=_hash(text), document=key.model_dump_json())
        await self._catalog.change(lambda db, revision: db.execute(row.values(revision=revision)).rowcount)
        return IssuedKey(key=text, **key.model_dump())

    async def revoke(self, key_id: str) -> Key:
        if (key := self._by_id.get(key_id)) is None or key is self._operator:
            raise NotFound(f"There is no key {key_id}. `sandboxctl key ls` lists them.")
        key = key.model_copy(update={"revoked_at": key.revoked_at or datetime.now(UTC)})
        row = update(api_keys).where(api_keys.c.id == key_id).values(document=key.model_dump_json())
        await self._catalog.change(lambda db, revision: db.execute(row.values(revision=revision)).rowcount)
        return key
