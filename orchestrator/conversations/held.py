"""A conversation that this process holds: its parts, and what clients ask of it."""

import asyncio
import time
from collections.abc import Callable

from orchestrator.conversations.context import Context
from orchestrator.conversations.jobs import Job
from orchestrator.conversations.lane import Lane
from orchestrator.conversations.ledger import Ledger
from orchestrator.conversations.link import Link
from orchestrator.conversations.milestones import Milestones
from orchestrator.conversations.reconciler import Reconciler
from orchestrator.conversations.record import Record, Wanted
from orchestrator.conversations.turns import Turns
from orchestrator.models.conversations import Conversation
from orchestrator.telemetry import current_traceparent

REACHED: dict[Wanted, Callable[[Record], bool]] = {
    "running": lambda record: record.state == "running",
    "paused": lambda record: record.state == "paused",
    "cancelled": lambda record: record.ended,
    "deleted": lambda record: record.workspace_deleted and record.purge == record.purged,
}
_REASONS: dict[Wanted, str | None] = {
    "running": None,
    "paused": "paused on request",
    "cancelled": "cancelled on request",
    "deleted": "deleted on request",
}


class Held:
    def __init__(self, context: Context, ledger: Ledger, open_jobs: list[Job]) -> None:
        self.context, self.ledger = context, ledger
        self.link = Link(context, ledger)
        self.lane = Lane(context, ledger, self.link, open_jobs)
        self.turns = Turns(context, ledger, self.lane)
        self.reconciler = Reconciler(context, ledger, self.link, self.lane)
        Milestones(context.telemetry, ledger)
        self._task = asyncio.create_task(self._run())
        ledger.on_lost.append(self._close)

    async def _run(self) -> None:
        current_traceparent.set(None)
        self.lane.open()
        await self.reconciler.run()

    def _close(self) -> None:
        self._task.cancel()
        self.lane.close()
        self.link.detach()

    def on_catalog_change(self) -> None:
        """A secret or a profile changed, which may end what the sandbox holds."""
        if self.link.unfit():
            self.link.wake.notify()

    @property
    def record(self) -> Record:
        return self.ledger.record

    @property
    def dormant(self) -> bool:
        due_at = self.record.due_at
        return not self.reconciler.requests and (due_at is None or due_at > time.time())

    def view(self) -> Conversation:
        return self.record.view(self.ledger.last_seq, self.link.note)

    async def request(self, wanted: Wanted, wait: float, *, purge: bool = False) -> bool:
        """Commits the wish, and says whether it has come true within `wait` seconds."""
        async with self.ledger.change() as change:
            record = change.before
            if record.ending and wanted in ("running", "paused"):
                raise record.end_error()
            if record.wanted not in (wanted, "deleted"):
                change.want(wanted, _REASONS[wanted], "client")
            if purge and not record.purge:
                change.record.purge = True
        return await self.reach(wanted, wait)

    async def reach(self, wanted: Wanted, wait: float) -> bool:
        def over() -> bool:
            """A failure is told once it is cleaned up, so that nothing is left when its error arrives."""
            return wanted in ("running", "paused") and self.record.ended and self.record.due_at != 0

        await self.ledger.until(lambda: REACHED[wanted](self.record) or over(), wait)
        if wanted in ("running", "paused") and self.record.ending:
            raise self.record.end_error()
        return REACHED[wanted](self.record)
