"""Cron schedules."""

from fastapi import APIRouter, Request

from orchestrator.api.services import Id, caller, services
from orchestrator.models.base import Name
from orchestrator.models.schedules import NewSchedule, Schedule, ScheduleList

router = APIRouter(prefix="/v1/schedules", tags=["schedules"])


@router.put("/{name}")
async def put_schedule(request: Request, name: Id, body: NewSchedule) -> Schedule:
    """It fires with the rights of the key that stores it."""
    return await services(request).schedules.put(caller(request), name, body)


@router.get("")
async def list_schedules(request: Request) -> ScheduleList:
    return ScheduleList(schedules=await services(request).schedules.visible(caller(request)))


@router.delete("/{name}")
async def delete_schedule(request: Request, name: Id, owner: Name | None = None) -> Schedule:
    return await services(request).schedules.delete(caller(request), name, owner)
