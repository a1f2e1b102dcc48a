"""Gets one action's result from the one boot that it is bound to, whatever fails on the way."""

import asyncio
import contextlib
from functools import partial
from typing import TYPE_CHECKING, Any

from action_executor.protocol import MAX_FILE_TEXT
from orchestrator.conversations.context import Context
from orchestrator.conversations.hooking import hooks_at
from orchestrator.conversations.jobs import Job
from orchestrator.conversations.ledger import Ledger
from orchestrator.conversations.link import Link
from orchestrator.conversations.observations import observe, without_result
from orchestrator.errors import EngineUnavailable, SandboxFailed
from orchestrator.executor_client.client import Executor, Refused
from orchestrator.executor_client.connection import BadReply, Lost, NotSent
from orchestrator.models.actions import DEFAULT_MAX_OUTPUT
from orchestrator.secrets.masking import MARKER

if TYPE_CHECKING:
    from action_executor.protocol import Request

Fields = dict[str, Any]

# How long an executor has to answer once its action should be over, and once its conversation is.
GRACE = 25
CANCEL_GRACE = 1


class Dispatch:
    def __init__(self, context: Context, ledger: Ledger, link: Link, job: Job) -> None:
        self._context, self._ledger, self._link, self._job = context, ledger, link, job
        self._clock = asyncio.get_running_loop().time
        self._timeout = job.action.get("timeout") or ledger.record.terms.timeout
        self._request: Request | None = None
        self._withheld: list[str] = []
        self._deadline: float | None = None
        self._has_slot = self._overdue = self._stopping = self._cancelling = False
        self.run_id = f"{job.seq}-{job.digest}"

    async def result(self) -> Fields:
        """The observation, without what the lane adds."""
        slots = self._context.running_actions
        try:
            self._has_slot = bool(self._job.boot_id) and not slots.locked() and await slots.acquire()
            return await self._persist()
        finally:
            if self._has_slot:
                slots.release()

    async def _persist(self) -> Fields:
        job = self._job
        while True:
            if job.stop and not job.sent:
                return self._job.cancelled()
            self._hurry()
            try:
                async with asyncio.timeout_at(self._deadline) as job.timer:
                    fields = await self._attempt()
            except TimeoutError:
                fields = self._late() if self._deadline and self._clock() >= self._deadline - 0.01 else None
            finally:
                job.timer = None
            if fields:
                return fields

    def _hurry(self) -> None:
        job = self._job
        if self._ledger.record.ending and not self._cancelling:
            self._cancelling = self._stopping = self._overdue = True
            self._deadline = self._clock() + CANCEL_GRACE
        elif job.stop and not self._stopping:
            self._stopping, self._deadline = True, self._clock() + GRACE
        if job.live and (self._stopping or self._overdue):
            job.live.pacer = None

    def _late(self) -> Fields | None:
        """The delay may be ours, or a reader's, so the executor is asked once more before it is given up."""
        if not self._overdue:
            self._overdue, self._deadline = True, self._clock() + GRACE
            return None
        return self._unhealthy("its executor stopped answering")

    def _unhealthy(self, why: str) -> Fields:
        assert self._job.boot_id
        self._link.condemn(self._job.boot_id, why)
        return self._unknown(f"the sandbox is being replaced, as {why}")

    def _unknown(self, cause: str) -> Fields:
        if self._job.stop:
            return self._job.cancelled()
        message = f"No result: {cause}. The action may have run, wholly or in part, and will not run again."
        return without_result("outcome_unknown", "sandbox_lost", message)

    def _bound_executor(self) -> Executor | None:
        executor = self._link.executor
        return executor if executor and executor.boot_id == self._job.boot_id else None

    def _boot_is_over(self) -> bool:
        box = self._ledger.record.sandbox
        return not box or box.boot_id != self._job.boot_id

    async def _attempt(self) -> Fields | None:
        """None means to try again."""
        job = self._job
        if job.sent:
            await self._ledger.until(lambda: self._bound_executor() or self._boot_is_over())
            if not (executor := self._bound_executor()):
                reset = self._ledger.record.reset
                return self._unknown(reset.cause if reset else "the sandbox is gone")
            return await self._guarded(executor)
        await self._context.catalog.refresh()
        if (executor := self._link.usable()) and not self._has_slot:
            self._has_slot = await self._context.running_actions.acquire()
            return None
        if executor and executor.boot_id == job.boot_id:
            return await self._guarded(executor)
        return await self._bind()

    async def _bind(self) -> Fields | None:
        job = self._job
        if not job.boot_id:
            try:
                await self._link.ready(self._timeout)
            except (EngineUnavailable, SandboxFailed) as error:
                return without_result("error", error.code, f"The action did not run. {error}")
        async with self._ledger.change() as change:
            executor = self._link.usable()
            boot_id = executor.boot_id if executor else None
            change.jobs.append(partial(job.bind, change.before.key, boot_id))
            change.on_commit.append(partial(setattr, job, "boot_id", boot_id))
        return None

    async def _guarded(self, executor: Executor) -> Fields | None:
        try:
            return await self._ask(executor)
        except BadReply as error:
            return self._unhealthy(str(error))
        except Lost:
            self._link.lose(executor)
        except Refused as refusal:
            if refusal.status == 410:
                return self._unknown("the executor no longer has it")
            if refusal.status not in (401, 409):
                return without_result(
                    "error", refusal.code, self._context.vault.masker.mask_text(str(refusal))
                )
            self._link.lose(executor)
        return None

    async def _ask(self, executor: Executor) -> Fields | None:
        job = self._job
        if not (job.sent and self._request):
            entitled = self._link.access.current()
            if not job.sent and (refusal := await self._refusal(executor, entitled.problem)):
                return refusal
            await self._link.access.grant(entitled.shares, job.seq)
            if entitled.trust and entitled.trust != self._link.trusted:
                await self._link.activate(executor)
            if not job.sent and entitled.revision != self._context.catalog.revision:
                return None
            self._withheld = entitled.withheld
            self._request = {
                "action": {"timeout": self._timeout, "max_output": DEFAULT_MAX_OUTPUT, **job.action},
                "environment": entitled.environment,
                "secrets": entitled.secrets,
                # Also enough to tell where a character ends.
                "margin": max(self._context.vault.masker.margin, 4),
                "live": False,
            }
        if job.stop:
            await executor.interrupt(self.run_id)
        return await self._exchange(executor, self._request)

    async def _exchange(self, executor: Executor, request: "Request") -> Fields:
        job, sent_before = self._job, self._job.sent
        # Output that a hook may yet rewrite or withhold is not shown live.
        live = None if hooks_at(self._context, self._ledger.record, "after_action") else job.live
        if self._deadline is None and job.timer and not job.timer.expired():
            self._deadline = self._clock() + self._timeout + GRACE
            if job.timer.when() is None:  # Else it was nudged, and is about to expire.
                job.timer.reschedule(self._deadline)
        request["live"], job.sent = live is not None, True
        self._link.gateway.begin_action(job.seq)
        try:
            outcome = await executor.act(self.run_id, request, live.feed if live else None)
        except NotSent:
            if not sent_before:
                job.sent, self._deadline = False, None
            raise
        if live:
            live.finish()
        limit = None if "content" in outcome.texts else request["action"]["max_output"]
        fields = await observe(outcome, self._context.vault.masker, limit)
        if job.stop and fields["status"] == "cancelled":
            fields["error"] = job.stop.model_dump()
        ours = {"withheld": self._withheld, "refused": list(self._link.gateway.refused)}
        return fields | {name: value for name, value in ours.items() if value}

    async def _refusal(self, executor: Executor, missing_secret: str | None) -> Fields | None:
        action = self._job.action
        if missing_secret:
            return without_result("error", "secret_unavailable", missing_secret)
        if action["kind"] == "write" and await self._would_destroy_secret(
            executor, action["path"], action["content"]
        ):
            message = (
                "The file holds a secret, and this content has its mask in that place, so writing it would "
                "destroy the value. Use `edit` on the parts that should change."
            )
            return without_result("error", "masked_content", message)
        return None

    async def _would_destroy_secret(self, executor: Executor, path: str, content: str) -> bool:
        if not any(name in self._context.vault.latest for name in MARKER.findall(content)):
            return False
        present = bytearray()
        with contextlib.suppress(Refused):
            async with executor.download("files", path) as reply:
                while len(present) <= MAX_FILE_TEXT and (chunk := await reply.read()):
                    present += chunk
        return self._context.vault.masker.mask(bytes(present)) != present
