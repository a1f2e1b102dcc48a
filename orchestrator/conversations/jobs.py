"""An accepted action, in memory and in its row."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import Connection, bindparam, insert, null, select, update

from orchestrator.conversations.live import LiveOutput
from orchestrator.conversations.observations import without_result
from orchestrator.models.actions import Problem
from orchestrator.secrets.cipher import Cipher
from orchestrator.store.database import Prepared
from orchestrator.store.tables import actions, events
from orchestrator.telemetry import current_traceparent

_THIS = (actions.c.conversation == bindparam("key")) & (actions.c.id == bindparam("action"))
_INSERT = Prepared(insert(actions))
_BIND = Prepared(update(actions).where(_THIS).values(boot_id=bindparam("boot")))
_RESEAL = Prepared(update(actions).where(_THIS).values(sealed=bindparam("body")))
_END = Prepared(update(actions).where(_THIS).values(observation=bindparam("at"), sealed=null()))
_OPEN = select(actions).where(actions.c.conversation == bindparam("key"), actions.c.observation.is_(None))
_ENDED = (
    select(actions.c.seq, actions.c.digest, events.c.data)
    .join(events, (events.c.conversation == actions.c.conversation) & (events.c.seq == actions.c.observation))
    .where(_THIS)
)


@dataclass(eq=False)
class Job:
    id: str
    digest: str
    action: dict[str, Any] = field(default_factory=dict, repr=False)
    size: int = 0
    seq: int = 0
    boot_id: str | None = None
    sent: bool = False
    """Whether that boot may have received it. Until then, it may be bound to another."""
    vetted: bool = False
    """Whether it has passed the hooks, which must not see their own rewrite after a restart."""
    stop: Problem | None = None
    """Why it is to end as `cancelled`."""
    live: LiveOutput | None = None
    timer: asyncio.Timeout | None = None
    observation: str | None = None
    """JSON, once it is committed."""
    accepted_at: float = field(default_factory=time.time)
    began_at: float | None = None
    traceparent: str | None = field(default_factory=current_traceparent.get)

    def nudge(self) -> None:
        """Makes its dispatch look at it again."""
        if self.timer and not self.timer.expired():
            self.timer.reschedule(0)

    def cancelled(self) -> dict[str, Any]:
        assert self.stop
        return without_result("cancelled", self.stop.code, self.stop.message)

    def insert(self, key: str, sealed: bytes, db: Connection) -> None:
        row = {"id": self.id, "seq": self.seq, "digest": self.digest, "boot_id": self.boot_id}
        _INSERT(db, {"conversation": key, "observation": None, "sealed": sealed, **row})

    def bind(self, key: str, boot_id: str | None, db: Connection) -> None:
        _BIND(db, {"key": key, "action": self.id, "boot": boot_id})

    def reseal(self, key: str, sealed: bytes, db: Connection) -> None:
        _RESEAL(db, {"key": key, "action": self.id, "body": sealed})

    def end(self, key: str, observation_seq: int, db: Connection) -> None:
        _END(db, {"key": key, "action": self.id, "at": observation_seq})


def seal(cipher: Cipher, key: str, job: Job, action: dict[str, Any], *, vetted: bool) -> bytes:
    return cipher.seal(to_json((action, vetted)), f"action {key} {job.id}")


def load_open(key: str, cipher: Cipher, db: Connection) -> list[Job]:
    jobs = []
    for row in db.execute(_OPEN.order_by(actions.c.seq), {"key": key}):
        action, vetted = from_json(cipher.open(row.sealed, f"action {key} {row.id}"))
        size, sent = len(row.sealed), bool(row.boot_id)
        jobs.append(Job(row.id, row.digest, action, size, row.seq, row.boot_id, sent, vetted))
    return jobs


def load_ended(key: str, action_id: str, db: Connection) -> Job | None:
    row = db.execute(_ENDED, {"key": key, "action": action_id}).first()
    return Job(action_id, row.digest, seq=row.seq, observation=row.data) if row else None
