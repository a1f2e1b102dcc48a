"""Connections with TLS or through a proxy. httpcore makes them, and is loaded only then."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

import httpcore

from orchestrator.client.connections import (
    CONNECT_SECONDS,
    KEEP_ALIVE_SECONDS,
    SOCKET_OPTIONS,
    Body,
    Broken,
    Headers,
    NotSent,
)
from orchestrator.client.endpoints import Url


@contextmanager
def _failures() -> Iterator[None]:
    try:
        yield
    except (httpcore.ConnectError, httpcore.ConnectTimeout, httpcore.ProxyError) as error:
        raise NotSent(str(error) or type(error).__name__) from error
    except (httpcore.NetworkError, httpcore.TimeoutException, httpcore.RemoteProtocolError) as error:
        raise Broken(str(error) or type(error).__name__) from error


class _Layered:
    """A pool of one connection, since httpcore's looks at all that it holds for every request."""

    def __init__(self, url: Url) -> None:
        self._url = url
        self._options: dict[str, Any] = {
            "ssl_context": url.tls,
            "proxy": url.proxy and httpcore.Proxy(*url.proxy),
            "keepalive_expiry": KEEP_ALIVE_SECONDS,
            "socket_options": SOCKET_OPTIONS,
        }

    def _request(
        self, method: str, target: str, headers: Headers, content: Any, timeout: float | None
    ) -> httpcore.Request:
        url = self._url
        return httpcore.Request(
            method,
            httpcore.URL(
                scheme=url.scheme, host=url.host.encode("idna"), port=url.port, target=url.prefix + target
            ),
            headers=headers,
            content=content,
            extensions={"timeout": {"connect": CONNECT_SECONDS, "read": timeout}},
        )

    def is_reusable(self) -> bool:
        return True  # The pool dials again if it must.


class BlockingLayered(_Layered):
    def __init__(self, url: Url) -> None:
        super().__init__(url)
        self._pool = httpcore.ConnectionPool(**self._options)

    async def send(
        self, method: str, target: str, headers: Headers, body: Body, timeout: float | None
    ) -> int:
        with _failures():
            self._response = self._pool.handle_request(self._request(method, target, headers, body, timeout))
        self._pieces = self._response.iter_stream()
        return self._response.status

    async def read(self) -> bytes | None:
        with _failures():
            if (piece := next(self._pieces, None)) is None:
                self._response.close()
        return piece

    async def close(self) -> None:
        self._pool.close()


class AsyncLayered(_Layered):
    def __init__(self, url: Url, next_piece: Callable[[Iterator[bytes]], Awaitable[bytes | None]]) -> None:
        super().__init__(url)
        self._pool, self._next_piece = httpcore.AsyncConnectionPool(**self._options), next_piece

    async def _produce(self, pieces: Iterator[bytes]) -> AsyncIterator[bytes]:
        while (piece := await self._next_piece(pieces)) is not None:
            yield piece

    async def send(
        self, method: str, target: str, headers: Headers, body: Body, timeout: float | None
    ) -> int:
        content = body if isinstance(body, bytes) else self._produce(iter(body))
        with _failures():
            request = self._request(method, target, headers, content, timeout)
            self._response = await self._pool.handle_async_request(request)
        self._pieces = self._response.aiter_stream()
        return self._response.status

    async def read(self) -> bytes | None:
        with _failures():
            if (piece := await anext(self._pieces, None)) is None:
                await self._response.aclose()
        return piece

    async def close(self) -> None:
        await self._pool.aclose()
