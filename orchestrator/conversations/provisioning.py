"""The reconciler's steps towards a sandbox that runs, and is known to be the right one."""

import asyncio
import hashlib
import time
from functools import partial

from action_executor.protocol import REVISION
from orchestrator.backends.base import NoAnswer, Observed, SandboxSpec
from orchestrator.conversations.context import Context
from orchestrator.conversations.ledger import Ledger
from orchestrator.conversations.link import ANSWER_SECONDS, Link
from orchestrator.conversations.record import Box
from orchestrator.conversations.teardown import NotYet
from orchestrator.errors import IdentityMismatch, Interrupted, OrchestratorError, SandboxFailed
from orchestrator.executor_client.client import Executor, Refused
from orchestrator.executor_client.connection import Lost

MAX_FAILED_STARTS = 3


class Provisioner:
    def __init__(self, context: Context, ledger: Ledger, link: Link) -> None:
        self._context, self._ledger, self._link = context, ledger, link
        self._backend, self._timeout = context.backend, context.settings.engine_timeout
        self._looked_at: tuple[str, int] | None = None
        self._failed_starts = 0
        self._silent_since: float | None = None
        self._slow_create_until = 0.0
        self.observed: Observed | None = None
        self.pulled = False

    @property
    def looked(self) -> bool:
        box = self._ledger.record.sandbox
        return box is not None and self._looked_at == (box.name, self._link.doubts)

    def _saw(self, box: Box, observed: Observed | None, doubts: int) -> None:
        self._looked_at, self.observed = (box.name, doubts), observed

    def _current(self) -> tuple[Box, SandboxSpec]:
        box = self._ledger.record.sandbox
        assert box
        return box, self._spec(box)

    def _token(self, box: Box) -> str:
        return self._context.cipher.digest(f"executor {box.name}".encode())

    def _spec(self, box: Box) -> SandboxSpec:
        return self._ledger.record.spec(box, hashlib.sha256(self._token(box).encode()).hexdigest())

    async def _amend(self, name: str, **fields: object) -> None:
        """Records a fact about a sandbox, which a cancel may have retired meanwhile."""
        async with self._ledger.change() as change:
            for box in change.record.boxes:
                if box.name == name:
                    for field, value in fields.items():
                        setattr(box, field, value)

    async def pull(self) -> None:
        record = self._ledger.record
        image = await self._context.images.pull(
            None if record.default_image else record.placement.image, self._link.tell
        )
        async with self._ledger.change() as change:
            change.record.placement.image, change.record.image_digest = image.name, image.digest
            change.record.notices = list(image.notices)
        self.pulled = True

    async def create(self) -> None:
        async with self._context.creates:
            async with self._ledger.change() as change:
                if change.before.ending:
                    return
                box = change.record.sandbox = change.record.new_box(2 * self._timeout)
            began, doubts = time.time(), self._link.doubts
            try:
                made = await self._backend.create(self._spec(box))
            except NoAnswer:
                # An engine that is only slow will finish this one, and would be as slow with another.
                self._slow_create_until = box.settle_at if time.time() - began >= self._timeout else 0
                await self._amend(box.name, settle_at=min(box.settle_at, time.time() + self._timeout))
                raise
            except OrchestratorError:
                await self._amend(box.name, settle_at=0)
                raise
        await self._amend(box.name, id=made.id, process=made.process)
        self._saw(box, made, doubts)

    async def look(self) -> None:
        (box, _), doubts = self._current(), self._link.doubts
        seen = await self._backend.observe(box.name)
        if not box.id:
            if seen:
                await self._amend(box.name, id=seen.id, process=seen.process)
            elif time.time() < self._slow_create_until:
                raise NotYet("the engine has not finished creating the sandbox")
        self._saw(box, seen, doubts)

    async def start(self) -> None:
        (box, spec), doubts = self._current(), self._link.doubts
        assert self.observed
        self._looked_at = None
        try:
            started = await self._backend.start(spec, self.observed, self._link.tell)
        except SandboxFailed as error:
            await self._give_up(box, str(error))
            return
        await self._activate(box, spec, started, doubts)

    async def attach(self) -> None:
        (box, spec), doubts, seen = self._current(), self._link.doubts, self.observed
        assert seen
        self._looked_at = None
        await self._backend.check(spec, seen)
        await self._activate(box, spec, seen, doubts)

    async def _activate(self, box: Box, spec: SandboxSpec, seen: Observed, doubts: int) -> None:
        executor = Executor(partial(self._backend.dial, spec, seen), self._token(box), self._ledger.fence)
        try:
            if await self._greet(executor, box, seen):
                self._saw(box, seen, doubts)
                self._failed_starts, self._silent_since = 0, None
                self._link.attach(executor)
        except (Lost, TimeoutError) as error:
            await self._no_answer(box, str(error) or "it does not answer")
        except Refused as refusal:
            if refusal.code == "fenced" and self._context.store.shared and await self._superseded():
                return
            if refusal.status == 401:
                raise IdentityMismatch(
                    f"Sandbox {box.name} runs an executor that is not the one we started."
                ) from None
            await self._give_up(box, f"the executor refused to begin: {refusal}")
        finally:
            if self._link.executor is not executor:
                executor.close()

    async def _superseded(self) -> bool:
        """If our commit goes through, the executor's higher fence is from before a restore of the store."""
        try:
            await self._amend("")
        except Interrupted:
            return True
        return False

    async def _greet(self, executor: Executor, box: Box, seen: Observed) -> bool:
        hello = await asyncio.wait_for(self._link.activate(executor), ANSWER_SECONDS)
        if box.boot_id:
            if hello.boot_id != box.boot_id:
                await self._retire(box, "the sandbox was restarted from outside")
            return hello.boot_id == box.boot_id
        if hello.revision != REVISION:
            await self._give_up(
                box, f"its executor, {hello.version}, is of another release. Check `executor_image`."
            )
            return False
        async with self._ledger.change() as change:
            record, current = change.record, change.record.sandbox
            if not current or current.stopping:
                return False
            current.boot_id, current.process = hello.boot_id, seen.process
            current.executor_version, current.executor_revision = hello.version, hello.revision
            record.generation, record.image_digest = box.generation, record.image_digest or seen.image_digest
            record.state = "starting" if record.seed else "running"
            record.reason = record.reason if record.wanted == "paused" else None
            self._ledger.active_at = time.time()
        return True

    async def _no_answer(self, box: Box, why: str) -> None:
        self._silent_since = self._silent_since or time.monotonic()
        if time.monotonic() - self._silent_since < self._timeout:
            raise NotYet(f"waiting for the sandbox's executor: {why}")
        await self._give_up(box, f"the sandbox's executor was unhealthy: {why}")

    async def _give_up(self, box: Box, cause: str) -> None:
        self._failed_starts += not box.boot_id
        if self._failed_starts >= MAX_FAILED_STARTS:
            raise SandboxFailed(
                f"The sandbox failed to start {MAX_FAILED_STARTS} times. The last time: {cause}"
            )
        await self._retire(box, cause)

    async def bury(self) -> None:
        (box, _), seen = self._current(), self.observed
        self._link.detach()
        if not box.id:
            await self._retire(box, None)
        elif seen is None:
            await self._give_up(box, "the sandbox was removed from outside")
        elif seen.id != box.id:
            async with self._ledger.change() as change:
                change.record.retired.append(box.model_copy(update={"id": seen.id, "process": seen.process}))
            raise IdentityMismatch(f"Sandbox {box.name} should have the id {box.id}, and has {seen.id}.")
        elif seen.phase == "running":
            await self._retire(box, "the sandbox was restarted from outside")
        else:
            await self._retire(box, f"the sandbox died ({seen.detail or 'the engine gives no reason'})")

    async def _retire(self, box: Box, cause: str | None) -> None:
        self._silent_since = None
        async with self._ledger.change() as change:
            if change.before.sandbox and change.before.sandbox.name == box.name:
                change.record.retire(cause or "")
                change.record.state, change.record.reason = "starting", cause or change.before.reason
