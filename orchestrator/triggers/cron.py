"""Fires schedules. A firing's ids come from its time, so repeating it does nothing twice."""

import asyncio
import logging
import time
from contextlib import suppress

from sqlalchemy import Connection, func, select, update

from orchestrator.conversations.context import Context
from orchestrator.conversations.registry import Registry
from orchestrator.conversations.service import Conversations
from orchestrator.errors import ConversationEnded, OrchestratorError, OverCapacity, Unavailable
from orchestrator.logs import contained
from orchestrator.models.conversations import NewConversation
from orchestrator.models.keys import Key
from orchestrator.models.schedules import NewSchedule
from orchestrator.secrets.api_keys import ApiKeys
from orchestrator.store.agent_tables import schedules
from orchestrator.triggers.schedules import Schedules, Stored, next_firing

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5
_START_SECONDS = 600


class Cron:
    def __init__(
        self,
        context: Context,
        registry: Registry,
        conversations: Conversations,
        keys: ApiKeys,
        stored: Schedules,
    ) -> None:
        self._context, self._registry, self._conversations = context, registry, conversations
        self._keys, self._schedules = keys, stored
        self._firing: set[tuple[str, str]] = set()

    async def keep_firing(self) -> None:
        # Another replica may store a schedule, and the machine's clock may jump.
        longest = 1 if self._context.store.shared else 5
        async with asyncio.TaskGroup() as group:
            while True:
                pause = _RETRY_SECONDS
                with suppress(Unavailable):
                    due, upcoming = await self._context.store.read(_due)
                    self._schedules.pending = bool(due or upcoming)
                    for row in due:
                        if (row.owner, row.name) not in self._firing:
                            self._firing.add((row.owner, row.name))
                            group.create_task(self._fire(row))
                    pause = min(pause if due else longest, upcoming - time.time() if upcoming else longest)
                await self._schedules.changed.wait(pause)

    async def _fire(self, row: Stored) -> None:
        with contained(f"schedule {row.name}"):
            schedule, error = self._schedules.definition(row), None
            await self._context.catalog.refresh()
            try:
                done = await self._deliver(self._keys.by_id(row.api_key), row, schedule)
            except (Unavailable, OverCapacity):
                raise
            except OrchestratorError as refusal:
                logger.warning("schedule %s did not fire: %s", row.name, refusal)
                done, error = True, str(refusal)
            this = (
                (schedules.c.owner == row.owner)
                & (schedules.c.name == row.name)
                & (schedules.c.next_at == row.next_at)
            )
            following = next_firing(schedule, max(time.time(), row.next_at))
            advance = (
                update(schedules).where(this).values(next_at=following, last_at=row.next_at, last_error=error)
            )
            if done:
                await self._context.store.write(lambda db: db.execute(advance).rowcount)
        self._firing.discard((row.owner, row.name))

    async def _deliver(self, caller: Key, row: Stored, schedule: NewSchedule) -> bool:
        """False if it is left to the replica that holds the conversation, or to a later try."""
        firing = (
            f"cron-{self._context.cipher.digest(f'{row.owner} {row.name}'.encode())[:10]}-{row.next_at:.0f}"
        )
        target = schedule.conversation or firing
        if await self._registry.holder(target):
            return False
        if not schedule.conversation:
            request = NewConversation(
                id=firing, profile=schedule.profile, parent=schedule.parent, labels={"schedule": row.name}
            )
            try:
                if (await self._conversations.create(caller, request, _START_SECONDS)).state == "starting":
                    return False
            except ConversationEnded:
                if await self._registry.stored(firing):
                    return True
                raise
        async with self._conversations.use(caller, target) as held:
            if schedule.message:
                await held.turns.post(schedule.message.model_copy(update={"id": firing}), "cron")
            elif schedule.action:
                await held.lane.submit(schedule.action.model_copy(update={"id": firing}), source="trigger")
            if not schedule.conversation:
                async with held.ledger.change() as change:
                    change.record.when_done = "cancelled" if schedule.keep_workspace else "deleted"
        return True


def _due(db: Connection) -> tuple[list[Stored], float | None]:
    now = time.time()
    due = db.execute(select(schedules).where(schedules.c.next_at <= now)).all()
    return list(due), db.scalar(select(func.min(schedules.c.next_at)).where(schedules.c.next_at > now))
