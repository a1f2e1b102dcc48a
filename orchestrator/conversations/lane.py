"""The actions of one conversation: committed, then run one at a time, then each ended by one observation."""

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import Callable
from functools import partial

from pydantic_core import to_json

from orchestrator.conversations import hooking
from orchestrator.conversations.context import Context
from orchestrator.conversations.dispatch import Dispatch, Fields
from orchestrator.conversations.jobs import Job, load_ended, seal
from orchestrator.conversations.ledger import Change, Ledger
from orchestrator.conversations.link import Link
from orchestrator.conversations.live import LiveOutput
from orchestrator.conversations.observations import mask_content, without_result
from orchestrator.conversations.vetting import Vetting
from orchestrator.errors import (
    Conflict,
    Interrupted,
    InvalidRequest,
    NotFound,
    OrchestratorError,
    OverCapacity,
)
from orchestrator.executor_client.client import Refused
from orchestrator.executor_client.connection import Lost
from orchestrator.models.actions import BaseAction, Problem
from orchestrator.store.database import Duplicate

logger = logging.getLogger(__name__)

MAX_QUEUED_BYTES = 256 << 20
# A smaller result is acknowledged by the next action, at no cost.
_ACKNOWLEDGE_FROM = 256 << 10


class Lane:
    def __init__(self, context: Context, ledger: Ledger, link: Link, open_jobs: list[Job]) -> None:
        self._context, self._ledger, self._link = context, ledger, link
        self._jobs = {job.id: job for job in open_jobs}
        self._worker: asyncio.Task[None] | None = None
        self._vetting = Vetting(context, ledger)
        self._turn_acted_at = 0.0
        self.watchers: set[Callable[[Job], None]] = set()
        """Each is told of an action before it runs."""
        ledger.on_record.append(self._on_record)

    def open(self) -> None:
        self._on_record()
        if self._jobs and not self._worker:
            self._worker = asyncio.create_task(self._work())

    def close(self) -> None:
        if self._worker:
            self._worker.cancel()

    @property
    def empty(self) -> bool:
        return not self._jobs

    @property
    def head(self) -> Job | None:
        return next(iter(self._jobs.values()), None)

    @property
    def in_flight(self) -> bool:
        return bool((job := self.head) and job.boot_id)

    def __len__(self) -> int:
        return len(self._jobs)

    @property
    def turn_active_at(self) -> float:
        """When an action of a turn was last open."""
        return (
            time.time() if any("turn" in job.action for job in self._jobs.values()) else self._turn_acted_at
        )

    async def submit(
        self, action: BaseAction, *, source: str = "client", on_accept: Callable[[Job], object] | None = None
    ) -> Job:
        """Returns once it is committed. A known id gives the first action, which may have ended."""
        # A later attempt at a turn may repeat an action, and then gets its first result.
        given = action.model_dump(exclude_none=True, exclude={"turn", "attempt"})
        fields = {"id": action.id or secrets.token_hex(16), **given}
        if "env" in fields:
            fields["env"] = dict(sorted(fields["env"].items()))  # Its order makes no other action.
        body = to_json(fields)
        job = Job(fields["id"], self._context.cipher.digest(body), fields, len(body))
        try:
            async with self._ledger.change() as change:
                if not (first := self._jobs.get(job.id)):
                    self._admit(job)
                    self._accept(change, job, action, source)
                    if on_accept:
                        change.on_commit.insert(0, partial(on_accept, job))
        except (Duplicate, OrchestratorError):
            self._ledger.check()
            if not (first := await self._ended(job.id)):
                raise
        if first and first.digest != job.digest:
            raise Conflict(f"Action {job.id} exists with another body. Give a new action a new id.")
        return first or job

    def _admit(self, job: Job) -> None:
        record, limit = self._ledger.record, self._context.settings.max_queued_actions
        if record.ending:
            raise record.end_error()
        if job.action.get("timeout", 0) > record.terms.max_timeout:
            raise InvalidRequest(
                f"timeout is above the profile's max_timeout of {record.terms.max_timeout:g} s."
            )
        if len(self._jobs) >= limit or (
            self._jobs and sum(j.size for j in self._jobs.values()) > MAX_QUEUED_BYTES
        ):
            raise OverCapacity(f"The queue is full, with {len(self._jobs)} actions. Wait for some to end.")

    def _accept(self, change: Change, job: Job, action: BaseAction, source: str) -> None:
        record, context = change.before, self._context
        turn = record.inbox.turn_of(action.turn, action.attempt) if source == "client" else None
        if turn:
            job.action["turn"] = turn.id
        cause = change.known(action.cause) or (turn.seq if turn else None)
        job.seq = change.append("action", source, mask_content(job.action, context.vault.masker), cause)
        job.vetted = not hooking.hooks_at(context, record, "before_action")
        sealed = seal(context.cipher, record.key, job, job.action, vetted=job.vetted)
        change.jobs.append(partial(job.insert, record.key, sealed))
        change.on_commit += [partial(self._jobs.__setitem__, job.id, job), self.open]
        self._ledger.active_at = time.time()
        if action.turn and not turn:
            message = (
                f"Turn {action.turn} was interrupted, finished or given to another worker. Take the next."
            )
            self._end(change, job, without_result("cancelled", "turn_over", message))
        elif record.wanted == "paused":
            change.want("running", None, "client")
        elif job.vetted and not self._jobs and not context.running_actions.locked():
            job.boot_id = executor.boot_id if (executor := self._link.usable()) else None

    async def _ended(self, action_id: str) -> Job | None:
        return await self._context.store.read(partial(load_ended, self._ledger.record.key, action_id))

    async def find(self, action_id: str) -> Job:
        if job := self._jobs.get(action_id) or await self._ended(action_id) or self._jobs.get(action_id):
            return job
        raise NotFound(f"This conversation has no action {action_id}.")

    def watch(self, job: Job) -> LiveOutput:
        if not job.live:
            job.live = LiveOutput(job.id, self._context.vault, self._ledger.changed)
            job.nudge()
        return job.live

    async def interrupt(self, job: Job) -> None:
        self._stop(job, Problem(code="interrupted", message="The action was interrupted on request."))
        async with self._ledger.change() as change:
            if job.id in self._jobs and job is not self.head:
                self._end(change, job, job.cancelled())

    def stop_all(self, why: Problem) -> None:
        for job in self._jobs.values():
            self._stop(job, why)

    def _stop(self, job: Job, why: Problem) -> None:
        job.stop = job.stop or why
        job.nudge()
        self._ledger.changed.notify()

    def _on_record(self) -> None:
        record = self._ledger.record
        if self._jobs and record.ending:
            self.stop_all(
                record.error or Problem(code="cancelled", message=f"The conversation ended: {record.reason}.")
            )
        for job in self._jobs.values():
            if job.seq < record.inbox.interrupted_at and not job.stop:
                self._stop(
                    job, Problem(code="turn_over", message="A message interrupted it. Take the next turn.")
                )

    async def _work(self) -> None:
        try:
            while job := self.head:
                await self._run(job)
        except Exception as error:
            if not isinstance(error, OrchestratorError):
                logger.exception("the lane failed")
            self._ledger.lose(
                Interrupted(f"The action's result is not in yet ({error}). Send it again, with its id.")
            )
        finally:
            self._worker = None

    async def _run(self, job: Job) -> None:
        job.began_at, conversation = time.time(), self._ledger.record.id
        self._context.telemetry.ended("action_wait", job.accepted_at, conversation, job.traceparent)
        for watcher in self.watchers:
            watcher(job)
        dispatch = Dispatch(self._context, self._ledger, self._link, job)
        refusal = None if job.vetted else await self._vetting.before(job)
        fields, after, on_error = await self._vetting.after(job, refusal or await dispatch.result())
        async with self._ledger.change() as change:
            if job.id in self._jobs:
                hooking.log_verdict(change, after, job.seq)
                hooking.log_verdict(change, on_error, self._end(change, job, fields))
                if on_error.denied and not change.before.ending:
                    change.want("cancelled", on_error.denied)
            for later in list(self._jobs.values())[1:] if job.stop else ():
                if later.stop:
                    self._end(change, later, later.cancelled())
        record = self._ledger.record
        if record.wanted != "running" or record.when_done or self._link.unfit():
            self._link.wake.notify()
        elif (
            len(job.observation or "") > _ACKNOWLEDGE_FROM
            and self.empty
            and (executor := self._link.executor)
        ):
            with contextlib.suppress(Lost, Refused, TimeoutError):
                await asyncio.wait_for(executor.acknowledge(dispatch.run_id), 0.5)

    def _end(self, change: Change, job: Job, fields: Fields) -> int:
        record, observation = change.before, {"action_id": job.id, **fields}
        if (turn := record.inbox.turn) and job.action.get("turn") == turn.id:
            self._turn_acted_at = time.time()
            if (change.edited or record).inbox.steers:
                observation["messages"] = change.record.inbox.steer()
        source = "sandbox" if job.sent and fields["status"] != "outcome_unknown" else "orchestrator"
        if source == "sandbox" and job.boot_id and (reset := record.reset_for(job.boot_id)):
            observation["reset"] = reset
            if not change.record.untold.pop(job.boot_id, None):
                change.record.reset = None
        text = to_json(observation).decode()
        seq = change.append("observation", source, text, job.seq)
        change.jobs.append(partial(job.end, record.key, seq))
        change.on_commit += [partial(self._jobs.pop, job.id), partial(setattr, job, "observation", text)]
        change.on_commit.append(partial(self._measure, job, fields["status"]))
        self._ledger.active_at = time.time()
        return seq

    def _measure(self, job: Job, status: str) -> None:
        began, labels = job.began_at or time.time(), {"kind": job.action["kind"], "status": status}
        self._context.telemetry.ended("action", began, self._ledger.record.id, job.traceparent, **labels)
