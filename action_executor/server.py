"""Boots the executor, admits requests and routes them."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import gc
import os
import sys
from _socket import AF_INET

from action_executor import loop, sockets, system
from action_executor.http import Connection, Disconnected, unquote
from action_executor.protocol import PROXY_PORT, REVISION, VERSION
from action_executor.sandbox import Sandbox
from action_executor.wire import Refusal, bad_request

# hashlib would load OpenSSL.
if sys.version_info >= (3, 12):
    from _sha2 import sha256
else:
    from _sha256 import sha256  # type: ignore[import-not-found]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _socket import socket

    from action_executor.protocol import Activation, Hello


class Server:
    def __init__(self, token_sha256: str, sandbox: Sandbox) -> None:
        self._token_sha256 = token_sha256.lower()
        self._sandbox = sandbox
        self._boot_id = os.urandom(16).hex()
        self._active = False
        self._fence = 0

    async def accept(self, listener: socket) -> None:
        while True:
            await loop.Wait(read=(listener.fileno(),))
            try:
                if client := sockets.accept(listener):
                    loop.spawn(self._converse(Connection(client)))
            except OSError:  # Out of descriptors or memory, for now.
                await loop.sleep(0.05)

    async def _converse(self, connection: Connection) -> None:
        try:
            while True:
                await connection.next_request()
                await self._answer(connection)
                while await connection.read():
                    pass
        except Disconnected:
            pass
        finally:
            connection.close()

    async def _answer(self, connection: Connection) -> None:
        try:
            await self._activate(connection)
        except Refusal as refusal:
            await connection.reply(refusal.body, refusal.status)

    async def _activate(self, connection: Connection) -> None:
        headers = connection.request.headers
        if (
            sha256(headers.get(b"authorization", b"").removeprefix(b"Bearer ")).hexdigest()
            != self._token_sha256
        ):
            raise Refusal(401, "unauthorized", "The token is not this sandbox's.")
        activation: Activation = await connection.read_json("workdir", "file_size_limit")
        self._sandbox.workdir = activation["workdir"]
        hello: Hello = {"revision": REVISION, "version": VERSION, "boot_id": self._boot_id}
        await connection.reply(hello)


def serve(token_sha256: str, spec: str) -> None:
    environment = system.original_environment()
    system.hide()
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    loop.spawn(Server(token_sha256, Sandbox(environment)).accept(sockets.listen(spec)))
    loop.run()
