"""Takes the steps of the plan, for one conversation, until the world is as its record wants it."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from orchestrator.conversations.context import Context
from orchestrator.conversations.lane import Lane
from orchestrator.conversations.ledger import Change, Ledger
from orchestrator.conversations.link import Link
from orchestrator.conversations.plan import Facts, Step, next_deadline, plan
from orchestrator.conversations.provisioning import Provisioner
from orchestrator.conversations.seeding import Seeder
from orchestrator.conversations.teardown import NotYet, Teardown
from orchestrator.errors import EngineUnavailable, OrchestratorError, Unavailable
from orchestrator.executor_client.client import Refused
from orchestrator.executor_client.connection import Lost
from orchestrator.logs import current_conversation
from orchestrator.models.actions import Problem

logger = logging.getLogger(__name__)

# These may take long, and leave nothing open when they are cut off. A create is always waited for.
_INTERRUPTIBLE = (Step.PULL, Step.LOOK, Step.START, Step.ATTACH, Step.FILL, Step.GO_IDLE)
# These lead from a failed step back to it, so their success does not show that the trouble is over.
_BETWEEN_ATTEMPTS = (Step.LOOK, Step.BURY, Step.RESOLVE, Step.REMOVE)


class Reconciler:
    def __init__(self, context: Context, ledger: Ledger, link: Link, lane: Lane) -> None:
        self._context, self._ledger, self._link, self._lane = context, ledger, link, lane
        self._provisioner = Provisioner(context, ledger, link)
        self.teardown = Teardown(context, ledger, link)
        self._interrupt: asyncio.Timeout | None = None
        self._adopted = ledger.fence > 1
        self._delay = 0.0
        self.step = Step.WAIT
        self.requests = 0
        self.requested_at = time.time()
        self._doing: dict[Step, Callable[[], Awaitable[None]]] = {
            Step.PULL: self._provisioner.pull,
            Step.CREATE: self._provisioner.create,
            Step.LOOK: self._provisioner.look,
            Step.START: self._provisioner.start,
            Step.ATTACH: self._provisioner.attach,
            Step.FILL: Seeder(context, ledger, link).fill,
            Step.BURY: self._provisioner.bury,
            Step.GO_IDLE: self._go_idle,
            Step.STOP: self.teardown.stop,
            Step.RESOLVE: self.teardown.resolve,
            Step.REMOVE: self.teardown.remove,
            Step.FINISH: self.teardown.finish,
            Step.DELETE: self.teardown.delete,
        }
        ledger.on_record.append(self._on_record)

    def _on_record(self) -> None:
        self._link.wake.notify()
        if self._ledger.record.ending and self._interrupt and not self._interrupt.expired():
            self._interrupt.reschedule(0)

    def _facts(self) -> Facts:
        record, link, now = self._ledger.record, self._link, time.time()
        idle_pause, abandon_after = record.terms.idle_pause, record.terms.abandon_after
        busy = link.users or not self._lane.empty
        return Facts(
            now=now,
            have_image=bool(record.image_digest) or self._provisioner.pulled,
            looked=self._provisioner.looked,
            observed=self._provisioner.observed,
            attached=link.executor is not None,
            unfit=link.unfit(),
            lane_empty=self._lane.empty,
            in_flight=self._lane.in_flight,
            idle_at=idle_pause and (now if busy else self._ledger.active_at) + idle_pause,
            abandoned_at=abandon_after and (now if self.requests else self.requested_at) + abandon_after,
            resolve_at=self.teardown.resolve_at,
        )

    async def run(self) -> None:
        while not self._ledger.lost:
            record, facts = self._ledger.record, self._facts()
            current_conversation.set(record.id or record.workspace_name)
            step = self.step = plan(record, facts)
            if step is Step.WAIT:
                if not record.ending:
                    self._ledger.traceparent = None
                self._recovered()
                deadline = next_deadline(record, facts)
                await self._link.wake.wait(deadline and deadline - facts.now)
            elif not self._context.lease.valid:
                await asyncio.sleep(0.1)
            elif not await self._timed(step):
                self._delay = min(max(self._delay * 2, 0.05), 2)
                await self._back_off(record.wanted, self._delay)
            elif step not in _BETWEEN_ATTEMPTS:
                self._recovered()

    def _recovered(self) -> None:
        self._delay, self._link.engine_down_since = 0, None
        if self._link.note:
            self._link.tell(None)

    async def _back_off(self, wanted: str, seconds: float) -> None:
        await self._ledger.changed.until(lambda: self._ledger.record.wanted != wanted, seconds)

    async def _timed(self, step: Step) -> bool:
        began, done, ledger = time.time(), False, self._ledger
        try:
            done = await self._try(step)
        except asyncio.CancelledError:
            # The last step's own commit puts the conversation away, and ends this task.
            done = ledger.record.due_at != 0
            raise
        finally:
            labels = {"step": step.name.lower(), "status": "ok" if done else "error"}
            self._context.telemetry.ended("step", began, ledger.record.id, ledger.traceparent, **labels)
        return done

    async def _try(self, step: Step) -> bool:
        try:
            try:
                await self._take(step)
            except Unavailable:
                raise
            except OrchestratorError as error:
                await self._fail(error)
        except Unavailable as error:
            if isinstance(error, EngineUnavailable):
                self._link.engine_failed_at = now = time.monotonic()
                self._link.engine_down_since = self._link.engine_down_since or now
            self._report(str(error))
        except NotYet as error:
            self._link.engine_down_since = None
            self._report(str(error))
        except Exception as error:
            logger.exception("step %s failed", step.name)
            self._report(f"internal error in step {step.name}: {error!r}")
        else:
            return True
        return False

    def _report(self, note: str) -> None:
        if note != self._link.note and not self._ledger.lost:
            logger.warning("waiting: %s", note)
        self._link.tell(note)

    async def _take(self, step: Step) -> None:
        if step not in self._doing:
            await self._decide(step)
            return
        record, backend = self._ledger.record, self._context.backend
        if record.backend != backend.name or record.engine != await backend.identity():
            raise EngineUnavailable(
                f"This conversation is on the {record.backend} engine {record.engine}, and the service now "
                f"uses another, of the backend {backend.name}. Restart the service with the earlier one."
            )
        # After a restore from backup, a later sandbox that the store forgot may be using the workspace.
        doubtful = self._adopted if self._context.strays is None else record.key in self._context.strays
        if doubtful and step in (Step.CREATE, Step.FINISH):
            raise NotYet("waiting for the sweep, which removes any other sandbox on this workspace")
        if self._ledger.record is not record:
            return
        try:
            async with asyncio.timeout(None) as interrupt:
                self._interrupt = interrupt if step in _INTERRUPTIBLE else None
                await self._doing[step]()
        except TimeoutError:
            if not interrupt.expired():
                raise
        finally:
            self._interrupt = None

    async def _decide(self, step: Step) -> None:
        """A step that is only a commit. A request may have got in first, so it is planned again."""
        async with self._ledger.change() as change:
            if plan(change.before, facts := self._facts()) is step:
                self._write(step, change, facts)

    def _write(self, step: Step, change: Change, facts: Facts) -> None:
        record = change.record
        match step:
            case Step.EXPIRE:
                change.want("cancelled", "it reached its maximum lifetime")
            case Step.COMPLETE:
                change.want(record.when_done or "cancelled", "its scheduled work is done")
            case Step.DISCARD:
                change.want(
                    "deleted", "its retention period is over" if record.ended else "its client went away"
                )
            case Step.GO_IDLE:
                change.want("paused", f"idle for {record.terms.idle_pause:g} s")
            case Step.PAUSE:
                self.teardown.begin_stop(change)
            case Step.REPLACE:
                cause = f"the sandbox was replaced, as {facts.unfit}"
                record.retire(cause)
                if record.state != "paused":
                    record.state, record.reason = "starting", cause

    async def _go_idle(self) -> None:
        executor = self._link.executor
        assert executor
        try:
            usage = await asyncio.wait_for(executor.usage(), self._context.settings.engine_timeout)
        except (Lost, Refused, TimeoutError):
            self._link.lose(executor)
            return
        if usage.volatile_files:
            self._ledger.active_at = time.time()
        await self._decide(Step.GO_IDLE)

    async def _fail(self, error: OrchestratorError) -> None:
        logger.warning("failed: %s", error)
        async with self._ledger.change() as change:
            if change.before.ending:
                raise NotYet(str(error))
            change.record.error = Problem(code=error.code, message=str(error))
            # Nobody could ever find, or delete, the workspace of a warm sandbox.
            keep = change.before.has_run and change.before.id
            change.want("cancelled" if keep else "deleted", str(error))
