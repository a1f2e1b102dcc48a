"""The log, in pages or live."""

from contextlib import aclosing
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response

from orchestrator.api.services import Id, caller, services, wants_stream
from orchestrator.api.streaming import event_stream, json_reply
from orchestrator.conversations.streams import Frames, follow_events
from orchestrator.models.events import EventPage

router = APIRouter(prefix="/v1/conversations/{id}/events", tags=["events"])
_MAX_SEQ = 1 << 53


async def _frames(request: Request, id: str, after: int, output: bool) -> Frames:
    async with (
        services(request).conversations.use(caller(request), id) as held,
        aclosing(follow_events(held, after, output=output)) as frames,
    ):
        async for frame in frames:
            yield frame


@router.get("", response_model=EventPage, responses={200: {"content": {"text/event-stream": {}}}})
async def events(
    request: Request,
    id: Id,
    after: Annotated[int, Query(ge=0, le=_MAX_SEQ)] = 0,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
    output: Annotated[bool, Query(description="For a stream: also the live output of actions.")] = False,
    last_event_id: Annotated[int, Header(ge=0, le=_MAX_SEQ)] = 0,
) -> Response:
    if wants_stream(request):
        return event_stream(request, _frames(request, id, max(after, last_event_id), output))
    page, more = await services(request).conversations.events(caller(request), id, after, limit)
    return json_reply(
        f'{{"events":[{",".join(entry.as_json() for entry in page)}],"more":{str(more).lower()}}}'
    )
