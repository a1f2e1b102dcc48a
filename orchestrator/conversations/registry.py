"""Which conversations this process holds. Adopting one is all that recovery takes."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, insert, or_, select, update

from orchestrator.conversations.context import Context
from orchestrator.conversations.held import Held
from orchestrator.conversations.jobs import Job, load_open
from orchestrator.conversations.ledger import Change, Ledger
from orchestrator.conversations.plan import Step
from orchestrator.conversations.record import Record
from orchestrator.errors import ConversationNotFound, Interrupted, Unavailable
from orchestrator.events.signal import Signal
from orchestrator.logs import current_conversation
from orchestrator.store.tables import conversations, replicas

logger = logging.getLogger(__name__)

_BY_KEY = select(conversations).where(conversations.c.key == bindparam("key"))
_BY_ID = select(conversations).where(conversations.c.id == bindparam("id"))
_FREE = or_(
    conversations.c.holder == bindparam("us"),
    conversations.c.holder.not_in(select(replicas.c.id)),
    conversations.c.due_at.is_distinct_from(0),
)
_CLAIM = (
    update(conversations)
    .where(conversations.c.key == bindparam("wanted"), _FREE)
    .values(holder=bindparam("us"), fence=conversations.c.fence + 1)
)
_DUE = select(conversations.c.key).where(conversations.c.due_at <= bindparam("now"), _FREE)
_HOLDER = (
    select(replicas.c.id, replicas.c.url)
    .join(conversations, conversations.c.holder == replicas.c.id)
    .where(conversations.c.id == bindparam("id"), conversations.c.due_at == 0)
)


class Stored(NamedTuple):
    record: Record
    last_seq: int
    active_at: float
    fence: int


def _stored(db: Connection, **where: str) -> Stored | None:
    row = db.execute(_BY_ID if "id" in where else _BY_KEY, where).first()
    return (
        Stored(Record.model_validate_json(row.record), row.last_seq, row.active_at, row.fence)
        if row
        else None
    )


def not_found(conversation_id: str) -> ConversationNotFound:
    return ConversationNotFound(f"There is no conversation {conversation_id}. `sandboxctl ls` lists them.")


class Registry:
    def __init__(self, context: Context) -> None:
        self._context, self._store, self._lease = context, context.store, context.lease
        self._by_id: dict[str, Held] = {}
        self._loading: dict[str, asyncio.Task[Held]] = {}
        self._orphans = Signal()
        self._closed = False
        self.by_key: dict[str, Held] = {}
        context.catalog.listeners.append(self._on_catalog_change)

    def _on_catalog_change(self) -> None:
        for held in self.by_key.values():
            held.on_catalog_change()

    def held(self, conversation_id: str) -> Held | None:
        return self._by_id.get(conversation_id)

    async def stored(self, conversation_id: str) -> Stored | None:
        return await self._store.read(partial(_stored, id=conversation_id))

    async def holder(self, conversation_id: str) -> tuple[str, str] | None:
        """The id and URL of the other replica that holds it, if one does."""
        if conversation_id in self._by_id and self._lease.valid:
            return None
        row = await self._store.read(lambda db: db.execute(_HOLDER, {"id": conversation_id}).first())
        return (row.id, row.url) if row and row.id != self._lease.id else None

    async def is_alive(self, replica: str) -> bool:
        return bool(
            await self._store.read(
                lambda db: db.scalar(select(replicas.c.id).where(replicas.c.id == replica))
            )
        )

    async def get(self, conversation_id: str) -> Held:
        """Pass the result to `use` without awaiting anything else."""
        if held := self._by_id.get(conversation_id):
            return held
        if not (stored := await self.stored(conversation_id)):
            raise not_found(conversation_id)
        if stored.record.due_at == 0:
            return await self._adopt(stored.record.key)
        # It has ended, so nobody holds it, and reading it needs no commit.
        return self.by_key.get(stored.record.key) or self._hold(stored, [], self._lease.id)

    @asynccontextmanager
    async def use(self, held: Held) -> AsyncIterator[Held]:
        """A request is open on the conversation for as long as this lasts."""
        held.reconciler.requests += 1
        current_conversation.set(held.record.id)
        try:
            yield held
        finally:
            held.reconciler.requests -= 1
            held.reconciler.requested_at = time.time()
            self._index(held)

    async def add(self, change: Change, admit: Callable[[Connection], None]) -> Held:
        """Commits a new conversation, of which `change` is the beginning. Raises Duplicate for a known id."""
        change.close()
        stored = Stored(change.record, change.last_seq, time.time(), 1)

        def add(holder: str, db: Connection) -> tuple[Stored, list[Job]]:
            admit(db)
            progress = {
                "last_seq": stored.last_seq,
                "active_at": stored.active_at,
                "holder": holder,
                "fence": 1,
            }
            db.execute(
                insert(conversations), {"key": stored.record.key, **progress, **stored.record.columns()}
            )
            change.store(db)
            return stored, []

        return await self._load(stored.record.key, add)

    async def _adopt(self, key: str) -> Held:
        def claim(holder: str, db: Connection) -> tuple[Stored, list[Job]]:
            if not db.execute(_CLAIM, {"wanted": key, "us": holder}).rowcount or not (
                stored := _stored(db, key=key)
            ):
                raise Interrupted("Another replica has just taken this conversation. Send this again.")
            return stored, load_open(key, self._context.cipher, db)

        return self.by_key.get(key) or await self._load(key, claim)

    async def _load(self, key: str, job: Callable[[str, Connection], tuple[Stored, list[Job]]]) -> Held:
        async def load() -> Held:
            try:
                self._require_lease(holder := self._lease.id)
                stored, open_jobs = await self._store.write(partial(job, holder))
                self._require_lease(holder)
                return self._hold(stored, open_jobs, holder)
            except Unavailable:
                self._orphans.notify()
                raise
            finally:
                del self._loading[key]

        if key not in self._loading:
            self._loading[key] = asyncio.create_task(load())
        return await asyncio.shield(self._loading[key])

    def _require_lease(self, holder: str) -> None:
        if self._closed or not self._lease.valid or holder != self._lease.id:
            raise Interrupted("This replica is stopping, or has lost its lease. Send this again.")

    def _hold(self, stored: Stored, open_jobs: list[Job], holder: str) -> Held:
        if earlier := self.by_key.get(stored.record.key):
            earlier.ledger.lose(Interrupted("The conversation was loaded anew. Send this again."))
        held = self.by_key[stored.record.key] = Held(
            self._context, Ledger(self._store, holder, *stored), open_jobs
        )
        if held.record.id:
            self._by_id[held.record.id] = held
        held.ledger.on_record.append(partial(self._index, held))
        held.ledger.on_lost.append(partial(self._forget, held))
        return held

    def _index(self, held: Held) -> None:
        if held.dormant:
            held.ledger.lose(Interrupted("The conversation was put away just now. Send this again."))
        elif held.record.id and not held.ledger.lost:
            self._by_id[held.record.id] = held

    def _forget(self, held: Held) -> None:
        del self.by_key[held.record.key]
        if held.record.id and self._by_id.get(held.record.id) is held:
            del self._by_id[held.record.id]
        if not held.dormant:
            self._orphans.notify()

    def _drop_all(self, why: str) -> None:
        for held in list(self.by_key.values()):
            held.ledger.lose(Interrupted(f"{why} Send this again, with the same id."))

    async def adopt_due(self) -> bool:
        """Takes all that needs a reconciler and has none. False if some could not be had."""
        query = {"now": time.time(), "us": self._lease.id}
        keys = await self._store.read(lambda db: db.scalars(_DUE, query).all())
        adoptions = [self._adopt(key) for key in keys if key not in self.by_key]
        failures = [
            e for e in await asyncio.gather(*adoptions, return_exceptions=True) if isinstance(e, Exception)
        ]
        for failure in failures:
            if not isinstance(failure, Unavailable):
                logger.error("a conversation cannot be adopted", exc_info=failure)
        return not failures

    async def keep_adopting(self) -> None:
        while True:
            done = False
            with suppress(Unavailable):
                done = await self.adopt_due()
            if done:
                await self._orphans.wait(self._context.settings.sweep_interval)
            await asyncio.sleep(0.25)

    async def keep_lease(self) -> None:
        """For a store that replicas share."""
        while True:
            before = self._lease.replicas.keys()
            try:
                if not await self._lease.renew():
                    logger.warning("this replica's lease ended; it lets go of its conversations")
                    self._drop_all("Another replica has taken over.")
                    await self._lease.acquire()
                if before != self._lease.replicas.keys():
                    self._orphans.notify()
                await self._context.catalog.refresh()
            except Unavailable as error:
                logger.warning("cannot renew the lease: %s", error)
            await asyncio.sleep(self._lease.seconds / 6)

    async def close(self) -> None:
        """Sandboxes go on running. A create under way is waited for, as it would stay unresolved."""
        self._closed = True
        with suppress(TimeoutError):
            async with asyncio.timeout(5):
                while any(held.reconciler.step is Step.CREATE for held in self.by_key.values()):
                    await asyncio.sleep(0.02)
        self._drop_all("The service is stopping.")
        with suppress(Unavailable):
            await self._lease.release()
