"""One HTTP connection to an executor, on a socket that a backend dialled."""

import asyncio
import socket
from collections import deque
from typing import cast

import httptools

from orchestrator.events.signal import Signal

_MAX_HEAD = 16 << 10
_MAX_BUFFERED = 1 << 20


class Lost(Exception):
    """No reply came. The request may have arrived."""


class NotSent(Lost):
    """The request certainly did not arrive."""


class BadReply(Lost):
    """The reply breaks the protocol."""


class Connection(asyncio.Protocol):
    """Carries one request at a time, with back-pressure both ways."""

    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._changed = Signal()
        self._chunks: deque[bytes] = deque()
        self._buffered = self._head_bytes = 0
        self._writable = self._reading = True
        self.complete = True
        self.closed = False
        self.status = 0
        self.length: int | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        # Unlike TCP's, a Unix socket's buffer does not grow by itself, and an upload would go in small steps.
        if (sock := transport.get_extra_info("socket")).family == socket.AF_UNIX:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _MAX_BUFFERED)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed = True
        self._changed.notify()

    def eof_received(self) -> None:
        self.connection_lost(None)

    def pause_writing(self) -> None:
        self._writable = False

    def resume_writing(self) -> None:
        self._writable = True
        self._changed.notify()

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.close()
        if not self.status:
            self._head_bytes += len(data)
            if self._head_bytes > _MAX_HEAD:
                self.close()
        elif self._buffered > _MAX_BUFFERED and self._reading and not self.closed:
            self._reading = False
            self._transport.pause_reading()
        self._changed.notify()

    def on_message_begin(self) -> None:
        if self.complete:
            raise BadReply("a reply to no request")

    def on_header(self, name: bytes, value: bytes) -> None:
        if self.status:
            raise BadReply("a trailer")
        if name.lower() == b"content-length":
            self.length = int(value)

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()

    def on_body(self, body: bytes) -> None:
        self._chunks.append(body)
        self._buffered += len(body)

    def on_message_complete(self) -> None:
        self.complete = True
        if not self._parser.should_keep_alive():
            self.close()

    def close(self) -> None:
        self._transport.abort()
        self.connection_lost(None)

    def begin(self, head: bytes, body: bytes) -> None:
        self.complete, self.status, self.length, self._head_bytes = False, 0, None, 0
        if self.closed or self._transport.is_closing():
            raise NotSent("the connection was closed")
        self._transport.writelines((head, body))

    async def send(self, *pieces: bytes) -> bool:
        """False once the executor wants no more of the request's body."""
        while not (self._writable or self.closed or self.status):
            await self._changed.wait()
        if self.closed or self.status or self._transport.is_closing():
            return False
        self._transport.writelines(pieces)
        return True

    async def await_status(self) -> None:
        while not self.status:
            await self._wait()

    async def read(self) -> bytes:
        """The next piece of the reply's body, or nothing at its end."""
        while not self._chunks:
            if self.complete:
                return b""
            await self._wait()
        chunk = self._chunks.popleft()
        self._buffered -= len(chunk)
        if not (self._reading or self._chunks or self.closed):
            self._reading = True
            self._transport.resume_reading()
        return chunk

    async def _wait(self) -> None:
        if self.closed:
            raise Lost("the connection to the executor ended")
        await self._changed.wait()

    @property
    def reusable(self) -> bool:
        return self.complete and not (self.closed or self._chunks)
