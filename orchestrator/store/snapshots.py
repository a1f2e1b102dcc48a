"""Snapshots in the store, where every replica can read them. One is seen whole or not at all."""

import asyncio
import json
import secrets
import time
import zlib
from collections.abc import AsyncIterable, AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Protocol

from sqlalchemy import ColumnElement, Connection, Select, delete, func, insert, or_, select, update

from orchestrator.errors import Interrupted, NotFound, TooLarge, Unavailable
from orchestrator.models.snapshots import Snapshot
from orchestrator.store.database import Store
from orchestrator.store.sharing_tables import snapshot_chunks as chunks
from orchestrator.store.sharing_tables import snapshots
from orchestrator.store.tables import installation

CHUNK_BYTES = 2 << 20
# A writer that has been silent for this long is taken for dead.
_DRAFT_SECONDS = 600
_CHUNKS_A_DELETE = 8


class Sealer(Protocol):
    def seal(self, plain: bytes, context: str) -> bytes: ...
    def open(self, sealed: bytes, context: str) -> bytes: ...


class Saved(NamedTuple):
    key: str
    workspace: str
    snapshot: Snapshot
    secrets: frozenset[str]
    chunks: int


def _unexpired() -> ColumnElement[bool]:
    return or_(snapshots.c.expires_at.is_(None), snapshots.c.expires_at > time.time())


def _whole() -> Select[Any]:
    return select(snapshots).where(snapshots.c.id.is_not(None), _unexpired())


def _amend(key: str, db: Connection, **values: object) -> None:
    if not db.execute(update(snapshots).where(snapshots.c.key == key, _unexpired()).values(values)).rowcount:
        raise Interrupted("The snapshot stalled, and was given up. Send this again.")


class Shelf:
    def __init__(self, store: Store, sealer: Sealer) -> None:
        self._store, self._sealer = store, sealer

    async def _find(self, query: Select[Any]) -> list[Saved]:
        rows = await self._store.read(lambda db: db.execute(query).all())
        return [
            Saved(
                row.key,
                row.workspace,
                Snapshot.model_validate_json(row.document),
                frozenset(json.loads(row.secrets)),
                row.chunks,
            )
            for row in rows
        ]

    async def find(self, **where: str) -> Saved | None:
        """By `id` or by `key`."""
        return next(iter(await self._find(_whole().filter_by(**where))), None)

    async def page(self, owner: str | None, after: str, limit: int) -> list[Saved]:
        query = _whole().where(snapshots.c.id > after).order_by(snapshots.c.id).limit(limit)
        return await self._find(query.filter_by(owner=owner) if owner else query)

    async def begin(self, owner: str, workspace: str, most: int) -> str:
        """The key of a new draft."""
        key = secrets.token_hex(16)

        def add(db: Connection) -> None:
            if self._store.shared:
                db.execute(update(installation).values(only=1))  # Its lock makes replicas count in turn.
            count = select(func.count()).where(snapshots.c.owner == owner, _unexpired())
            if db.execute(count).scalar_one() >= most:
                raise TooLarge(f"{owner} has {most} snapshots. Delete one, or raise max_snapshots.")
            row = {"key": key, "owner": owner, "workspace": workspace, "chunks": 0}
            db.execute(insert(snapshots).values(**row, expires_at=time.time() + _DRAFT_SECONDS))

        await self._store.write(add)
        return key

    async def write(self, key: str, stream: AsyncIterable[bytes], limit: int) -> int:
        """Gives the stream's size."""
        size, number, pending = 0, 0, bytearray()

        def add(sealed: bytes, db: Connection) -> None:
            _amend(key, db, chunks=number + 1, expires_at=time.time() + _DRAFT_SECONDS)
            db.execute(insert(chunks), {"snapshot": key, "number": number, "sealed": sealed})

        def pack() -> bytes:
            return self._sealer.seal(zlib.compress(pending, 1), f"snapshot {key} {number}")

        async for piece in stream:
            pending += piece
            if (size := size + len(piece)) > limit:
                raise TooLarge(
                    f"The workspace has more than {limit} bytes. Remove some, or raise max_snapshot_size."
                )
            if len(pending) >= CHUNK_BYTES:
                await self._store.write(partial(add, await asyncio.to_thread(pack)))
                number, pending = number + 1, bytearray()
        await self._store.write(partial(add, await asyncio.to_thread(pack)))
        return size

    def publication(self, key: str, snapshot: Snapshot, held: list[str]) -> Callable[[Connection], None]:
        """The job that makes a draft whole. It raises Duplicate if the id is taken."""

        def publish(db: Connection) -> None:
            db.execute(update(snapshots).where(snapshots.c.id == snapshot.id, ~_unexpired()).values(id=None))
            _amend(
                key,
                db,
                id=snapshot.id,
                document=snapshot.model_dump_json(),
                secrets=json.dumps(held),
                expires_at=snapshot.expires_at and snapshot.expires_at.timestamp(),
            )

        return publish

    async def read(self, saved: Saved) -> AsyncIterator[bytes]:
        def unpack(sealed: bytes, number: int) -> bytes:
            return zlib.decompress(self._sealer.open(sealed, f"snapshot {saved.key} {number}"))

        for number in range(saved.chunks):
            query = select(chunks.c.sealed).filter_by(snapshot=saved.key, number=number)
            if not (sealed := await self._store.read(partial(Connection.scalar, statement=query))):
                raise NotFound(f"Snapshot {saved.snapshot.id} was deleted while it was being copied.")
            yield await asyncio.to_thread(unpack, sealed, number)

    async def _execute(self, statement: Any) -> int:
        return int(await self._store.write(lambda db: db.execute(statement).rowcount))

    async def discard_draft(self, key: str) -> None:
        """A draft whose publication may have been committed after all stays, if it was."""
        with suppress(Unavailable):  # It expires.
            await self.remove(snapshots.c.key == key, snapshots.c.id.is_(None))

    async def delete(self, key: str) -> None:
        await self.remove(snapshots.c.key == key)

    async def remove(self, *which: ColumnElement[bool]) -> None:
        """In small commits, which hold up no other. If it is cut off, `keep_tidy` finishes it."""
        hide = update(snapshots).where(*which).values(id=None, expires_at=0)
        doomed = hide.returning(snapshots.c.key, snapshots.c.chunks)
        for key, count in await self._store.write(lambda db: db.execute(doomed).all()):
            for last in range(_CHUNKS_A_DELETE, count + _CHUNKS_A_DELETE, _CHUNKS_A_DELETE):
                await self._execute(delete(chunks).where(chunks.c.snapshot == key, chunks.c.number < last))
            await self._execute(delete(snapshots).where(snapshots.c.key == key))

    async def keep_tidy(self, interval: float) -> None:
        while True:
            with suppress(Unavailable):
                expired = ~_unexpired()
                query = select(snapshots.c.key).where(expired).limit(1)
                if await self._store.read(partial(Connection.scalar, statement=query)):
                    await self.remove(expired)
            await asyncio.sleep(interval)
