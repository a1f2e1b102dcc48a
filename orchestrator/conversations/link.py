"""Where reconciler and lane meet: the one attaches the executor, and the other uses it."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from action_executor.protocol import REVISION
from orchestrator.conversations.access import Access
from orchestrator.conversations.context import Context
from orchestrator.conversations.gateway import Gateway
from orchestrator.conversations.ledger import Ledger
from orchestrator.errors import Conflict, EngineUnavailable, Interrupted, OrchestratorError, SandboxFailed
from orchestrator.events.signal import Signal
from orchestrator.executor_client.client import Executor, Refused
from orchestrator.executor_client.connection import Lost
from orchestrator.executor_client.replies import Hello

# Long enough to ride through an engine's restart, and short enough to count as a prompt error.
ENGINE_PATIENCE = 8
ANSWER_SECONDS = 10


class Link:
    def __init__(self, context: Context, ledger: Ledger) -> None:
        self._context, self._ledger = context, ledger
        self._condemned: tuple[str, str] | None = None
        self.access = Access(context, ledger)
        self.gateway = Gateway(context, ledger, self.access)
        self.executor: Executor | None = None
        self.trusted: str | None = None
        """The certificates that the executor was last activated with."""
        self.wake = Signal()
        """Wakes the reconciler."""
        self.doubts = 0
        """Counts the hints that the sandbox may have died."""
        self.users = 0
        self.note: str | None = None
        """What the reconciler waits for. It changes too often for the log."""
        self.engine_down_since: float | None = None
        self.engine_failed_at = 0.0

    async def activate(self, executor: Executor) -> Hello:
        placement, trust = self._ledger.record.placement, self.access.current().trust
        hello = await executor.activate(
            {"workdir": placement.workdir, "file_size_limit": placement.limits.disk, "trust": trust}
        )
        self.trusted = trust
        return hello

    def attach(self, executor: Executor) -> None:
        self.executor, self.note = executor, None
        self.gateway.open(executor, lambda: self.lose(executor))
        self._ledger.changed.notify()

    def detach(self) -> None:
        if self.executor:
            self.executor.close()
            self.executor = None
            self.gateway.close()
            self._ledger.changed.notify()

    def doubt(self) -> None:
        self.doubts += 1
        self.wake.notify()

    def lose(self, executor: Executor) -> None:
        """A call failed. The reconciler finds out whether the sandbox is dead, or attaches it again."""
        if executor is self.executor:
            self.detach()
            self.doubt()

    async def check_health(self, executor: Executor) -> None:
        """After a slow call, which a healthy executor may have too. One that hangs is then replaced."""
        try:
            await asyncio.wait_for(self.activate(executor), ANSWER_SECONDS)
        except TimeoutError:
            self.lose(executor)

    def condemn(self, boot_id: str, why: str) -> None:
        self._condemned = boot_id, why
        self.wake.notify()

    def tell(self, note: str | None) -> None:
        self.note = note
        self._ledger.changed.notify()

    def unfit(self) -> str | None:
        if (box := self._ledger.record.sandbox) is None:
            return None
        if self._condemned and self._condemned[0] == box.boot_id:
            return self._condemned[1]
        if box.executor_revision not in (None, REVISION):
            return f"its executor, {box.executor_version}, is of another release"
        return self.access.overreach(box)

    def usable(self) -> Executor | None:
        """The executor, if it may be given something new."""
        box = self._ledger.record.sandbox
        current = self.executor and box and box.boot_id == self.executor.boot_id
        return self.executor if current and not (self._ledger.record.seed or self.unfit()) else None

    async def ready(self, patience: float) -> Executor:
        """Waits for a usable executor, and raises the reason if none comes."""
        began = time.monotonic()
        while not (executor := self.usable()):
            self._ledger.check()
            if self._ledger.record.ending:
                raise self._ledger.record.end_error()
            now = time.monotonic()
            if now - (self.engine_down_since or now) > ENGINE_PATIENCE and self.engine_failed_at > began:
                raise EngineUnavailable(self.note)
            if now - began > max(patience, self._context.settings.engine_timeout):
                raise SandboxFailed(
                    f"The sandbox did not start in {now - began:.0f} s: {self.note or 'no reason known'}"
                )
            self.wake.notify()
            await self._ledger.changed.wait(1)
        return executor

    @asynccontextmanager
    async def use(self, *, wake: bool = True) -> AsyncIterator[Executor]:
        """For work outside the lane. It wakes a paused conversation, and keeps it from going idle."""
        self.users += 1
        try:
            async with self._ledger.change() as change:
                if change.before.wanted == "paused":
                    if not wake:
                        raise Conflict("The conversation is paused, and this does not wake it. Resume it.")
                    change.want("running", None, "client")
            executor = await self.ready(self._ledger.record.terms.timeout)
            try:
                yield executor
            except Refused as refusal:
                if refusal.status not in (401, 409, 503):
                    message = self._context.vault.masker.mask_text(str(refusal))
                    raise OrchestratorError.from_code(refusal.code, message, SandboxFailed) from None
                if refusal.status != 503:
                    self.lose(executor)
                raise Interrupted(
                    f"The sandbox cannot take this now ({refusal.code}). Send it again."
                ) from None
            except Lost as error:
                if self._ledger.record.ending:
                    raise self._ledger.record.end_error() from None
                self.doubt()
                raise Interrupted(f"This was cut off: {error}. Send it again.") from None
        finally:
            self.users -= 1
            self._ledger.active_at = time.time()

    async def open_connections(self) -> int:
        """Waits a moment for the proxy's connections to close, and gives how many have not."""
        if self.gateway.connections:
            await asyncio.wait(self.gateway.connections, timeout=1)
        return sum(not task.done() for task in self.gateway.connections)
