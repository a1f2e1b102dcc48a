"""The calls of action_executor/protocol.py, towards one boot of one executor."""

import asyncio
import socket
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Literal, TypeVar
from urllib.parse import urlencode

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from orchestrator.errors import EngineUnavailable
from orchestrator.executor_client import replies
from orchestrator.executor_client.connection import BadReply, Connection, Lost, NotSent

if TYPE_CHECKING:
    from action_executor import protocol

M = TypeVar("M", bound=BaseModel)
Route = Literal["files", "archive"]
_IDLE_CONNECTIONS = 2


class Refused(Exception):
    def __init__(self, status: int, refusal: replies.Refusal) -> None:
        super().__init__(refusal.message)
        self.status, self.code = status, refusal.code


class Executor:
    """Every call may raise Lost or Refused. None has a timeout, and any may be cancelled."""

    def __init__(self, dial: Callable[[], Awaitable[socket.socket]], token: str, fence: int) -> None:
        self._dial = dial
        self._credentials = f"Host: executor\r\nAuthorization: Bearer {token}\r\nX-Fence: {fence}\r\n"
        self._idle: list[Connection] = []
        self._busy: set[Connection] = set()
        self._closed = False
        self.boot_id = ""

    def close(self) -> None:
        self._closed = True
        for connection in (*self._idle, *self._busy):
            connection.close()

    async def _socket(self) -> socket.socket:
        if self._closed:
            raise NotSent("the sandbox is no longer attached")
        try:
            return await self._dial()
        except (OSError, EngineUnavailable) as error:
            raise NotSent(f"the executor cannot be reached: {error}") from error

    def _head(self, method: str, target: str, framing: str) -> bytes:
        headers = f"{self._credentials}X-Boot: {self.boot_id}\r\n{framing}"
        return f"{method} {target} HTTP/1.1\r\n{headers}\r\n\r\n".encode()

    @asynccontextmanager
    async def _call(
        self, method: str, target: str, body: bytes | AsyncIterable[bytes] = b"", length: int | None = None
    ) -> AsyncIterator[Connection]:
        self._idle = [connection for connection in self._idle if not connection.closed]
        if self._idle:
            connection = self._idle.pop()
        else:
            loop = asyncio.get_running_loop()
            _, connection = await loop.create_connection(Connection, sock=await self._socket())
        self._busy.add(connection)
        sent_whole = False
        try:
            if self._closed:
                connection.close()
            if isinstance(body, bytes):
                connection.begin(self._head(method, target, f"Content-Length: {len(body)}"), body)
                sent_whole = True
            else:
                framing = "Transfer-Encoding: chunked" if length is None else f"Content-Length: {length}"
                connection.begin(self._head(method, target, framing), b"")
                sent_whole = await _stream(connection, body, chunked=length is None)
            await connection.await_status()
            if connection.status >= 300:
                raise Refused(connection.status, await _parse(connection, replies.Refusal))
            yield connection
        finally:
            self._busy.discard(connection)
            if sent_whole and connection.reusable and len(self._idle) < _IDLE_CONNECTIONS:
                self._idle.append(connection)
            else:
                connection.close()

    async def activate(self, activation: "protocol.Activation") -> replies.Hello:
        async with self._call("POST", "/activate", to_json(activation)) as reply:
            hello = await _parse(reply, replies.Hello)
        self.boot_id = self.boot_id or hello.boot_id
        return hello

    async def act(
        self, run_id: str, request: "protocol.Request", on_output: replies.OnOutput | None
    ) -> replies.Outcome:
        async with self._call("POST", f"/actions/{run_id}", to_json(request)) as reply:
            return await replies.read_outcome(reply, on_output)

    async def acknowledge(self, run_id: str) -> None:
        async with self._call("DELETE", f"/actions/{run_id}"):
            pass

    async def interrupt(self, run_id: str) -> None:
        async with self._call("POST", f"/actions/{run_id}/interrupt"):
            pass

    async def usage(self) -> replies.Usage:
        async with self._call("GET", "/usage") as reply:
            return await _parse(reply, replies.Usage)

    async def upload(
        self, route: Route, query: dict[str, str], body: AsyncIterable[bytes], length: int | None
    ) -> int:
        async with self._call("PUT", f"/{route}?{urlencode(query)}", body, length) as reply:
            return (await _parse(reply, replies.Stored)).size

    @asynccontextmanager
    async def download(self, route: Route, path: str) -> AsyncIterator[Connection]:
        async with self._call("GET", f"/{route}?{urlencode({'path': path})}") as reply:
            yield reply

    async def folder(self, path: str) -> replies.Folder:
        async with self._call("GET", f"/folder?{urlencode({'path': path})}") as reply:
            return await _parse(reply, replies.Folder)

    async def tunnel(self, target: str) -> socket.socket:
        """A raw stream, which the caller owns, once the executor has answered 101."""
        loop, stream = asyncio.get_running_loop(), await self._socket()
        try:
            await loop.sock_sendall(stream, self._head("GET", target, "Connection: Upgrade\r\nUpgrade: tcp"))
            head = b""
            # Bytewise, since what follows the head belongs to the caller.
            while not head.endswith(b"\r\n\r\n") and len(head) < 1024 and (byte := await _byte(stream)):
                head += byte
            if head.startswith(b"HTTP/1.1 502 ") and target.startswith("/ports/"):
                message = f"Nothing in the sandbox answers on port {target[7:]}. Start it first."
                raise Refused(502, replies.Refusal(code="port_closed", message=message))
            if not head.startswith(b"HTTP/1.1 101 ") or not head.endswith(b"\r\n\r\n"):
                raise Lost(f"the executor opened no tunnel to {target}")
        except BaseException as error:
            stream.close()
            if isinstance(error, OSError):
                raise Lost(f"the connection to the executor ended: {error}") from error
            raise
        return stream


async def _byte(stream: socket.socket) -> bytes:
    try:
        return stream.recv(1)
    except BlockingIOError:
        return await asyncio.get_running_loop().sock_recv(stream, 1)


async def _stream(connection: Connection, body: AsyncIterable[bytes], *, chunked: bool) -> bool:
    async for chunk in body:
        pieces = (b"%x\r\n" % len(chunk), chunk, b"\r\n") if chunked else (chunk,)
        if chunk and not await connection.send(*pieces):
            return False
    return not chunked or await connection.send(b"0\r\n\r\n")


async def _parse(connection: Connection, model: type[M]) -> M:
    try:
        return model.model_validate_json(await replies.read_json(connection))
    except ValidationError:
        raise BadReply(f"the executor's reply is no {model.__name__}") from None
