"""Streams to a pod's executor."""

import asyncio
import socket
from contextlib import suppress

import aiohttp

from action_executor.pod import FRAMED_PORT, PORT
from orchestrator.backends.kubernetes.api import Api
from orchestrator.errors import EngineUnavailable

_CONNECT_SECONDS = 5
_DATA = b"\0"
_PIECE = 256 << 10


async def connect(address: str, port: int) -> socket.socket:
    sock = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    try:
        sock.setblocking(False)
        await asyncio.wait_for(
            asyncio.get_running_loop().sock_connect(sock, (address, port)), _CONNECT_SECONDS
        )
    except BaseException:
        sock.close()
        raise
    return sock


class Dialer:
    """From outside the cluster a pod's address may be another machine's, so there we use port-forward."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._carriers: set[asyncio.Task[None]] = set()

    async def dial(self, pod: str, address: str) -> socket.socket:
        if self._api.in_cluster:
            sock = await connect(address, PORT)
            # A node that dies closes no connection.
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option, value in (
                (socket.TCP_KEEPIDLE, 15),
                (socket.TCP_KEEPINTVL, 5),
                (socket.TCP_KEEPCNT, 3),
            ):
                sock.setsockopt(socket.IPPROTO_TCP, option, value)
            return sock
        try:
            tunnel = await self._api.forward(pod, FRAMED_PORT)
        except EngineUnavailable as error:
            raise ConnectionError(f"no port-forward to {pod}: {error}") from None
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        theirs.setblocking(False)
        self._carriers.add(task := asyncio.create_task(_carry(tunnel, ours)))
        task.add_done_callback(self._carriers.discard)
        return theirs

    async def greet(self, pod: str, address: str) -> None:
        """Raises OSError unless an executor answers. A port-forward opens even if nothing listens."""
        loop = asyncio.get_running_loop()
        with await self.dial(pod, address) as sock:
            await loop.sock_sendall(sock, b"GET / HTTP/1.1\r\nHost: executor\r\n\r\n")
            if not await asyncio.wait_for(loop.sock_recv(sock, 4096), _CONNECT_SECONDS):
                raise ConnectionRefusedError("nothing listens yet")

    async def close(self) -> None:
        for task in self._carriers:
            task.cancel()
        await asyncio.gather(*self._carriers, return_exceptions=True)


async def _carry(tunnel: aiohttp.ClientWebSocketResponse, sock: socket.socket) -> None:
    """A message begins with its channel: data or errors. The first of each only names the port.

    A port-forward cannot be half closed. So each piece follows its length, and a length of 0 ends them.
    """
    loop = asyncio.get_running_loop()

    async def outward() -> None:
        while True:
            data = await loop.sock_recv(sock, _PIECE)
            await tunnel.send_bytes(_DATA + len(data).to_bytes(4) + data)
            if not data:
                return

    async def inward() -> None:
        opened, header, left = set(), b"", 0
        async for message in tunnel:
            if message.type is not aiohttp.WSMsgType.BINARY:
                break
            channel, rest = message.data[:1], memoryview(message.data)[1:]
            while rest and channel == _DATA and channel in opened:
                data, rest = rest[: (size := left or 4 - len(header))], rest[size:]
                if left:
                    left -= len(data)
                    await loop.sock_sendall(sock, data)
                elif len(header := header + data) == 4:
                    header, left = b"", int.from_bytes(header)
                    if not left:
                        return sock.shutdown(socket.SHUT_WR)
            opened.add(channel)
        raise ConnectionResetError

    pumps = [asyncio.create_task(outward()), asyncio.create_task(inward())]
    try:
        await asyncio.wait(pumps, return_when=asyncio.FIRST_EXCEPTION)
    finally:
        for pump in pumps:
            pump.cancel()
        await asyncio.gather(*pumps, return_exceptions=True)
        sock.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(tunnel.close(), 1)
