"""The reconciler's steps that stop and remove things, and the receipt that says what was seen."""

import time
from functools import partial

from sqlalchemy import Connection, delete

from orchestrator.conversations.access import count_grants, end_grants
from orchestrator.conversations.context import Context
from orchestrator.conversations.hooking import consult, log_verdict
from orchestrator.conversations.ledger import Change, Ledger
from orchestrator.conversations.link import Link
from orchestrator.conversations.record import Box
from orchestrator.hooks.chain import Verdict
from orchestrator.models.conversations import Check, Receipt
from orchestrator.store import tables
from orchestrator.store.agent_tables import marks

_LOOK_EVERY = 0.5


class NotYet(Exception):
    """The step will be tried again. The message is the reason that clients see meanwhile."""


def _never_there(detail: str) -> list[Check]:
    return [Check(name=name, ok=True, detail=detail) for name in ("sandbox_absent", "processes_gone")]


class Teardown:
    def __init__(self, context: Context, ledger: Ledger, link: Link) -> None:
        self._context, self._ledger, self._link = context, ledger, link
        self._backend = context.backend
        # No create that an earlier holder sent can have been sent later than now.
        self._inherited = {box.name for box in ledger.record.boxes}
        self._inherited_settle_by = time.time() + context.settings.engine_timeout
        self.resolve_at = 0.0

    def begin_stop(self, change: Change) -> None:
        record = change.record
        cause = f"the conversation was paused: {record.reason}"
        if record.sandbox and record.sandbox.id and self._backend.stop_keeps_files:
            record.lose_boot(cause, files=False)
            record.sandbox.stopping = True
        elif record.sandbox:
            record.retire(cause)
        else:
            record.state = "paused"

    async def stop(self) -> None:
        record = self._ledger.record
        assert record.sandbox
        self._link.detach()
        await self._backend.stop(record.last_seen(record.sandbox))
        self._link.doubt()
        async with self._ledger.change() as change:
            if change.record.sandbox:
                change.record.sandbox.stopping = False
                change.record.state = "paused" if change.record.wanted == "paused" else "starting"

    def _settle_at(self, box: Box) -> float:
        return min(box.settle_at, self._inherited_settle_by) if box.name in self._inherited else box.settle_at

    async def resolve(self) -> None:
        """An unanswered create is resolved when its sandbox is seen, or when its time has run out."""
        for box in self._ledger.record.retired:
            settled = time.time() >= self._settle_at(box)
            seen = await self._backend.observe(box.name)
            if seen or settled:
                async with self._ledger.change() as change:
                    record = change.record
                    record.retired.remove(box)
                    if seen:
                        record.retired.append(box.model_copy(update={"id": seen.id, "process": seen.process}))
                    elif not record.removal:
                        record.removal = _never_there(
                            f"the engine has no sandbox {box.name}, and none was started"
                        )
        self.resolve_at = time.time() + _LOOK_EVERY
        record = self._ledger.record
        if record.ending and record.retired and not any(box.id for box in record.retired):
            await self._record_receipt(record.removal)

    async def remove(self) -> None:
        self._link.detach()
        record = self._ledger.record
        box = next(box for box in record.retired if box.id)
        checks = await self._backend.remove_sandbox(record.last_seen(box))
        if failed := [check.detail for check in checks if not check.ok]:
            if self._ledger.record.ending:
                await self._record_receipt(checks)
            raise NotYet(f"sandbox {box.name} is not gone yet: {'; '.join(failed)}")
        async with self._ledger.change() as change:
            change.record.retired.remove(box)
            change.record.removal, change.record.last_removed = checks, box
            end_grants(change, box)
        self.resolve_at = 0

    async def finish(self) -> None:
        self._link.detach()
        if not await self._record_receipt(self._ledger.record.removal):
            raise NotYet("a check of the teardown has failed")

    async def _record_receipt(self, removal: list[Check]) -> bool:
        record = self._ledger.record
        unresolved = ", ".join(box.name for box in record.retired if not box.id)
        connections = await self._link.open_connections()
        total, ended = await self._context.store.read(partial(count_grants, record.key))
        checks = [
            *(
                removal
                or ([] if record.retired else _never_there("the engine was never asked for a sandbox"))
            ),
            Check(
                name="no_create_unresolved",
                ok=not unresolved,
                detail=f"the create of {unresolved} was never answered, and may still land"
                if unresolved
                else "every create on record is resolved",
            ),
            Check(name="proxy_connections_closed", ok=not connections, detail=f"{connections} open"),
            Check(name="secret_grants_ended", ok=total == ended, detail=f"{ended} of {total} ended"),
        ]
        receipt = Receipt(verified=not record.retired and all(check.ok for check in checks), checks=checks)
        if receipt != record.teardown:
            verdict = (
                await consult(self._context, record, "end") if receipt.verified and record.id else Verdict()
            )
            async with self._ledger.change() as change:
                log_verdict(change, verdict, record.cause)
                change.record.teardown = receipt
                if receipt.verified:
                    change.record.state = "failed" if record.error else "cancelled"
                    change.record.ended_at = time.time()
                else:
                    change.note("teardown", receipt.model_dump())
        return receipt.verified

    async def delete(self) -> None:
        record = self._ledger.record
        if not record.workspace_deleted:
            await self._backend.remove_workspace(record.key, record.workspace_name)
        async with self._ledger.change() as change:
            change.record.workspace_deleted = True
            if change.record.purge:
                change.record.purged = True
                change.jobs.append(partial(_purge, record.key))


def _purge(key: str, db: Connection) -> None:
    for table in (tables.events, tables.actions, tables.labels, marks):
        db.execute(delete(table).where(table.c.conversation == key))
