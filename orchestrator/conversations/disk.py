"""Stops a sandbox that outgrows its disk limit. No quota works on every engine, so we measure."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from orchestrator.conversations.context import Context
from orchestrator.conversations.held import Held
from orchestrator.conversations.registry import Registry
from orchestrator.executor_client.client import Refused
from orchestrator.executor_client.connection import Lost
from orchestrator.logs import contained
from orchestrator.models.actions import Problem

logger = logging.getLogger(__name__)

# The engine's count of files outside the workspace is slow, so it gets this share of the time at most.
_OUTSIDE_DUTY = 0.05
_SLACK = 1 << 20


@dataclass
class _Measure:
    at: float = 0
    quiet: bool = False
    """Nothing ran in it, so nothing can have been written since."""
    inside: int = 0
    outside: int = 0
    outside_at: float = 0
    tolerated: int = 0


class DiskWatch:
    def __init__(self, context: Context, registry: Registry) -> None:
        self._context, self._registry = context, registry
        self._measures: WeakKeyDictionary[Held, _Measure] = WeakKeyDictionary()
        self._at_once = asyncio.Semaphore(4)

    def _attached(self) -> list[tuple[Held, _Measure]]:
        used = (held for held in self._registry.by_key.values() if held.record.id and held.link.executor)
        return [(held, self._measures.setdefault(held, _Measure())) for held in used]

    async def keep_watching(self) -> None:
        await asyncio.gather(self._watch_inside(), self._watch_outside())

    async def _watch_inside(self) -> None:
        while True:
            await asyncio.sleep(self._context.settings.disk_check_interval)
            stale = [
                (h, m) for h, m in self._attached() if not m.quiet or _busy(h) or h.ledger.active_at > m.at
            ]
            await asyncio.gather(*(self._measure_inside(held, measure) for held, measure in stale))

    async def _measure_inside(self, held: Held, measure: _Measure) -> None:
        async with self._at_once:
            with contained("a disk check"), suppress(Lost, Refused, TimeoutError):
                if executor := held.link.executor:
                    began, busy = time.time(), _busy(held)
                    try:
                        usage = await asyncio.wait_for(
                            executor.usage(), self._context.settings.engine_timeout
                        )
                    except TimeoutError:
                        if held.lane.empty:  # An action has a deadline of its own. A transfer has none.
                            await held.link.check_health(executor)
                        return
                    measure.at, measure.inside, measure.quiet = (
                        began,
                        usage.disk_bytes,
                        not (usage.processes or busy),
                    )
                    await self._enforce(held, measure)

    async def _watch_outside(self) -> None:
        while True:
            await asyncio.sleep(self._context.settings.disk_check_interval)
            for held, measure in self._attached():
                if measure.at > measure.outside_at and (box := held.record.sandbox) and box.boot_id:
                    measure.outside_at = began = time.time()
                    with contained("a disk check"):
                        measure.outside = await self._context.backend.disk_outside_workspace(
                            held.record.last_seen(box)
                        )
                        await self._enforce(held, measure)
                    await asyncio.sleep((time.time() - began) / _OUTSIDE_DUTY)

    async def _enforce(self, held: Held, measure: _Measure) -> None:
        """One that was stopped may run again, to delete files, and is stopped again if it grows."""
        used, limit = measure.inside + measure.outside, held.record.placement.limits.disk
        if used <= max(limit, measure.tolerated):
            measure.tolerated = min(measure.tolerated, used + _SLACK)
            return
        reason = (
            f"it uses {used >> 20} MiB of disk, over its limit of {limit >> 20} MiB; delete files to go on"
        )
        logger.warning("stopping conversation %s: %s", held.record.id, reason)
        async with held.ledger.change() as change:
            if not change.before.ending:
                held.lane.stop_all(Problem(code="disk_limit", message=f"The sandbox was stopped: {reason}."))
                change.want("paused", reason)
                held.reconciler.teardown.begin_stop(change)
        measure.tolerated = used + _SLACK


def _busy(held: Held) -> bool:
    return bool(held.link.users) or not held.lane.empty
