"""Actions and their observations."""

from contextlib import aclosing
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from starlette.requests import ClientDisconnect

from orchestrator.api.services import Id, caller, services, wants_stream
from orchestrator.api.streaming import event_stream, json_reply
from orchestrator.conversations.held import Held
from orchestrator.conversations.jobs import Job
from orchestrator.conversations.live import Reader
from orchestrator.conversations.streams import Frames, follow_action
from orchestrator.models.actions import Accepted, Action, BaseAction, Observation

router = APIRouter(prefix="/v1/conversations/{id}/actions", tags=["actions"])
Offset = Annotated[int, Query(ge=0, description="For a stream: where to resume.")]
Raw = Annotated[bool, Query(description="For a stream: exact bytes, in base64.")]
OBSERVED: dict[str, Any] = {
    "response_model": Observation,
    "responses": {200: {"content": {"text/event-stream": {}}}, 202: {"model": Accepted}},
}


async def _reply(request: Request, held: Held, job: Job, wait: bool) -> Response:
    while wait and not await held.ledger.until(lambda: job.observation, 5):
        if await request.is_disconnected():
            raise ClientDisconnect
    return (
        json_reply(job.observation)
        if job.observation
        else json_reply(Accepted(action_id=job.id, seq=job.seq), 202)
    )


async def _frames(
    request: Request, id: str, action: BaseAction | str, offsets: dict[str, int], raw: bool
) -> Frames:
    async with services(request).conversations.use(caller(request), id) as held:
        if isinstance(action, str):
            job = await held.lane.find(action)
        else:
            job = await held.lane.submit(action, on_accept=held.lane.watch)
        live = held.lane.watch(job)
        reader = Reader(live, offsets, raw=raw)
        if not isinstance(action, str):
            live.pacer = reader
        async with aclosing(follow_action(held, job, reader)) as frames:
            async for frame in frames:
                yield frame


@router.post("", **OBSERVED)
async def act(
    request: Request,
    id: Id,
    action: Action,
    wait: bool = True,
    stdout: Offset = 0,
    stderr: Offset = 0,
    raw: Raw = False,
) -> Response:
    """With `Accept: text/event-stream`: all of its output as it comes, then the observation."""
    if wants_stream(request):
        return event_stream(request, _frames(request, id, action, {"stdout": stdout, "stderr": stderr}, raw))
    async with services(request).conversations.use(caller(request), id) as held:
        return await _reply(request, held, await held.lane.submit(action), wait)


@router.get("/{action_id}", **OBSERVED)
async def observe(
    request: Request,
    id: Id,
    action_id: Id,
    wait: bool = True,
    stdout: Offset = 0,
    stderr: Offset = 0,
    raw: Raw = False,
) -> Response:
    if wants_stream(request):
        return event_stream(
            request, _frames(request, id, action_id, {"stdout": stdout, "stderr": stderr}, raw)
        )
    async with services(request).conversations.use(caller(request), id) as held:
        return await _reply(request, held, await held.lane.find(action_id), wait)


@router.post("/{action_id}/interrupt", response_model=Observation)
async def interrupt(request: Request, id: Id, action_id: Id) -> Response:
    """Ends a running or queued action as `cancelled`. The conversation goes on."""
    async with services(request).conversations.use(caller(request), id) as held:
        job = await held.lane.find(action_id)
        await held.lane.interrupt(job)
        return await _reply(request, held, job, wait=True)
