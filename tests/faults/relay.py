"""Stands between an HTTP client and its server, and delays, fails or loses what its policy says."""

import re
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

# No client here pipelines, so a request begins a read.
_REQUEST = re.compile(rb"([A-Z]+) (?:/v1\.\d+)?(/\S*) HTTP/1\.1\r\n")
_REFUSAL = b'{"message": "injected fault"}'


@dataclass
class Fault:
    before: Callable[[], object] = lambda: None
    """The request is held while this runs. It then goes on, even if its sender has died."""
    after: Callable[[], object] = lambda: None
    """The reply is held while this runs."""
    status: int | None = None
    """Answered without asking the server."""
    lose_request: bool = False
    lose_reply: bool = False


@dataclass
class _Call:
    fault: Fault
    answered: threading.Event = field(default_factory=threading.Event)


class Relay:
    """An address is a Unix socket's path, or (host, port). `policy("METHOD /path")` gives a Fault or None."""

    def __init__(self, address, upstream, policy=lambda request: None):
        self.address, self.upstream, self.policy = address, upstream, policy
        self._open = set()
        self.up()

    def up(self):
        self._listener = socket.create_server(self.address, family=_family(self.address), backlog=512)
        self.address = self._listener.getsockname()
        _spawn(self._accept, self._listener)

    def down(self):
        """As when the server stops: connections end, and new ones are refused."""
        for end in (self._listener, *self._open.copy()):
            _shut(end)
        self._listener.close()
        if isinstance(self.address, str):
            Path(self.address).unlink(missing_ok=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.down()

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                client, _ = listener.accept()
                self._open.add(client)
                _spawn(self._converse, client)

    def _converse(self, client):
        with client, socket.socket(_family(self.upstream)) as server, suppress(OSError):
            server.connect(self.upstream)
            for end in (client, server):
                if end.family == socket.AF_INET:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            calls = []
            replies = _spawn(self._replies, server, client, calls)
            with suppress(OSError):
                self._requests(client, server, calls)
            _shut(client)
            if calls:
                calls[0].answered.wait(30)
            _shut(server)
            replies.join()
        self._open.discard(client)

    def _requests(self, client, server, calls):
        while data := client.recv(1 << 18):
            if line := _REQUEST.match(data):
                calls.clear()
                if fault := self.policy(f"{line[1].decode()} {line[2].decode()}"):
                    fault.before()
                    if fault.status:
                        head = b"HTTP/1.1 %d Fault\r\nConnection: close\r\nContent-Length: %d\r\n\r\n"
                        client.sendall(head % (fault.status, len(_REFUSAL)) + _REFUSAL)
                        while client.recv(1 << 18):
                            pass
                    if fault.status or fault.lose_request:
                        return
                    calls.append(_Call(fault))
            server.sendall(data)

    def _replies(self, server, client, calls):
        with suppress(OSError):
            while data := server.recv(1 << 18):
                call = next(iter(calls), None)
                if call and not call.answered.is_set():
                    call.answered.set()
                    call.fault.after()
                    if call.fault.lose_reply:
                        break
                client.sendall(data)
        for call in calls:
            call.answered.set()
        _shut(client)


def _family(address):
    return socket.AF_UNIX if isinstance(address, str) else socket.AF_INET


def _shut(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)


def _spawn(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
