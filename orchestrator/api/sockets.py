"""What the WebSocket routes, previews and forwarding share."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from starlette.responses import Response
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect

from orchestrator.errors import Interrupted

if TYPE_CHECKING:
    from socket import socket

Headers = Sequence[tuple[bytes, bytes]]
PER_HOP = (b"connection", b"keep-alive", b"transfer-encoding", b"expect", b"upgrade", b"te", b"trailer")
MAX_MESSAGE = 16 << 20
_RECHECK_SECONDS = 1


async def first_of(*work: Coroutine[Any, Any, object]) -> None:
    """Ends as the first of them does, once the others are stopped."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        await (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0].pop()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def keep_checking(check: Callable[[], Awaitable[object]]) -> None:
    """A stream lasts only as long as what admitted it."""
    while True:
        await asyncio.sleep(_RECHECK_SECONDS)
        await check()


def request_target(scope: Scope) -> bytes:
    """As the client wrote it."""
    path: bytes = scope.get("raw_path") or quote(scope["path"]).encode()
    return path + b"?" + scope["query_string"] if scope["query_string"] else path


async def relay(
    origin: str,
    headers: Headers,
    scope: Scope,
    receive: Receive,
    send: Send,
    *,
    stream: "socket | None" = None,
    mask: Callable[[bytes], bytes] = bytes,
) -> None:
    """Joins a client's WebSocket to one that is opened at `origin`, over `stream` if given."""
    from websockets.asyncio.client import connect
    from websockets.exceptions import ConnectionClosed, InvalidHandshake, InvalidStatus

    class Direct(connect):
        def process_redirect(self, exc: Exception) -> Exception:
            """Where a sandbox points, the service must not go."""
            return exc

    own = (b"host", *PER_HOP)
    passed = [
        (n.decode(), v.decode("latin-1")) for n, v in headers if n not in own and b"sec-websocket" not in n
    ]
    try:
        inner = await Direct(
            origin + request_target(scope).decode("latin-1"),
            additional_headers=passed,
            subprotocols=scope.get("subprotocols") or None,
            user_agent_header=None,
            compression=None,
            proxy=None,
            ping_interval=None,
            close_timeout=1,
            max_size=MAX_MESSAGE,
            sock=stream and stream.dup(),
        )
    except InvalidStatus as refusal:
        reply = refusal.response
        answer = Response(mask(bytes(reply.body)), max(reply.status_code, 400), media_type="application/json")
        return await answer(scope, receive, send)
    except (InvalidHandshake, OSError, ValueError) as error:
        raise Interrupted(f"The WebSocket could not be opened ({type(error).__name__}).") from None
    outer = WebSocket(scope, receive, send)

    async def inwards() -> None:
        while (message := await outer.receive())["type"] == "websocket.receive":
            await inner.send(message["text"] if message.get("bytes") is None else message["bytes"])
        await inner.close(_sendable(message.get("code")), message.get("reason") or "")

    async def outwards() -> None:
        with suppress(ConnectionClosed):
            async for message in inner:
                if isinstance(message, str):
                    await outer.send_text(mask(message.encode()).decode(errors="replace"))
                else:
                    await outer.send_bytes(mask(message))

    try:
        await outer.accept(inner.subprotocol)
        with suppress(WebSocketDisconnect, ConnectionClosed):
            await first_of(inwards(), outwards())
        reason = mask((inner.close_reason or "").encode()).decode(errors="ignore")
        await close(outer, _sendable(inner.close_code), reason)
    finally:
        inner.transport.abort()


def _sendable(code: int | None) -> int:
    """Some codes only report what happened, and may not be sent."""
    return 1000 if code == 1005 else 1011 if code in (None, 1006, 1015) else code or 1011


async def close(socket: WebSocket, code: int = 1000, reason: str = "") -> None:
    with suppress(RuntimeError, WebSocketDisconnect, OSError):  # The client was first.
        await socket.close(code, reason)
