"""The hooks around one action. Cancel waits for none of them."""

import asyncio
from collections.abc import Coroutine
from functools import partial
from typing import Any

from orchestrator.conversations import hooking
from orchestrator.conversations.context import Context
from orchestrator.conversations.jobs import Job, seal
from orchestrator.conversations.ledger import Ledger
from orchestrator.conversations.observations import without_result
from orchestrator.hooks.chain import Fields, Verdict

_NO_VERDICT = Verdict()


class Vetting:
    def __init__(self, context: Context, ledger: Ledger) -> None:
        self._context, self._ledger = context, ledger

    async def _unless_stopped(self, job: Job | None, asking: Coroutine[Any, Any, Verdict]) -> Verdict | None:
        task = asyncio.create_task(asking)
        task.add_done_callback(lambda _: self._ledger.changed.notify())
        try:
            await self._ledger.until(lambda: task.done() or self._ledger.record.ending or (job and job.stop))
            return task.result() if task.done() else None
        finally:
            task.cancel()

    async def before(self, job: Job) -> Fields | None:
        """Its observation, if it may not run. A denial is asked for again if a crash loses that."""
        record = self._ledger.record
        verdict = await self._unless_stopped(job, hooking.before_action(self._context, record, job.action))
        if verdict is None:
            return job.cancelled()
        action = verdict.rewritten or job.action
        async with self._ledger.change() as change:
            hooking.log_verdict(change, verdict, job.seq)
            if not verdict.denied:
                sealed = seal(self._context.cipher, record.key, job, action, vetted=True)
                change.jobs.append(partial(job.reseal, record.key, sealed))
        job.action, job.vetted = action, True
        return without_result("denied", "denied", verdict.denied) if verdict.denied else None

    async def after(self, job: Job, fields: Fields) -> tuple[Fields, Verdict, Verdict]:
        """The observation as the hooks leave it, their verdict on it, and their verdict on its error."""
        context, record, after, on_error = self._context, self._ledger.record, _NO_VERDICT, _NO_VERDICT
        if job.sent and hooking.hooks_at(context, record, "after_action"):
            asked = await self._unless_stopped(
                None, hooking.after_action(context, record, job.action, fields)
            )
            if asked is None:  # What the hooks have not seen is not shown.
                return job.cancelled(), after, on_error
            after = asked
            if after.denied:
                fields = without_result(
                    "denied", "denied", f"The action ran, and its result is withheld. {after.denied}"
                )
            elif after.rewritten:
                fields = after.rewritten
        if hooking.hooks_at(context, record, "error"):
            asking = hooking.on_error(context, record, job.action, fields)
            on_error = await self._unless_stopped(None, asking) or on_error
        return fields, after, on_error
