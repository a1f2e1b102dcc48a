"""Ways into a sandbox besides actions: previews, TCP and a terminal."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, WebSocket, WebSocketDisconnect
from pydantic import ValidationError
from starlette.websockets import WebSocketState

from orchestrator.api.previews import address
from orchestrator.api.services import Id, caller, services
from orchestrator.api.sockets import close, first_of, keep_checking
from orchestrator.conversations import channels, previews
from orchestrator.conversations.held import Held
from orchestrator.conversations.hooking import hooks_at
from orchestrator.errors import Forbidden, InvalidRequest, OrchestratorError
from orchestrator.models.actions import Cells
from orchestrator.models.base import Request as Message
from orchestrator.models.previews import NewPreview, Preview

router = APIRouter(prefix="/v1/conversations/{id}", tags=["ports"])


class Size(Message):
    rows: Cells = 24
    columns: Cells = 80


@router.post("/previews")
async def preview(request: Request, id: Id, body: NewPreview) -> Preview:
    """An address at which anyone can use that port over HTTP and WebSocket, until it expires."""
    async with services(request).conversations.use(caller(request), id) as held:
        pattern = address(request, services(request))
        token, expires_at = await previews.issue(held, caller(request), body)
    expiry = datetime.fromtimestamp(expires_at, UTC)
    return Preview(url=pattern.replace("*", token), port=body.port, expires_at=expiry)


@router.delete("/previews", status_code=204)
async def close_previews(request: Request, id: Id) -> None:
    async with services(request).conversations.use(caller(request), id) as held:
        await previews.close_all(held)


@asynccontextmanager
async def _conversation(socket: WebSocket, id: str) -> AsyncIterator[Held]:
    """Once the socket is open, an error is its last message."""
    try:
        async with services(socket).conversations.use(caller(socket), id) as held:
            yield held
    except WebSocketDisconnect:
        return
    except OrchestratorError as error:
        if socket.application_state is WebSocketState.CONNECTING:
            raise
        with suppress(WebSocketDisconnect, RuntimeError):
            await socket.send_json({"error": error.as_json()})
    await close(socket)


async def _messages(socket: WebSocket) -> AsyncIterator[bytes | str]:
    while (message := await socket.receive())["type"] == "websocket.receive":
        yield message["text"] if message.get("bytes") is None else message["bytes"]


async def _while_admitted(socket: WebSocket) -> None:
    async def check() -> None:
        await services(socket).context.catalog.refresh()
        services(socket).keys.check(caller(socket))

    await keep_checking(check)


@router.websocket("/ports/{port}")
async def tcp(socket: WebSocket, id: Id, port: Annotated[int, Path(ge=1, le=65535)]) -> None:
    """Binary messages are the stream's bytes. An empty one ends that direction."""
    async with (
        _conversation(socket, id) as held,
        channels.port(held, port) as stream,
        channels.streams(stream) as (reader, writer),
    ):
        await channels.log(held, "port", {"port": port})
        await socket.accept()

        async def inwards() -> None:
            async for message in _messages(socket):
                if writer.transport.is_closing():
                    return
                if message:
                    writer.write(message if isinstance(message, bytes) else message.encode())
                    await writer.drain()
                else:
                    writer.write_eof()

        async def outwards() -> None:
            while data := await reader.read(256 << 10):
                await socket.send_bytes(data)
            await socket.send_bytes(b"")
            await held.ledger.until(lambda: held.link.executor is None)

        with suppress(OSError):
            await first_of(inwards(), outwards(), _while_admitted(socket))


@router.websocket("/shell")
async def shell(
    socket: WebSocket,
    id: Id,
    rows: Cells = 24,
    columns: Cells = 80,
    term: Annotated[str, Query(pattern=r"^[\w.+-]{1,64}$")] = "xterm-256color",
) -> None:
    """Binary messages are keys and output. The client may send {rows, columns}; {exit_code} comes last."""
    async with (
        _conversation(socket, id) as held,
        channels.shell(_unhooked(socket, held), rows, columns, term) as session,
    ):
        await socket.accept()

        async def inwards() -> None:
            async for message in _messages(socket):
                with suppress(OSError, RuntimeError):  # The shell has ended, as its output is about to say.
                    if isinstance(message, bytes):
                        await session.type(message)
                    else:
                        await session.resize(**dict(_size(message)))

        async def outwards() -> None:
            async for data in session.output():
                await socket.send_bytes(data)
            await socket.send_json({"exit_code": session.exit_code})

        await first_of(inwards(), outwards(), _while_admitted(socket))


def _unhooked(socket: WebSocket, held: Held) -> Held:
    if caller(socket).role != "admin" and hooks_at(held.context, held.record, "before_action"):
        raise Forbidden("A terminal would pass by this profile's hooks, so only an admin may open one.")
    return held


def _size(message: str) -> Size:
    try:
        return Size.model_validate_json(message)
    except ValidationError:
        raise InvalidRequest("Send keys as binary messages, and a size as {rows, columns}.") from None
