import random
import socket

import pytest

from action_executor.protocol import PROXY_PORT
from tests.action_executor.harness import read_observation
from tests.support.waiting import until

# Replies only after the client's half-close.
MIRROR = """python3 -c '
import socket
server = socket.create_server(("127.0.0.1", 8000))
open("listening", "w")
client = server.accept()[0]
client.sendall(client.makefile("rb").read()[::-1])' &"""


def switched(connection):
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        head += connection.sock.recv(1) or pytest.fail(f"closed after {head}")
    assert head.startswith(b"HTTP/1.1 101")
    return connection.sock


@pytest.mark.parametrize("headers", [{}, {"Connection": "Upgrade", "Upgrade": "tcp"}])
def test_a_port_tunnel_passes_bytes_and_half_close(executor, headers):
    executor.out(MIRROR)
    until(lambda: executor.out("ls"))
    tunnel = switched(executor.send("GET", "/ports/8000", headers=headers))
    data = random.Random(0).randbytes(5_000_000)
    tunnel.sendall(data)
    tunnel.shutdown(socket.SHUT_WR)
    assert executor.out("echo meanwhile") == "meanwhile\n"
    with tunnel.makefile("rb") as stream:
        assert stream.read() == data[::-1]


def test_a_closed_port_is_reported(executor):
    assert executor.call("GET", "/ports/8000")[1]["code"] == "port_closed"


def test_a_proxy_client_waits_for_a_connection_that_is_still_there(executor):
    executor.send("GET", "/egress").close()
    client = f"exec 3<>/dev/tcp/127.0.0.1/{PROXY_PORT}; echo ping >&3; touch sent; cat <&3"
    running = executor.submit(client)
    until(lambda: executor.call("GET", "/files", path="sent")[0] == 200)
    with switched(executor.send("GET", "/egress")) as tunnel:
        assert tunnel.recv(5) == b"ping\n"
        tunnel.sendall(b"pong")
    assert read_observation(running.getresponse())["stdout"] == "pong"
