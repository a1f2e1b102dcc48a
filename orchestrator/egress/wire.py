"""Byte streams on non-blocking sockets. Unlike asyncio's transports they close at once, and can splice."""

import asyncio
import fcntl
import os
import socket
import ssl
import sys
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

CHUNK = 256 << 10
_PIPE_BYTES = 1 << 20

T = TypeVar("T")


class Wire:
    """One reader and one writer may use it at a time. Cancelling `receive` loses nothing."""

    def __init__(self, sock: socket.socket) -> None:
        self.sock = sock
        self.unread = b""

    async def receive(self) -> bytes:
        """Empty at the end of the stream."""
        if self.unread:
            data, self.unread = self.unread, b""
            return data
        return await self._receive()

    async def _receive(self) -> bytes:
        # A peer that always has data must not keep the loop to itself.
        await asyncio.sleep(0)
        return await self.when_ready(lambda: self.sock.recv(CHUNK))

    async def send(self, data: bytes) -> None:
        rest = memoryview(data)

        def attempt() -> int:
            return self.sock.send(rest)

        while rest:
            rest = rest[await self.when_ready(attempt, writing=True) :]

    async def finish(self) -> None:
        """Half-closes: the peer reads the end of the stream, and can still send."""
        with suppress(OSError):
            self.sock.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self.sock.close()

    def is_quiet(self) -> bool:
        """Whether the peer has neither sent anything nor closed."""
        try:
            self.peek()
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def peek(self) -> bytes:
        return self.unread or self.sock.recv(16, socket.MSG_PEEK)

    async def when_ready(self, attempt: Callable[[], T], *, writing: bool = False) -> T:
        while True:
            with suppress(BlockingIOError):
                return attempt()
            await ready(self, writing=writing)


async def ready(*wires: Wire, writing: bool = False) -> None:
    """Waits until one of the sockets can be read, or written."""
    loop = asyncio.get_running_loop()
    add, remove = (loop.add_writer, loop.remove_writer) if writing else (loop.add_reader, loop.remove_reader)
    event = asyncio.Event()
    descriptors = [wire.sock.fileno() for wire in wires]
    try:
        for descriptor in descriptors:
            add(descriptor, event.set)
        await event.wait()
    finally:
        for descriptor in descriptors:
            remove(descriptor)


class TlsWire(Wire):
    """TLS over another wire: as a client of `hostname`, or without one as the server."""

    def __init__(self, inner: Wire, context: ssl.SSLContext, hostname: str | None = None) -> None:
        super().__init__(inner.sock)
        self._inner = inner
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, hostname is None, hostname)

    async def handshake(self) -> "TlsWire":
        while True:
            try:
                self._tls.do_handshake()
            except ssl.SSLWantReadError:
                await self._flush()
                if not (data := await self._inner.receive()):
                    raise ConnectionResetError("closed during the TLS handshake") from None
                self._incoming.write(data)
            else:
                await self._flush()
                return self

    async def _flush(self) -> None:
        await self._inner.send(self._outgoing.read())

    async def _receive(self) -> bytes:
        records = []
        while True:
            try:
                while record := self._tls.read(16384):
                    records.append(record)
            except ssl.SSLWantReadError:
                # Many peers close without saying so in TLS; HTTP's own framing shows a truncation.
                if not records and (data := await self._inner.receive()):
                    self._incoming.write(data)
                    continue
            except ssl.SSLZeroReturnError:
                pass
            return b"".join(records)

    async def send(self, data: bytes) -> None:
        if data:
            self._tls.write(data)
            await self._flush()

    async def finish(self) -> None:
        # `unwrap` also reads, and fails on data that the reader has yet to take.
        waiting = self._incoming.read()
        with suppress(OSError):
            self._tls.unwrap()
        self._incoming.write(waiting)
        with suppress(OSError):
            await self._flush()
        await self._inner.finish()


async def pump(source: Wire, sink: Wire) -> None:
    """Copies one direction until it ends or fails. The other may still have something to deliver."""
    with suppress(OSError):
        while data := await source.receive():
            await sink.send(data)
            # Only bulk traffic is worth a pipe's two descriptors.
            if len(data) >= 32 << 10 and can_splice(source, sink):
                await splice(source, sink)
    await sink.finish()


def can_splice(source: Wire, sink: Wire) -> bool:
    return sys.platform == "linux" and type(source) is type(sink) is Wire and not source.unread


async def splice(source: Wire, sink: Wire, left: int = sys.maxsize) -> int:
    """Copies up to `left` bytes inside the kernel. Returns how many were missing at the stream's end."""
    if sys.platform == "linux":
        outlet, inlet = os.pipe()
        waiting = 0

        def fill() -> int:
            return os.splice(source.sock.fileno(), inlet, min(left, _PIPE_BYTES), flags=os.SPLICE_F_NONBLOCK)

        def drain() -> int:
            return os.splice(outlet, sink.sock.fileno(), waiting, flags=os.SPLICE_F_NONBLOCK)

        try:
            # Refused once the user's pipes hold too much; the default size works too.
            with suppress(PermissionError):
                fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            while left and (waiting := await source.when_ready(fill)):
                left -= waiting
                while waiting:
                    moved = await sink.when_ready(drain, writing=True)
                    waiting -= moved
                await asyncio.sleep(0)
        finally:
            os.close(outlet)
            os.close(inlet)
    return left


async def together(main: Coroutine[Any, Any, None], side: Coroutine[Any, Any, None], *, wait: bool) -> None:
    """Runs both until one fails or `main` ends, or with `wait` until both end. Neither outlives the call."""
    # Not a TaskGroup: before Python 3.13, one whose task fails can swallow a cancellation from outside.
    tasks = [asyncio.create_task(main), asyncio.create_task(side)]
    try:
        pending = set(tasks)
        while pending and (wait or not tasks[0].done()):
            done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
