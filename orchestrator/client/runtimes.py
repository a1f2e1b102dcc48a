"""All that differs between blocking and async: sockets, sleeping, and work on local files."""

import os
import socket
import time
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Protocol, TypeVar

from orchestrator.client.connections import CHUNK as CHUNK
from orchestrator.client.connections import (
    CONNECT_SECONDS,
    Broken,
    Connection,
    NotSent,
    PlainConnection,
    WholeFile,
)
from orchestrator.client.endpoints import Url
from orchestrator.client.twins import finish

T = TypeVar("T")


class Runtime(Protocol):
    def owner(self) -> object:
        """Connections made under another owner (process, event loop) must not be used."""

    async def connect(self, url: Url) -> Connection: ...

    async def sleep(self, seconds: float) -> None: ...

    async def offload(self, function: Callable[..., T], *args: Any) -> T:
        """Calls a function that may block."""

    async def shield(self, cleanup: Coroutine[Any, Any, None]) -> None:
        """Runs it to its end, even if the calling task is cancelled meanwhile."""

    def background(self, work: Coroutine[Any, Any, None]) -> Callable[[], object]:
        """Starts it, and returns what cancels it. A thread cannot be, so the work must end by itself too."""


def _dial(url: Url) -> socket.socket:
    try:
        return socket.create_connection((url.host, url.port), CONNECT_SECONDS)
    except OSError as error:
        raise NotSent(error) from error


class BlockingChannel:
    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected

    async def send(self, data: bytes) -> None:
        try:
            self.socket.settimeout(None)
            self.socket.sendall(data)
        except OSError as error:
            raise Broken(error) from error

    async def send_file(self, body: WholeFile) -> None:
        body.file.seek(0)
        try:
            sent = self.socket.sendfile(body.file, 0, body.size)
        except (ConnectionError, TimeoutError) as error:
            raise Broken(error) from error
        body.check(sent)

    async def receive(self, size: int, timeout: float | None) -> bytes:
        try:
            if timeout:
                self.socket.settimeout(timeout)
            return self.socket.recv(size)
        except OSError as error:
            raise Broken(error) from error

    async def next_piece(self, pieces: Iterator[bytes]) -> bytes | None:
        return next(pieces, None)


class BlockingRuntime:
    def owner(self) -> object:
        return os.getpid()

    async def connect(self, url: Url) -> Connection:
        if url.tls or url.proxy:
            from orchestrator.client.layered import BlockingLayered

            return BlockingLayered(url)
        return PlainConnection(url, BlockingChannel(_dial(url)))

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def offload(self, function: Callable[..., T], *args: Any) -> T:
        return function(*args)

    async def shield(self, cleanup: Coroutine[Any, Any, None]) -> None:
        await cleanup

    def background(self, work: Coroutine[Any, Any, None]) -> Callable[[], object]:
        import threading

        threading.Thread(target=finish, args=(work,), daemon=True).start()
        return lambda: None


class AsyncChannel:
    def __init__(self, connected: socket.socket, runtime: "AsyncRuntime") -> None:
        self.socket, self._runtime = connected, runtime
        self._loop = runtime.asyncio.get_running_loop()

    async def send(self, data: bytes) -> None:
        try:
            await self._loop.sock_sendall(self.socket, data)
        except OSError as error:
            raise Broken(error) from error

    async def send_file(self, body: WholeFile) -> None:
        pieces = iter(body)
        while piece := await self.next_piece(pieces):
            await self.send(piece)

    async def receive(self, size: int, timeout: float | None) -> bytes:
        try:
            data: bytes = await self._runtime.asyncio.wait_for(
                self._loop.sock_recv(self.socket, size), timeout
            )
            return data
        except OSError as error:
            raise Broken(str(error) or "timed out") from error

    async def next_piece(self, pieces: Iterator[bytes]) -> bytes | None:
        return await self._runtime.next_piece(pieces)


class AsyncRuntime:
    def __init__(self) -> None:
        import asyncio  # Here, so that the blocking client and the CLI never load it.

        self.asyncio = asyncio
        self._tasks: set[asyncio.Task[None]] = set()

    def background(self, work: Coroutine[Any, Any, None]) -> Callable[[], object]:
        self._tasks.add(task := self.asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task.cancel

    def owner(self) -> object:
        return self.asyncio.get_running_loop()

    async def connect(self, url: Url) -> Connection:
        if url.tls or url.proxy:
            from orchestrator.client.layered import AsyncLayered

            return AsyncLayered(url, self.next_piece)
        try:
            async with self.asyncio.timeout(CONNECT_SECONDS):
                loop = self.asyncio.get_running_loop()
                transport, _ = await loop.create_connection(self.asyncio.Protocol, url.host, url.port)
            # The loop has resolved the name and tried each address. Its transport is of no further use.
            try:
                connected = socket.socket(fileno=os.dup(transport.get_extra_info("socket").fileno()))
            finally:
                transport.abort()
        except OSError as error:
            raise NotSent(str(error) or "timed out") from error
        connected.setblocking(False)
        return PlainConnection(url, AsyncChannel(connected, self))

    async def next_piece(self, pieces: Iterator[bytes]) -> bytes | None:
        return await self.offload(next, pieces, None)

    async def sleep(self, seconds: float) -> None:
        await self.asyncio.sleep(seconds)

    async def offload(self, function: Callable[..., T], *args: Any) -> T:
        result: T = await self.asyncio.to_thread(function, *args)
        return result

    async def shield(self, cleanup: Coroutine[Any, Any, None]) -> None:
        task = self.asyncio.create_task(cleanup)
        cancelled = None
        while not task.done():
            try:
                await self.asyncio.wait([task])
            except self.asyncio.CancelledError as error:
                cancelled = error
        task.result()
        if cancelled:
            raise cancelled
