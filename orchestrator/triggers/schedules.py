"""The stored cron schedules, and when each fires next."""

import time
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from sqlalchemy import ColumnElement, Connection, Row, delete, func, insert, select, true

from orchestrator.conversations.context import Context
from orchestrator.conversations.observations import mask_content
from orchestrator.conversations.service import Conversations
from orchestrator.errors import InvalidRequest, NotFound, TooLarge
from orchestrator.events.signal import Signal
from orchestrator.models.keys import Key
from orchestrator.models.profiles import DEFAULT_PROFILE
from orchestrator.models.schedules import NewSchedule, Schedule
from orchestrator.secrets.api_keys import require_role
from orchestrator.store.agent_tables import schedules

MAX_SCHEDULES = 1000
Stored = Row[*tuple[Any, ...]]


def next_firing(schedule: NewSchedule, after: float) -> float | None:
    zone = ZoneInfo(schedule.timezone)
    try:
        # In an hour that the clocks repeat, the library may name a moment of its first pass.
        moments = (
            moment.timestamp() for moment in CronSim(schedule.cron, datetime.fromtimestamp(after, zone))
        )
        return next((moment for moment in moments if moment > after), None)
    except (CronSimError, ValueError) as error:
        raise InvalidRequest(f"cron: {error}. Write five fields, as in '30 9 * * 1-5'.") from None


class Schedules:
    """A name is its owner's own. An admin reaches another's by naming the owner."""

    def __init__(self, context: Context, conversations: Conversations) -> None:
        self._context, self._conversations = context, conversations
        self.changed = Signal()
        self.pending = False
        """Whether any will fire again."""

    def definition(self, row: Stored) -> NewSchedule:
        return NewSchedule.model_validate_json(
            self._context.cipher.open(row.sealed, f"schedule {row.owner} {row.name}")
        )

    def _view(self, row: Stored) -> Schedule:
        shown = mask_content(self.definition(row).model_dump(exclude_none=True), self._context.vault.masker)
        plain = {name: getattr(row, name) for name in Schedule.model_fields if name != "definition"}
        return Schedule.model_validate({"definition": shown, **plain})

    async def put(self, caller: Key, name: str, schedule: NewSchedule) -> Schedule:
        require_role(caller, "user")
        if (first := next_firing(schedule, time.time())) is None:
            raise InvalidRequest("cron: this expression names no time in the future.")
        if other := schedule.conversation or schedule.parent:
            await self._conversations.require_live(caller, other)
        if not schedule.conversation:
            self._conversations.profile_for(caller, schedule.profile or DEFAULT_PROFILE)
        sealed = self._context.cipher.seal(
            schedule.model_dump_json().encode(), f"schedule {caller.owner} {name}"
        )
        own = schedules.c.owner == caller.owner

        def save(db: Connection) -> Stored:
            db.execute(delete(schedules).where(own, schedules.c.name == name))
            if db.execute(select(func.count()).where(own)).scalar_one() >= MAX_SCHEDULES:
                raise TooLarge(f"An owner may have {MAX_SCHEDULES} schedules. Delete one.")
            row = insert(schedules).values(
                owner=caller.owner, name=name, api_key=caller.id, sealed=sealed, next_at=first
            )
            return db.execute(row.returning(schedules)).one()

        saved = await self._context.store.write(save)
        self.changed.notify()
        return self._view(saved)

    async def visible(self, caller: Key) -> list[Schedule]:
        require_role(caller, "user")
        whose: ColumnElement[bool] = true() if caller.role == "admin" else schedules.c.owner == caller.owner
        query = select(schedules).where(whose).order_by(schedules.c.owner, schedules.c.name)
        return [self._view(row) for row in await self._context.store.read(lambda db: db.execute(query).all())]

    async def delete(self, caller: Key, name: str, owner: str | None) -> Schedule:
        require_role(caller, *([] if owner not in (None, caller.owner) else ["user"]))
        removal = delete(schedules).where(
            schedules.c.owner == (owner or caller.owner), schedules.c.name == name
        )
        if not (
            row := await self._context.store.write(
                lambda db: db.execute(removal.returning(schedules)).first()
            )
        ):
            raise NotFound(f"There is no schedule {name}. `sandboxctl schedule ls` lists them.")
        return self._view(row)
