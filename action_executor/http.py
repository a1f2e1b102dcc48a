"""One HTTP/1.1 connection: requests in, replies out."""

from __future__ import annotations

import os
import sys

from action_executor.loop import Wait
from action_executor.wire import Refusal, bad_request, dumps, loads

# The parser imports `typing` for one name that it never uses, which would cost a third of the start time.
_stand_in = type(sys)("typing")
vars(_stand_in)["Optional"] = None
sys.modules.setdefault("typing", _stand_in)
from httptools.parser.errors import HttpParserError, HttpParserUpgrade  # noqa: E402
from httptools.parser.parser import HttpRequestParser  # noqa: E402

if sys.modules["typing"] is _stand_in:
    del sys.modules["typing"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _socket import socket
    from typing import Any

MAX_HEAD = 64 << 10
MAX_JSON = 256 << 20
# Below the size at which malloc maps fresh pages for each buffer.
READ_BYTES = 120 << 10
_BULK_BYTES = 480 << 10


class Disconnected(Exception):
    """The connection can carry nothing more."""


def unquote(text: bytes) -> str:
    first, *escaped = text.split(b"%")
    try:
        plain = first + b"".join(bytes.fromhex(part[:2].decode()) + part[2:] for part in escaped)
    except ValueError:
        raise bad_request("The URL has a malformed % escape.") from None
    return os.fsdecode(plain)


class Request:
    def __init__(self) -> None:
        self.method = self.url = b""
        # The path's second segment: an action's id, or a port.
        self.name = ""
        self.headers: dict[bytes, bytes] = {}
        self.chunks: list[bytes] = []
        self.complete = False
        # Of a body with a Content-Length, the bytes that are still to arrive.
        self.awaited = 0

    def query(self, name: str) -> str | None:
        for pair in self.url.partition(b"?")[2].split(b"&"):
            key, _, value = pair.partition(b"=")
            if key == name.encode():
                return unquote(value.replace(b"+", b" "))
        return None


class _Inbox:
    """The parser's callbacks. They collect requests in `arrived` as soon as their heads are whole."""

    def __init__(self) -> None:
        self.arrived: list[Request] = []
        self.request = Request()
        self.parser = HttpRequestParser(self)

    def take_unparsed(self, chunk: bytes) -> None:
        """The rest of a body of known length goes past the parser, which would copy it."""
        self.on_body(chunk)
        if not self.request.awaited:
            self.on_message_complete()
            self.parser = HttpRequestParser(self)

    def on_message_begin(self) -> None:
        self.request = Request()

    def on_url(self, part: bytes) -> None:
        self.request.url += part

    def on_header(self, name: bytes, value: bytes) -> None:
        self.request.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self.request.method = self.parser.get_method()
        self.request.awaited = int(self.request.headers.get(b"content-length", 0))
        self.arrived.append(self.request)

    def on_body(self, chunk: bytes) -> None:
        self.request.chunks.append(chunk)
        self.request.awaited = max(self.request.awaited - len(chunk), 0)

    def on_message_complete(self) -> None:
        self.request.complete = True


class Connection:
    request: Request

    def __init__(self, sock: socket) -> None:
        self.socket = sock
        self.fd = sock.fileno()
        self.replied = False
        # What followed a request to upgrade.
        self.early = b""
        self._inbox = _Inbox()

    def close(self) -> None:
        self.socket.close()
        vars(self._inbox).clear()  # It and its parser refer to each other.

    async def next_request(self) -> None:
        size = 0
        while not self._inbox.arrived:
            if size > MAX_HEAD:
                raise Disconnected
            size += await self._receive()
        self.request = self._inbox.arrived.pop(0)
        self.replied = False

    async def _receive(self) -> int:
        await Wait(read=(self.fd,))
        inbox = self._inbox
        awaited = inbox.request.awaited
        try:
            data = self.socket.recv(min(awaited, _BULK_BYTES) or READ_BYTES)
            if not data:
                raise Disconnected
            if awaited:
                inbox.take_unparsed(data)
            else:
                inbox.parser.feed_data(data)
        except BlockingIOError:
            return 0
        except HttpParserUpgrade as upgrade:
            self.early = data[upgrade.args[0] :]
        except (OSError, HttpParserError):
            raise Disconnected from None
        return len(data)

    async def read(self) -> bytes:
        """The next piece of the body; empty at its end."""
        request = self.request
        while not request.chunks and not request.complete:
            await self._receive()
        data = b"".join(request.chunks)
        request.chunks.clear()
        return data

    async def read_json(self, *required: str) -> Any:
        pieces, size = [], 0
        while piece := await self.read():
            pieces.append(piece)
            size += len(piece)
            if size > MAX_JSON:
                raise Refusal(413, "too_large", f"A JSON body may have {MAX_JSON} bytes.")
        return loads(b"".join(pieces), *required)

    async def send(self, *parts: bytes | memoryview) -> None:
        pending = [part for part in parts if part]
        while pending:
            try:
                sent = os.writev(self.fd, pending[:512])
            except BlockingIOError:
                sent = 0
            except OSError:
                raise Disconnected from None
            while pending and sent >= len(pending[0]):
                sent -= len(pending.pop(0))
            if pending:
                pending[0] = memoryview(pending[0])[sent:]
                await Wait(write=(self.fd,))

    def head(self, status: int, length: int | None, kind: bytes = b"octet-stream") -> bytes:
        """The start of the reply. With no length, the body is chunked."""
        self.replied = True
        framing = b"Transfer-Encoding: chunked" if length is None else b"Content-Length: %d" % length
        return b"HTTP/1.1 %d \r\nContent-Type: application/%b\r\n%b\r\n\r\n" % (status, kind, framing)

    async def send_chunk(self, *parts: bytes | memoryview, last: bool = False) -> None:
        chunk = (b"%x\r\n" % sum(map(len, parts)), *parts, b"\r\n") if parts else ()
        await self.send(*chunk, b"0\r\n\r\n" if last else b"")

    async def send_file(self, fd: int, size: int) -> None:
        offset = 0
        while offset < size:
            await Wait(write=(self.fd,))
            try:
                sent = os.sendfile(self.fd, fd, offset, min(size - offset, 4 << 20))
            except BlockingIOError:
                continue
            except OSError:
                raise Disconnected from None
            if not sent:  # The file shrank, and the promised length cannot be kept.
                raise Disconnected
            offset += sent

    async def reply(self, value: object, status: int = 200) -> None:
        body = dumps(value)
        await self.send(self.head(status, len(body), b"json"), body)

    async def reply_empty(self) -> None:
        self.replied = True
        await self.send(b"HTTP/1.1 204 No Content\r\n\r\n")

    async def switch_protocols(self) -> None:
        self.replied = True
        await self.send(b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n")
