"""Events as they are stored. Their data stays JSON text from the append to the subscriber."""

from datetime import UTC, datetime
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, insert, select

from orchestrator.store.database import Prepared
from orchestrator.store.tables import events

PAGE_BYTES = 4 << 20


class Entry(NamedTuple):
    seq: int
    id: str
    kind: str
    source: str
    cause: int | None
    time: float
    data: str

    def as_json(self) -> str:
        """An `Event`. All but its data is ours, and needs no escaping."""
        time = datetime.fromtimestamp(self.time, UTC).isoformat(timespec="microseconds")
        return (
            f'{{"seq":{self.seq},"id":"{self.id}","kind":"{self.kind}","source":"{self.source}",'
            f'"cause":{self.cause or "null"},"time":"{time}","data":{self.data}}}'
        )


_APPEND = Prepared(insert(events))
_AFTER = (events.c.conversation == bindparam("key")) & (events.c.seq > bindparam("after"))
_RANGE = _AFTER & (events.c.seq <= bindparam("last"))
_SIZES = Prepared(select(events.c.size).where(_RANGE).order_by(events.c.seq))
_ENTRIES = Prepared(select(*(events.c[name] for name in Entry._fields)).where(_RANGE).order_by(events.c.seq))


def append(db: Connection, key: str, entry: Entry) -> None:
    _APPEND(db, {"conversation": key, "size": len(entry.data), **entry._asdict()})


def read(db: Connection, key: str, after: int, limit: int) -> list[Entry]:
    """At most `limit` events, and no further one once PAGE_BYTES are reached."""
    last, total = after, 0
    for (size,) in _SIZES(db, {"key": key, "after": after, "last": after + limit}).fetchall():
        if total < PAGE_BYTES:
            last, total = last + 1, total + size
    return [Entry._make(row) for row in _ENTRIES(db, {"key": key, "after": after, "last": last}).fetchall()]
