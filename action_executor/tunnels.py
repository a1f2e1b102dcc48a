"""GET /egress and GET /ports/N."""

from __future__ import annotations

import _socket
import os
import select

from action_executor import loop, sockets
from action_executor.http import READ_BYTES, Disconnected
from action_executor.loop import Flag, Wait
from action_executor.system import Suppress
from action_executor.wire import Refusal, bad_request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _socket import socket

    from action_executor.http import Connection
    from action_executor.sandbox import Sandbox


async def egress(connection: Connection, sandbox: Sandbox) -> None:
    client = None
    while client is None:
        await Wait(read=(sandbox.proxy.fileno(), connection.fd))
        # The orchestrator sends nothing before the 101, so any news means that it has gone.
        probe = select.poll()
        probe.register(connection.fd, select.POLLIN)
        if probe.poll(0):
            raise Disconnected
        client = sockets.accept(sandbox.proxy)
    await _carry(connection, client)


async def port(connection: Connection, sandbox: Sandbox) -> None:
    number = connection.request.name
    if not (number.isascii() and number.isdigit() and 0 < int(number[:6]) < 65536):
        raise bad_request("A port is a number from 1 to 65535.")
    for address in ("127.0.0.1", "::1"):
        try:
            server = await sockets.connect(address, int(number), timeout=10)
        except OSError:
            continue
        return await _carry(connection, server)
    raise Refusal(502, "port_closed", f"Nothing in the sandbox answers on port {number}. Start it first.")


async def _carry(connection: Connection, inner: socket) -> None:
    received = Flag()
    try:
        await connection.switch_protocols()
        loop.spawn(_pump(connection.socket, inner, connection.early, received))
        await _pump(inner, connection.socket, b"", Flag())
        await Wait(received)
    finally:
        inner.close()
    raise Disconnected


async def _pump(source: socket, dest: socket, first: bytes, finished: Flag) -> None:
    """Copies one direction until `source` ends or `dest` is gone, and passes the end on."""
    rest = memoryview(first)
    try:
        while True:
            if not rest:
                await Wait(read=(source.fileno(),), hangup=(dest.fileno(),))
                # With nothing to read it was `dest` that hung up, and this raises.
                if not (rest := memoryview(os.read(source.fileno(), READ_BYTES))):
                    break
            try:
                rest = rest[dest.send(rest) :]
            except BlockingIOError:
                await Wait(write=(dest.fileno(),))
    except OSError:
        pass
    finished.set()
    with Suppress(OSError):
        dest.shutdown(_socket.SHUT_WR)
