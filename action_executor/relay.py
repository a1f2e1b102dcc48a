"""Joins stdin and stdout to the executor's abstract socket, for an orchestrator that dials by `exec`."""

import _socket
import os
import select
import sys
import time

from action_executor import system

PATIENCE = 10
CHUNK = 120 << 10


def relay(name: str) -> None:
    system.hide()
    sock = _connect(name)
    sock.setblocking(False)
    os.set_blocking(1, False)
    peer = sock.fileno()
    # Source -> (destination, bytes on their way). Neither direction ever waits for the other.
    flows = {0: (peer, bytearray()), peer: (1, bytearray())}
    while peer in flows:
        readable, writable, _ = select.select(
            [source for source, (_, held) in flows.items() if not held],
            [dest for dest, held in flows.values() if held],
            [],
        )
        for source, (dest, held) in list(flows.items()):
            try:
                if source in readable:
                    held += os.read(source, CHUNK)
                    if not held:
                        del flows[source]
                        sock.shutdown(_socket.SHUT_WR)
                if held and (source in readable or dest in writable):
                    del held[: os.write(dest, held)]
            except BlockingIOError:
                pass
            except OSError:
                flows.pop(source, None)


def _connect(name: str) -> _socket.socket:
    deadline = time.monotonic() + PATIENCE
    while True:
        sock = _socket.socket(_socket.AF_UNIX)
        if not sock.connect_ex("\0" + name):
            return sock
        sock.close()
        if time.monotonic() > deadline:
            sys.exit(f"No executor listens on {name}.")
        time.sleep(0.005)
