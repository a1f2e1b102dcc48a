"""Listening and dialling, on `_socket`: the `socket` module imports `enum` and `selectors`."""

from __future__ import annotations

import _socket
import os
import sys
import time
from _socket import AF_INET, AF_INET6, AF_UNIX, SOL_SOCKET, socket

from action_executor.loop import Wait

BACKLOG = 4096


def listen(spec: str) -> socket:
    scheme, _, place = spec.partition(":")
    if scheme == "boot":
        listener = socket(fileno=_receive_listener(place))
    elif scheme == "fd":
        listener = socket(fileno=int(place))
    elif scheme == "abstract":
        listener = bind(AF_UNIX, "\0" + place)
    elif scheme == "tcp":
        try:
            listener = bind(AF_INET6, ("::", int(place)))
        except OSError:  # The kernel has no IPv6.
            listener = bind(AF_INET, ("0.0.0.0", int(place)))
    else:
        sys.exit(f"Cannot listen on {spec}: give boot:PATH, fd:N, tcp:PORT or abstract:NAME.")
    listener.listen(BACKLOG)
    listener.setblocking(False)
    return listener


def bind(family: int, address: str | tuple[str, int]) -> socket:
    listener = socket(family)
    listener.setsockopt(SOL_SOCKET, _socket.SO_REUSEADDR, 1)
    if family == AF_INET6:
        listener.setsockopt(_socket.IPPROTO_IPV6, _socket.IPV6_V6ONLY, 0)
    listener.bind(address)
    listener.listen(BACKLOG)
    listener.setblocking(False)
    return listener


def _receive_listener(path: str) -> int:
    pause = 0.001
    while True:
        boot = socket(AF_UNIX)
        try:
            boot.connect(path)
            for _, _, data in boot.recvmsg(64, _socket.CMSG_SPACE(4), _socket.MSG_CMSG_CLOEXEC)[1]:
                return int.from_bytes(data[:4], sys.byteorder)
        except (FileNotFoundError, ConnectionError):
            pass
        finally:
            boot.close()
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)


def accept(listener: socket) -> socket | None:
    """A waiting client, if there is one."""
    try:
        fd, _ = listener._accept()  # type: ignore[attr-defined]
    except (BlockingIOError, ConnectionError):
        return None
    return _prepare(socket(listener.family, fileno=fd))


def _prepare(sock: socket) -> socket:
    sock.setblocking(False)
    if sock.family == AF_UNIX:
        sock.setsockopt(SOL_SOCKET, _socket.SO_SNDBUF, 1 << 20)
    else:
        sock.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
        # So that a peer which vanished without a word is found out.
        sock.setsockopt(SOL_SOCKET, _socket.SO_KEEPALIVE, 1)
        sock.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_KEEPIDLE, 60)
        sock.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_KEEPINTVL, 10)
    return sock


async def connect(address: str, port: int, timeout: float) -> socket:
    """A connection to a numeric address. Raises OSError."""
    sock = _prepare(socket(AF_INET6 if ":" in address else AF_INET))
    try:
        try:
            sock.connect((address, port))
        except BlockingIOError:
            deadline = time.monotonic() + timeout
            await Wait(write=(sock.fileno(),), deadline=deadline)
            if code := sock.getsockopt(SOL_SOCKET, _socket.SO_ERROR):
                raise OSError(code, os.strerror(code)) from None
            sock.getpeername()  # Raises while it is still connecting.
    except OSError:
        sock.close()
        raise
    return sock
