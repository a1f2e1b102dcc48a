"""Unix sockets at paths of any length: the kernel takes 107 bytes, so they go by way of /proc/self/fd."""

import asyncio
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path


@contextmanager
def _unix_socket(path: Path) -> Iterator[tuple[socket.socket, str]]:
    """A new socket, which is closed if the block fails, and a short name for the path."""
    folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with ExitStack() as on_failure:
            sock = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            yield sock, f"/proc/self/fd/{folder}/{path.name}"
            on_failure.pop_all()
    finally:
        os.close(folder)


def listen(path: Path) -> socket.socket:
    path.unlink(missing_ok=True)
    with _unix_socket(path) as (sock, name):
        sock.bind(name)
        sock.listen(socket.SOMAXCONN)
        sock.setblocking(False)
        return sock


async def dial(path: Path, timeout: float) -> socket.socket:
    with _unix_socket(path) as (sock, name):
        sock.setblocking(False)
        async with asyncio.timeout(timeout):
            while True:
                try:
                    sock.connect(name)
                    return sock
                except BlockingIOError:  # The backlog is full, and the kernel will not say when it has room.
                    await asyncio.sleep(0.01)
