"""Gives an executor a listener that we bound, so that the sandbox needs no writable folder of the host's."""

import asyncio
import shutil
import socket
from contextlib import suppress
from pathlib import Path

from orchestrator.backends import sockets
from orchestrator.backends.docker.manifest import BOOT_HOSTS, BOOT_SOCKET

_HOSTS = b"127.0.0.1 localhost sandbox\n::1 localhost ip6-localhost ip6-loopback\n"


class SocketFolder:
    """A sandbox's folder on our side. Only `boot` is mounted in the sandbox, read-only."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.boot = path / "boot"
        self.listener = path / "executor"

    def make(self) -> None:
        self.boot.mkdir(parents=True, exist_ok=True)
        self.boot.chmod(0o755)
        hosts = self.boot / BOOT_HOSTS
        if not (hosts.exists() and hosts.stat().st_size):
            hosts.write_bytes(_HOSTS)
        hosts.chmod(0o644)

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        with suppress(OSError):
            self.path.parent.rmdir()

    async def is_served(self, timeout: float) -> bool:
        try:
            (await sockets.dial(self.listener, timeout)).close()
        except (FileNotFoundError, ConnectionRefusedError):
            return False
        return True

    async def hand_over(self) -> None:
        """Wait for the executor to ask. Nothing else can: no command runs before it has its listener."""
        boot_socket = self.boot / BOOT_SOCKET
        with sockets.listen(self.listener) as listener, sockets.listen(boot_socket) as boot:
            try:
                boot_socket.chmod(0o666)
                executor, _ = await asyncio.get_running_loop().sock_accept(boot)
                with executor:
                    socket.send_fds(executor, [b"\0"], [listener.fileno()])
            finally:
                boot_socket.unlink(missing_ok=True)
