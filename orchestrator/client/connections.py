"""A connection to the server. A plain one is a socket and httptools, at a tenth of httpcore's cost a call."""

import socket
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Protocol

import httptools

from orchestrator.client.endpoints import Url

CHUNK = 1 << 20
CONNECT_SECONDS = 10
# Shorter than the server's, or a request could meet a connection that is just being closed.
KEEP_ALIVE_SECONDS = 50
# A reply may take hours, so only probes can tell that its server's host is gone.
SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
] + [
    (socket.IPPROTO_TCP, getattr(socket, name), value)
    for name, value in {"TCP_KEEPIDLE": 20, "TCP_KEEPALIVE": 20, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4}.items()
    if hasattr(socket, name)
]
# Below the size at which malloc maps fresh pages for each buffer.
_SMALL = 64 << 10


class Broken(Exception):
    """The connection failed. An OSError is never this, but comes from a local file."""


class NotSent(Broken):
    """It failed before the request began."""


@dataclass
class WholeFile:
    """The first `size` bytes of a regular file, which the kernel can send by itself."""

    file: IO[bytes]
    size: int

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[bytes]:
        self.file.seek(0)
        while piece := self.file.read(min(CHUNK, self.size - self.file.tell())):
            yield piece
        self.check(self.file.tell())

    def check(self, sent: int) -> None:
        if sent < self.size:
            raise OSError(f"{self.file.name} shrank during its upload. Upload it once it is written.")


Body = bytes | WholeFile | Iterator[bytes]
Headers = Sequence[tuple[bytes, bytes]]


class Connection(Protocol):
    """Carries one request at a time, and raises Broken."""

    async def send(
        self, method: str, target: str, headers: Headers, body: Body, timeout: float | None
    ) -> int:
        """The reply's status. `headers` frame the body, and `timeout` is for each wait for the reply."""

    async def read(self) -> bytes | None:
        """The next piece of the reply. None at its end, which readies the connection for another request."""

    def is_reusable(self) -> bool: ...

    async def close(self) -> None: ...


class Channel(Protocol):
    """A connected socket, blocking or not. It raises Broken."""

    socket: socket.socket

    async def send(self, data: bytes) -> None: ...

    async def send_file(self, body: WholeFile) -> None: ...

    async def receive(self, size: int, timeout: float | None) -> bytes: ...

    async def next_piece(self, pieces: Iterator[bytes]) -> bytes | None:
        """`next`, which may block."""


class _Reply:
    """The parser's callbacks, and what they have seen."""

    def __init__(self) -> None:
        self.status = 0
        self.pieces: deque[bytes] = deque()
        self.length: int | None = None
        self.chunked = self.complete = self.keep_alive = False
        self.parser = httptools.HttpResponseParser(self)

    def on_message_begin(self) -> None:
        if self.complete:
            raise Broken("a second reply")

    def on_header(self, name: bytes, value: bytes) -> None:
        if (name := name.lower()) == b"content-length":
            self.length = int(value)
        self.chunked |= name == b"transfer-encoding"

    def on_headers_complete(self) -> None:
        if (status := self.parser.get_status_code()) >= 200:
            self.status, self.keep_alive = status, self.parser.should_keep_alive()

    def on_body(self, piece: bytes) -> None:
        self.pieces.append(piece)
        if self.length:
            self.length -= len(piece)

    def on_message_complete(self) -> None:
        self.complete = bool(self.status)


class PlainConnection:
    def __init__(self, url: Url, channel: Channel) -> None:
        self._prefix, self._channel = url.prefix, channel
        for option in SOCKET_OPTIONS:
            channel.socket.setsockopt(*option)
        self._reusable_until = 0.0

    async def send(
        self, method: str, target: str, headers: Headers, body: Body, timeout: float | None
    ) -> int:
        reply = self._reply = _Reply()
        self._timeout, self._reusable_until = timeout, 0.0
        lines = b"".join([b"%b: %b\r\n" % header for header in headers])
        try:
            await self._write(
                f"{method} {self._prefix}{target} HTTP/1.1\r\n".encode() + lines + b"\r\n", body
            )
            self._sent_whole = True
        except Broken:  # The server may have refused it early, and said why.
            self._sent_whole = False
        while not reply.status:
            await self._receive()
        return reply.status

    async def _write(self, head: bytes, body: Body) -> None:
        channel = self._channel
        if isinstance(body, bytes):
            return await channel.send(head + body)
        await channel.send(head)
        if isinstance(body, WholeFile):
            return await channel.send_file(body)
        while (piece := await channel.next_piece(body)) is not None:
            if piece:
                await channel.send(b"%x\r\n%b\r\n" % (len(piece), piece))
        await channel.send(b"0\r\n\r\n")

    async def _receive(self) -> None:
        reply = self._reply
        # The rest of a body of known length needs no parsing, which would copy it.
        rest = reply.length if reply.status else None
        if not (data := await self._channel.receive(min(rest, CHUNK) if rest else _SMALL, self._timeout)):
            if not reply.status or rest or reply.chunked:
                raise Broken("the server closed it before its reply was whole")
            reply.complete = True
        elif rest:
            reply.on_body(data)
            reply.complete = not reply.length
        else:
            try:
                reply.parser.feed_data(data)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade):
                raise Broken("the reply is not HTTP") from None

    async def read(self) -> bytes | None:
        reply = self._reply
        while not reply.pieces:
            if reply.complete:
                vars(reply).pop("parser", None)  # They refer to each other.
                if reply.keep_alive and self._sent_whole:
                    self._reusable_until = time.monotonic() + KEEP_ALIVE_SECONDS
                return None
            await self._receive()
        return reply.pieces.popleft()

    def is_reusable(self) -> bool:
        """Anything to read on an idle connection means that the server has closed it."""
        try:
            self._channel.socket.setblocking(False)
            self._channel.socket.recv(1)
        except BlockingIOError:
            return time.monotonic() < self._reusable_until
        except OSError:
            pass
        return False

    async def close(self) -> None:
        self._channel.socket.close()
