"""This process's lease. It may hold conversations for as long as its row is in `replicas`."""

import math
import secrets
import time

from sqlalchemy import Connection, Double, cast, delete, extract, func, insert, select, update

from orchestrator.store.database import Store
from orchestrator.store.tables import replicas

# Only the database's clock decides, so replicas need not agree on the time.
_NOW = cast(extract("epoch", func.clock_timestamp()), Double)


class Lease:
    def __init__(self, store: Store, url: str, seconds: float) -> None:
        self._store, self._url, self.seconds = store, url, seconds
        self._good_until = 0.0
        self.id = ""
        self.replicas: dict[str, str] = {}
        """Id -> URL of all that were alive at the last renewal."""

    @property
    def valid(self) -> bool:
        return time.monotonic() < self._good_until

    async def acquire(self) -> None:
        """Join under a new id. On SQLite, the caller's file lock has shown that all others are dead."""
        new, began, shared = secrets.token_hex(8), time.monotonic(), self._store.shared

        def join(db: Connection) -> None:
            db.execute(delete(replicas).where(replicas.c.url == self._url) if shared else delete(replicas))
            db.execute(
                insert(replicas).values(
                    id=new, url=self._url, expires_at=_NOW + self.seconds if shared else 0
                )
            )

        await self._store.write(join)
        self.id, self._good_until = new, began + self.seconds if shared else math.inf
        self.replicas = {**self.replicas, new: self._url}

    async def renew(self) -> bool:
        """Also ends the leases that have run out. False if another replica has ended ours."""
        began = time.monotonic()
        ours = update(replicas).where(replicas.c.id == self.id).values(expires_at=_NOW + self.seconds)

        def extend(db: Connection) -> dict[str, str]:
            db.execute(ours)
            expired = (
                select(replicas.c.id).where(replicas.c.expires_at < _NOW).with_for_update(skip_locked=True)
            )
            db.execute(delete(replicas).where(replicas.c.id.in_(expired)))
            return {row.id: row.url for row in db.execute(select(replicas))}

        self.replicas = await self._store.write(extend)
        self._good_until = began + self.seconds if self.id in self.replicas else 0.0
        return self.id in self.replicas

    async def release(self) -> None:
        self._good_until = 0.0
        await self._store.write(
            lambda db: db.execute(delete(replicas).where(replicas.c.id == self.id)).rowcount
        )
