"""Keeps the small tables that every request reads (profiles, secrets, API keys) in memory."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from sqlalchemy import Connection, Row, Table, select, update

from orchestrator.store.database import Store
from orchestrator.store.tables import installation

T = TypeVar("T")
Rows = Sequence[Row[*tuple[Any, ...]]]

_REVISION = select(installation.c.revision)
_NEXT = update(installation).values(revision=installation.c.revision + 1).returning(installation.c.revision)


class Catalog:
    """A changed row carries the revision of its change. The counter's row lock puts changes in order."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._mirrors: list[tuple[Table, Callable[[Rows], None]]] = []
        self.revision = -1
        self.listeners: list[Callable[[], None]] = []

    def mirror(self, table: Table, apply: Callable[[Rows], None]) -> None:
        """`apply` gets changed rows in order, and may get one twice."""
        self._mirrors.append((table, apply))

    async def change(self, job: Callable[[Connection, int], T]) -> T:
        result = await self._store.write(lambda db: job(db, db.execute(_NEXT).scalar_one()))
        await self.load()
        return result

    async def refresh(self) -> None:
        """Afterwards, every change that had returned before this call is in force here."""
        if self._store.shared:
            await self.load()

    async def load(self) -> None:
        seen = self.revision

        def changes(db: Connection) -> tuple[int, list[Rows]]:
            revision = db.execute(_REVISION).scalar_one()
            if revision == seen:
                return revision, []
            newer = (select(t).where(t.c.revision > seen).order_by(t.c.revision) for t, _ in self._mirrors)
            return revision, [db.execute(query).all() for query in newer]

        revision, changed = await self._store.read(changes)
        if revision > self.revision:
            for (_, apply), rows in zip(self._mirrors, changed, strict=True):
                apply(rows)
            self.revision = revision
            for listener in self.listeners:
                listener()
