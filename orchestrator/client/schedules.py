"""Cron schedules."""

import builtins
from typing import Any

from orchestrator.client.resources import Resource
from orchestrator.client.session import given, segment, target
from orchestrator.client.twins import Awaiting, Blocking, operation
from orchestrator.models.schedules import Schedule, ScheduleList


class ScheduleMethods(Resource):
    @operation
    async def put(self, /, name: str, cron: str, **fields: Any) -> Schedule:
        """`fields` are those of `NewSchedule`."""
        return await self._session.call(
            Schedule, "PUT", f"/v1/schedules/{segment(name)}", given({"cron": cron, **fields})
        )

    @operation
    async def list(self) -> builtins.list[Schedule]:
        return (await self._session.call(ScheduleList, "GET", "/v1/schedules")).schedules

    @operation
    async def delete(self, name: str, *, owner: str | None = None) -> Schedule:
        path = target(f"/v1/schedules/{segment(name)}", owner=owner)
        return await self._session.call(Schedule, "DELETE", path, idempotent=False)


class Schedules(ScheduleMethods, Blocking):
    """`Client.schedules`."""


class AsyncSchedules(ScheduleMethods, Awaiting):
    """`AsyncClient.schedules`."""
