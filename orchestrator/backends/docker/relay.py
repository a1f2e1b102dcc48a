"""Streams to an executor by way of `docker exec`, for when its socket is not in our file system."""

import asyncio
import os
import socket
import struct
from contextlib import AsyncExitStack, suppress

import httpcore

from orchestrator.backends import bundle
from orchestrator.backends.docker.engine import Engine, Json, unless
from orchestrator.backends.docker.manifest import ABSTRACT_SOCKET

_FRAME = struct.Struct("!BxxxI")
_STDOUT = 1
_CHUNK = 1 << 18
_BROKEN = (OSError, httpcore.NetworkError)


class Relays:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._tasks: set[asyncio.Task[None]] = set()

    async def dial(self, inspected: Json) -> socket.socket:
        # As another user than the commands, which therefore can neither kill nor read it.
        user = "65532:65532" if inspected["Config"]["User"].startswith("65533:") else "65533:65533"
        command = {
            "Cmd": [*bundle.LAUNCH, "relay", ABSTRACT_SOCKET],
            "User": user,
            "WorkingDir": "/",
            "AttachStdin": True,
            "AttachStdout": True,
        }
        async with AsyncExitStack() as stack:
            with unless(404, 409):
                made = await self._engine.call("POST", f"/containers/{inspected['Id']}/exec", json=command)
                upgrade = {"Connection": "Upgrade", "Upgrade": "tcp"}
                response = await stack.enter_async_context(
                    self._engine.stream(
                        "POST", f"/exec/{made['Id']}/start", json={}, headers=upgrade, patient=True
                    )
                )
                theirs, ours = socket.socketpair()
                stack.enter_context(ours)
                theirs.setblocking(False)
                ours.setblocking(False)
                task = asyncio.create_task(
                    _carry(response.extensions["network_stream"], ours, stack.pop_all())
                )
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
                return theirs
        raise ConnectionRefusedError("the sandbox is not running")

    async def answers(self, inspected: Json) -> bool:
        """A relay opens whether or not the executor listens yet, so ask for something: a 401 will do."""
        loop = asyncio.get_running_loop()
        with suppress(OSError), await self.dial(inspected) as stream:
            await loop.sock_sendall(stream, b"GET /usage HTTP/1.1\r\nHost: executor\r\n\r\n")
            return await loop.sock_recv(stream, 4) == b"HTTP"
        return False

    async def close(self) -> None:
        await asyncio.sleep(0)  # A task that is cancelled before its first step would close nothing.
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


async def _carry(remote: httpcore.AsyncNetworkStream, local: socket.socket, held: AsyncExitStack) -> None:
    async with held, asyncio.TaskGroup() as group:
        sending = group.create_task(_send(local, remote))
        with suppress(*_BROKEN):
            await _receive(remote, local)
        sending.cancel()


async def _send(local: socket.socket, remote: httpcore.AsyncNetworkStream) -> None:
    with suppress(*_BROKEN):
        while data := await asyncio.get_running_loop().sock_recv(local, _CHUNK):
            await remote.write(data)
    with suppress(OSError), socket.socket(fileno=os.dup(remote.get_extra_info("socket").fileno())) as raw:
        raw.shutdown(socket.SHUT_WR)


async def _receive(remote: httpcore.AsyncNetworkStream, local: socket.socket) -> None:
    header, kind, left = b"", 0, 0
    while data := memoryview(await remote.read(_CHUNK)):
        while data:
            if left:
                part, data = data[:left], data[left:]
                left -= len(part)
                if kind == _STDOUT:
                    await asyncio.get_running_loop().sock_sendall(local, part)
            else:
                missing = _FRAME.size - len(header)
                header, data = header + data[:missing], data[missing:]
                if len(header) == _FRAME.size:
                    (kind, left), header = _FRAME.unpack(header), b""
