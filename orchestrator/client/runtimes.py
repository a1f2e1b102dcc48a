"""All that differs between blocking and async: connections, sleeping, and work on local files.

Requests go straight to httpx's transport, httpcore, one connection at a time. The layers above it cost
more than the rest of a call, and its pool looks at every connection for every request.
"""

import os
import socket
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, Protocol, TypeVar

import httpcore

from orchestrator.client.endpoints import Url

T = TypeVar("T")
Body = bytes | Iterator[bytes]

CHUNK = 1 << 20
CONNECT_SECONDS = 10
# Shorter than the server's, or a request could meet a connection that is just being closed.
KEEP_ALIVE_SECONDS = 50
# A reply may take hours, so only probes can tell that its server's host is gone.
SOCKET_OPTIONS = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)] + [
    (socket.IPPROTO_TCP, getattr(socket, name), value)
    for name, value in {"TCP_KEEPIDLE": 20, "TCP_KEEPALIVE": 20, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4}.items()
    if hasattr(socket, name)
]


class Connection(Protocol):
    """Carries one request at a time, and raises httpcore's errors."""

    link: Any

    async def send(self, request: httpcore.Request, body: Body) -> httpcore.Response:
        """Returns when the reply's headers have arrived."""

    async def read(self) -> bytes | None:
        """The next piece of the reply. None at its end, which readies the connection for another request."""

    async def close(self) -> None: ...


class Runtime(Protocol):
    def owner(self) -> object:
        """Connections made under another owner (process, event loop) must not be used."""

    async def connect(self, url: Url) -> Connection: ...

    async def sleep(self, seconds: float) -> None: ...

    async def offload(self, function: Callable[..., T], *args: Any) -> T:
        """Calls a function that may block."""

    async def shield(self, cleanup: Coroutine[Any, Any, None]) -> None:
        """Runs it to its end, even if the calling task is cancelled meanwhile."""


def _layered(url: Url) -> dict[str, Any] | None:
    """Arguments for httpcore's own pool, which is what knows TLS and proxies. None if neither is needed."""
    if not (url.tls or url.proxy):
        return None
    return {
        "ssl_context": url.tls,
        "proxy": url.proxy,
        "keepalive_expiry": KEEP_ALIVE_SECONDS,
        "socket_options": SOCKET_OPTIONS,
    }


class BlockingConnection:
    def __init__(self, link: httpcore.HTTP11Connection | httpcore.ConnectionPool) -> None:
        self.link = link

    async def send(self, request: httpcore.Request, body: Body) -> httpcore.Response:
        if not isinstance(body, bytes):
            request.stream = body
        self._response = self.link.handle_request(request)
        self._pieces = self._response.iter_stream()
        return self._response

    async def read(self) -> bytes | None:
        if (piece := next(self._pieces, None)) is None:
            self._response.close()
        return piece

    async def close(self) -> None:
        self.link.close()


class BlockingRuntime:
    def owner(self) -> object:
        return os.getpid()

    async def connect(self, url: Url) -> Connection:
        if options := _layered(url):
            return BlockingConnection(httpcore.ConnectionPool(**options))
        stream = httpcore.SyncBackend().connect_tcp(url.host, url.port, CONNECT_SECONDS, None, SOCKET_OPTIONS)
        return BlockingConnection(httpcore.HTTP11Connection(url.origin, stream, KEEP_ALIVE_SECONDS))

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def offload(self, function: Callable[..., T], *args: Any) -> T:
        return function(*args)

    async def shield(self, cleanup: Coroutine[Any, Any, None]) -> None:
        await cleanup


class AsyncConnection:
    def __init__(
        self, link: httpcore.AsyncHTTP11Connection | httpcore.AsyncConnectionPool, runtime: Runtime
    ) -> None:
        self.link, self._runtime = link, runtime

    async def _produce(self, body: Iterator[bytes]) -> AsyncIterator[bytes]:
        while (piece := await self._runtime.offload(next, body, None)) is not None:
            yield piece

    async def send(self, request: httpcore.Request, body: Body) -> httpcore.Response:
        if not isinstance(body, bytes):
            request.stream = self._produce(body)
        self._response = await self.link.handle_async_request(request)
        self._pieces = self._response.aiter_stream()
        return self._response

    async def read(self) -> bytes | None:
        if (piece := await anext(self._pieces, None)) is None:
            await self._response.aclose()
        return piece

    async def close(self) -> None:
        await self.link.aclose()


class AsyncRuntime:
    def __init__(self) -> None:
        import asyncio  # Here, so that the blocking client and the CLI never load it.

        self._asyncio = asyncio

    def owner(self) -> object:
        return self._asyncio.get_running_loop()

    async def connect(self, url: Url) -> Connection:
        if options := _layered(url):
            return AsyncConnection(httpcore.AsyncConnectionPool(**options), self)
        backend = httpcore.AnyIOBackend()
        stream = await backend.connect_tcp(url.host, url.port, CONNECT_SECONDS, None, SOCKET_OPTIONS)
        return AsyncConnection(httpcore.AsyncHTTP11Connection(url.origin, stream, KEEP_ALIVE_SECONDS), self)

    async def sleep(self, seconds: float) -> None:
        await self._asyncio.sleep(seconds)

    async def offload(self, function: Callable[..., T], *args: Any) -> T:
        result: T = await self._asyncio.to_thread(function, *args)
        return result

    async def shield(self, cleanup: Coroutine[Any, Any, None]) -> None:
        task = self._asyncio.create_task(cleanup)
        cancelled = None
        while not task.done():
            try:
                await self._asyncio.wait([task])
            except self._asyncio.CancelledError as error:
                cancelled = error
        task.result()
        if cancelled:
            raise cancelled
