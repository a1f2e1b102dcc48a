"""Many clients, over streamable HTTP. Each acts with its own API key, and never with this process's.

The SDK's session manager does not tell when a session ends, so sessions are kept here, on its transport.
"""

import asyncio
import hmac
import logging
import secrets
import socket
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import NamedTuple

import uvicorn
from mcp import types
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER, StreamableHTTPServerTransport
from mcp.server.transport_security import DEFAULT_MAX_REQUEST_BODY_SIZE, RequestBodyLimitMiddleware
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import Message, Receive, Scope, Send

from orchestrator import OrchestratorError
from orchestrator.errors import ConfigError, Forbidden, Unauthorized
from orchestrator.integrations.mcp.seats import Seat, Wanted, connect
from orchestrator.integrations.mcp.server import serve, stop_signal, until_either

log = logging.getLogger(__name__)

PATH = "/mcp"
MAX_SESSIONS = 1000


class _Session(NamedTuple):
    key: str
    transport: StreamableHTTPServerTransport


def _refusal(status: int, message: str, code: int = types.INVALID_REQUEST, **more: object) -> Response:
    body = {"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": message, **more}}
    return JSONResponse(body, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None)


def _key(headers: Headers) -> str:
    scheme, _, key = headers.get("authorization", "").partition(" ")
    return key.strip() if scheme.lower() == "bearer" and key.isascii() and key.isprintable() else ""


async def _check(key: str) -> None:
    """Raises unless the key may start conversations. Asking each time makes a revocation immediate."""
    async with connect(key) as client:
        await client.profiles.list()


async def _vet(path: str, headers: Headers) -> Response | None:
    # Browsers name the page's origin on all that could act, also after DNS rebinding. We serve no page.
    if "origin" in headers:
        return _refusal(403, "Web pages may not use this server.")
    if path.rstrip("/") != PATH:
        return _refusal(404, f"The MCP server is at {PATH}.")
    if not (key := _key(headers)):
        return _refusal(401, "Send an API key of the orchestrator, as `Authorization: Bearer KEY`.")
    try:
        await _check(key)
    except OrchestratorError as error:
        status = 401 if isinstance(error, Unauthorized) else 403 if isinstance(error, Forbidden) else 503
        return _refusal(status, str(error))
    # Later revisions have no sessions, so nothing would say whose sandbox is meant, or when it is to go.
    if (asked := headers.get("mcp-protocol-version")) and asked not in HANDSHAKE_PROTOCOL_VERSIONS:
        return _refusal(
            400,
            "A sandbox belongs to a session. Begin one with `initialize`.",
            types.UNSUPPORTED_PROTOCOL_VERSION,
            data={"supported": list(HANDSHAKE_PROTOCOL_VERSIONS), "requested": asked},
        )
    return None


class Sessions:
    """The ASGI application."""

    def __init__(self, wanted: Wanted, idle_seconds: float) -> None:
        self._wanted, self._idle_seconds = wanted, idle_seconds
        self._sessions: dict[str, _Session] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._seats: dict[str, Seat] = {}
        self._sitting: Counter[str] = Counter()
        self._closed = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = await _vet(scope["path"], Headers(scope=scope))
        respond = refusal or RequestBodyLimitMiddleware(self._route, DEFAULT_MAX_REQUEST_BODY_SIZE)
        await respond(scope, receive, send)

    async def close(self) -> None:
        self._closed = True
        for session in list(self._sessions.values()):
            await session.transport.terminate()
        await asyncio.gather(*self._tasks)

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        if session_id := headers.get(MCP_SESSION_ID_HEADER):
            session = self._sessions.get(session_id)
            if session and hmac.compare_digest(session.key, _key(headers)):
                return await session.transport.handle_request(scope, receive, send)
            refusal = _refusal(404, "This key has no such session. Begin a new one.")
        elif self._closed or len(self._sessions) >= MAX_SESSIONS:
            refusal = _refusal(503, "The server takes no more sessions now. Try again later.")
        else:
            return await self._begin(_key(headers), scope, receive, send)
        await refusal(scope, receive, send)

    async def _begin(self, key: str, scope: Scope, receive: Receive, send: Send) -> None:
        session_id, connected, accepted = secrets.token_hex(16), asyncio.Event(), False
        transport = StreamableHTTPServerTransport(session_id, idle_timeout=self._idle_seconds)
        self._sessions[session_id] = _Session(key, transport)
        self._tasks.add(task := asyncio.create_task(self._live(session_id, connected)))
        task.add_done_callback(self._tasks.discard)

        async def watching(message: Message) -> None:
            nonlocal accepted
            accepted = accepted or message.get("status", 400) < 400
            await send(message)

        try:
            await connected.wait()
            await transport.handle_request(scope, receive, watching)
        finally:
            if not accepted:
                await transport.terminate()

    async def _live(self, session_id: str, connected: asyncio.Event) -> None:
        key, transport = self._sessions[session_id]
        # With a name, a client that reconnects shares the seat, so its old session's end pauses nothing.
        async with self._seat(key if self._wanted.name else session_id, key) as seat:
            try:
                async with transport.connect() as streams:
                    connected.set()
                    assert transport.idle_scope
                    with transport.idle_scope:
                        await serve(seat, bool(self._wanted.name), streams)
            except Exception:
                log.exception("A session failed.")
            finally:
                del self._sessions[session_id]
                await transport.terminate()

    @asynccontextmanager
    async def _seat(self, place: str, key: str) -> AsyncIterator[Seat]:
        if place not in self._seats:
            self._seats[place] = Seat(self._wanted, key)
        self._sitting[place] += 1
        try:
            yield self._seats[place]
        finally:
            self._sitting[place] -= 1
            if not self._sitting[place]:
                del self._sitting[place]
                await self._seats.pop(place).close()


class _WebServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """They are ours: uvicorn would wait for the sessions' streams, which end only with the sessions."""
        yield


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise ConfigError(
            f"Cannot listen on {host}:{port}: {error}. Choose another --host or --port."
        ) from None
    # Connections inherit it. asyncio would not set it on this socket's, and each reply would wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def run(wanted: Wanted, host: str, port: int, idle_seconds: float) -> int:
    """Serves until a signal comes, and returns its number."""
    sessions = Sessions(wanted, idle_seconds)
    config = uvicorn.Config(sessions, lifespan="off", ws="none", log_config=None, timeout_graceful_shutdown=5)
    server = _WebServer(config)
    async with connect() as own:
        # This finds a wrong URL now, or starts the local server and keeps it from exiting when idle.
        with suppress(Unauthorized, Forbidden):
            await own.profiles.list()
        with _listen(host, port) as listener:
            stopped = stop_signal()
            serving = asyncio.create_task(server.serve([listener]))
            address = f"[{host}]" if ":" in host else host
            log.info("Serving MCP at http://%s:%d%s", address, listener.getsockname()[1], PATH)
            await until_either(serving, stopped)
            await sessions.close()
            server.should_exit = True
            await serving
    return stopped.result()
