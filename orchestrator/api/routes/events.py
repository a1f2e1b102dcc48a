"""The log, in pages or live."""

from contextlib import aclosing, suppress
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response, WebSocket, WebSocketDisconnect
from starlette.requests import HTTPConnection

from orchestrator.api.services import Id, caller, services, wants_stream
from orchestrator.api.sockets import close, first_of
from orchestrator.api.streaming import event_stream, json_reply
from orchestrator.conversations.streams import Frames, follow_events
from orchestrator.errors import OrchestratorError
from orchestrator.models.events import EventPage
from orchestrator.models.turns import AgentEvent, Appended

router = APIRouter(prefix="/v1/conversations/{id}/events", tags=["events"])
_MAX_SEQ = 1 << 53


async def _frames(request: HTTPConnection, id: str, after: int, output: bool) -> Frames:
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


@router.post("")
async def append(request: Request, id: Id, body: AgentEvent) -> Appended:
    """The agent's own event. Its source is always `agent`."""
    async with services(request).conversations.use(caller(request), id) as held:
        return await held.turns.append(body)


@router.websocket("")
async def subscribe(
    socket: WebSocket, id: Id, after: Annotated[int, Query(ge=0, le=_MAX_SEQ)] = 0, output: bool = False
) -> None:
    """Each message has a `type`: `event` is durable, and `output` and `control` are not."""
    async with aclosing(_frames(socket, id, after, output)) as frames:
        await anext(frames)
        await socket.accept()

        async def forward() -> None:
            try:
                async for frame in frames:
                    services(socket).keys.check(caller(socket))
                    if frame.type in ("event", "output"):
                        await socket.send_text(f'{{"type":"{frame.type}","{frame.type}":{frame.data}}}')
                    else:
                        await socket.send_json({"type": "control", "control": frame.type})
            except OrchestratorError as error:
                await socket.send_json({"type": "control", "control": "error", "error": error.as_json()})

        async def client_leaves() -> None:
            while (await socket.receive())["type"] == "websocket.receive":
                pass

        with suppress(WebSocketDisconnect):
            await first_of(forward(), client_leaves())
    await close(socket)
