"""The one writer of a conversation. What it shows in memory has been committed."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from pydantic_core import to_json
from sqlalchemy import Connection, bindparam, update

from orchestrator.conversations.record import Record, Wanted
from orchestrator.errors import Interrupted, InvalidRequest, OrchestratorError, StoreUnavailable
from orchestrator.events import log
from orchestrator.events.signal import Signal
from orchestrator.store.database import Prepared, Store
from orchestrator.store.tables import conversations
from orchestrator.telemetry import current_traceparent

_OURS = (
    (conversations.c.key == bindparam("our_key"))
    & (conversations.c.fence == bindparam("our_fence"))
    & (conversations.c.last_seq == bindparam("our_seq"))
)
_PROGRESS = ("last_seq", "active_at", "holder")
_RECORD = (*_PROGRESS, "id", "owner", "profile", "state", "deleted", "due_at", "created_at", "record")
_ADVANCE, _REPLACE = (
    Prepared(update(conversations).where(_OURS).values({name: bindparam(name) for name in names}))
    for names in (_PROGRESS, _RECORD)
)


class Change:
    """Events, a new record and other rows, which are committed together or not at all."""

    def __init__(self, before: Record, last_seq: int) -> None:
        self.before, self.last_seq = before, last_seq
        self.edited: Record | None = None
        self.entries: list[log.Entry] = []
        self.jobs: list[Callable[[Connection], object]] = []
        self.on_commit: list[Callable[[], object]] = []

    @property
    def record(self) -> Record:
        """The next record, to be edited."""
        self.edited = self.edited or self.before.model_copy(deep=True)
        return self.edited

    def append(self, kind: str, source: str, data: dict[str, Any] | str, cause: int | None = None) -> int:
        """`data` is masked already. As a string, it is JSON."""
        self.last_seq += 1
        text = data if isinstance(data, str) else to_json(data).decode()
        self.entries.append(
            log.Entry(self.last_seq, secrets.token_hex(16), kind, source, cause, time.time(), text)
        )
        return self.last_seq

    def known(self, cause: int | None) -> int | None:
        if cause and cause > self.last_seq:
            raise InvalidRequest(
                f"cause is {cause}, and the log ends at {self.last_seq}. Name an event's seq."
            )
        return cause

    def note(self, kind: str, data: dict[str, Any], source: str = "orchestrator") -> None:
        """An event about the conversation's life. A warm sandbox has no log yet."""
        if self.record.id:
            self.record.cause = self.append(
                kind, source, data, None if source == "client" else self.record.cause
            )

    def want(self, wanted: Wanted, reason: str | None, source: str = "orchestrator") -> None:
        record = self.record
        if not record.ending:
            record.reason = reason
            if wanted in ("cancelled", "deleted"):
                record.state = "cancelling"
                record.retire(reason or wanted)
            elif wanted == "running" and not (record.sandbox and record.sandbox.boot_id):
                record.state = "starting"
        record.wanted = wanted
        self.note("request", {"wanted": wanted, "reason": reason}, source)

    def close(self) -> None:
        """Every change of state gets its event here, so that none can be without."""
        new, old = self.edited, self.before
        if new:
            unwanted = new.retired or (new.ending and new.due_at == 0)
            new.cleanup_since = (old.cleanup_since or time.time()) if unwanted else None
        if new and (new.state, new.id, new.workspace_deleted) != (old.state, old.id, old.workspace_deleted):
            data: dict[str, Any] = {"state": new.state, "reason": new.reason, "generation": new.generation}
            if new.ended:
                data |= {"teardown": new.teardown, "workspace_deleted": new.workspace_deleted}
            self.note("state", data)

    def store(self, db: Connection) -> None:
        for entry in self.entries:
            log.append(db, self.before.key, entry)
        for job in self.jobs:
            job(db)


class Ledger:
    """After a commit fails, or finds another holder, it is lost for good, as if this process had crashed.

    So there is one way to recover: the registry adopts the conversation again from the store.
    """

    def __init__(
        self, store: Store, holder: str, record: Record, last_seq: int, active_at: float, fence: int
    ) -> None:
        self._store, self._holder = store, holder
        self._lock = asyncio.Lock()
        self.record, self.last_seq, self.active_at, self.fence = record, last_seq, active_at, fence
        self.changed = Signal()
        self.lost: OrchestratorError | None = None
        self.traceparent = current_traceparent.get()
        """Of the request that the reconciler now works for."""
        self.on_record: list[Callable[[], None]] = []
        self.on_lost: list[Callable[[], None]] = []

    def lose(self, error: OrchestratorError) -> None:
        if not self.lost:
            self.lost = error
            self.changed.notify()
            for listener in self.on_lost:
                listener()

    def check(self) -> None:
        if self.lost:
            raise type(self.lost)(str(self.lost))

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        if not condition():
            await self.changed.until(lambda: self.lost or condition(), timeout)
        if not (met := bool(condition())):
            self.check()
        return met

    @asynccontextmanager
    async def change(self) -> AsyncIterator[Change]:
        """The block runs alone and must not await. Once it ends, cancelling the caller stops nothing."""
        await self._lock.acquire()
        try:
            self.check()
            change = Change(self.record, self.last_seq)
            yield change
            change.close()
        except BaseException:
            self._lock.release()
            raise
        if not (change.edited or change.entries or change.jobs):
            self._lock.release()
            return
        values = {
            "our_key": self.record.key,
            "our_fence": self.fence,
            "our_seq": self.last_seq,
            "last_seq": change.last_seq,
            "active_at": self.active_at,
            "holder": self._holder,
            **(change.edited.columns() if change.edited else {}),
        }
        if change.edited and (change.edited.wanted, change.edited.id) != (self.record.wanted, self.record.id):
            change.on_commit.append(partial(setattr, self, "traceparent", current_traceparent.get()))
        commit = self._store.write(partial(_write, change, values))
        commit.add_done_callback(partial(self._publish, change))
        await asyncio.shield(commit)

    def _publish(self, change: Change, commit: asyncio.Future[None]) -> None:
        self._lock.release()
        error = Interrupted("The service is stopping.") if commit.cancelled() else commit.exception()
        if isinstance(error, StoreUnavailable | Interrupted):
            self.lose(error)
        if error or self.lost:
            return
        self.record, self.last_seq = change.edited or self.record, change.last_seq
        for callback in (*change.on_commit, *(self.on_record if change.edited else ())):
            callback()
        self.changed.notify()


def _write(change: Change, values: dict[str, Any], db: Connection) -> None:
    if (_REPLACE if change.edited else _ADVANCE)(db, values).rowcount != 1:
        raise Interrupted("Another replica has taken over this conversation. Send this again.")
    change.store(db)
