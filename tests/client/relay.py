"""A TCP relay in front of the real service, which injects the faults of a network or an ingress."""

import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit


@dataclass
class Fault:
    marker: bytes
    """It strikes the next request whose first line has this."""
    cut_after: int | None = None
    """Bytes of the reply to pass before the connection is closed."""
    answer: tuple[int, bytes] | None = None
    """A status and body, given without asking the service."""
    hold: threading.Event | None = None
    """The request reaches the service only once this is set."""
    struck: threading.Event = field(default_factory=threading.Event)
    answered: threading.Event = field(default_factory=threading.Event)


class Relay:
    def __init__(self, upstream, prefix="", tls=None):
        self._upstream, self._prefix, self._tls = urlsplit(upstream), prefix.encode(), tls
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._listener.getsockname()[1]}{prefix}"
        self.requests, self.connections, self._faults = [], 0, []
        threading.Thread(target=self._accept, daemon=True).start()

    def inject(self, marker, **kind):
        self._faults.append(fault := Fault(marker.encode(), **kind))
        return fault

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._listener, suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(target=self._requests, args=(client,), daemon=True).start()

    def _requests(self, client):
        current = []
        with suppress(OSError):
            client = self._tls.wrap_socket(client, server_side=True) if self._tls else client
            with client, socket.create_connection((self._upstream.hostname, self._upstream.port)) as server:
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                replies = threading.Thread(target=self._replies, args=(server, client, current), daemon=True)
                replies.start()
                while data := client.recv(1 << 20):
                    if (line := data.partition(b"\r\n")[0]).endswith(b" HTTP/1.1"):
                        self.requests.append(line.decode())
                        data = data.replace(b" " + self._prefix + b"/", b" /", 1)
                        if fault := next((f for f in self._faults if f.marker in line), None):
                            self._faults.remove(fault)
                            current[:] = [fault]
                            fault.struck.set()
                            if fault.hold:
                                fault.hold.wait()
                            if fault.answer:
                                status, body = fault.answer
                                client.sendall(
                                    b"HTTP/1.1 %d X\r\nConnection: close\r\n\r\n%s" % (status, body)
                                )
                                client.shutdown(socket.SHUT_WR)
                                while client.recv(1 << 20):
                                    pass
                                break
                    server.sendall(data)
                if current and current[0].hold:
                    current[0].answered.wait(60)
                server.shutdown(socket.SHUT_RDWR)

    def _replies(self, server, client, current):
        with suppress(OSError):
            while data := server.recv(1 << 20):
                if current and (fault := current[0]):
                    fault.answered.set()
                    if fault.cut_after is not None:
                        if len(data) >= fault.cut_after:
                            client.sendall(data[: fault.cut_after])
                            break
                        fault.cut_after -= len(data)
                client.sendall(data)
        with suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)
