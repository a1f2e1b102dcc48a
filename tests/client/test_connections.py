"""The plain connection, against a server that answers with the bytes that a test gives it."""

import os
import socket
import threading
from contextlib import contextmanager

import pytest

from orchestrator import AsyncClient
from orchestrator.client.connections import CHUNK, Broken, WholeFile
from orchestrator.client.endpoints import Url
from orchestrator.client.runtimes import AsyncRuntime, BlockingRuntime
from tests.support.waiting import until

pytestmark = pytest.mark.anyio
BODY = os.urandom(3 * CHUNK)
OK = b"HTTP/1.1 200 OK\r\n"


@pytest.fixture(params=[BlockingRuntime, AsyncRuntime])
def runtime(request):
    return request.param()


@contextmanager
def answering(reply):
    """It answers the first bytes that it gets, and closes."""

    def serve():
        with listener.accept()[0] as client:
            client.recv(1024)
            client.sendall(reply)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield Url(f"http://127.0.0.1:{listener.getsockname()[1]}")


async def exchange(runtime, reply, body=b""):
    with answering(reply) as url:
        connection = await runtime.connect(url)
        try:
            status, pieces = await connection.send("PUT", "/", [], body, 60), []
            while (piece := await connection.read()) is not None:
                pieces.append(piece)
            until(lambda: not connection.is_reusable())
            return status, b"".join(pieces)
        finally:
            await connection.close()


@pytest.mark.parametrize(
    "reply",
    [
        OK + b"Content-Length: %d\r\n\r\n%b" % (len(BODY), BODY),
        OK + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(BODY), BODY),
        OK + b"\r\n" + BODY,
        b"HTTP/1.1 103 Early Hints\r\n\r\n" + OK + b"\r\n" + BODY,
    ],
    ids=["length", "chunked", "until closed", "after a hint"],
)
async def test_each_framing_gives_the_exact_body(runtime, reply):
    assert await exchange(runtime, reply) == (200, BODY)


@pytest.mark.parametrize(
    "reply",
    [
        b"",
        OK,
        OK + b"Content-Length: 5\r\n\r\nabcd",
        OK + b"Transfer-Encoding: chunked\r\n\r\n4\r\nabcd\r\n",
        b"SSH-2.0-server\r\n",
    ],
)
async def test_a_reply_that_is_cut_or_is_not_http_is_never_taken_for_whole(runtime, reply):
    with pytest.raises(Broken):
        await exchange(runtime, reply)


async def test_a_refusal_is_heard_in_the_middle_of_an_upload(runtime):
    endless = iter(lambda: BODY, None)
    assert await exchange(runtime, b"HTTP/1.1 413 X\r\nContent-Length: 2\r\n\r\nno", endless) == (413, b"no")


async def test_a_file_that_shrinks_fails_its_upload(runtime, tmp_path):
    (path := tmp_path / "file").write_bytes(b"short")
    with socket.create_server(("127.0.0.1", 0)) as listener, path.open("rb") as file:
        connection = await runtime.connect(Url(f"http://127.0.0.1:{listener.getsockname()[1]}"))
        with pytest.raises(OSError, match="shrank"):
            await connection.send("PUT", "/", [], WholeFile(file, 100), 60)
        await connection.close()


async def test_a_large_local_file_arrives_whole_from_both_clients(service, shared, tmp_path):
    (path := tmp_path / "file").write_bytes(BODY)
    shared.upload(path, "blocking")
    async with AsyncClient(service.url, service.api_key) as client:
        twin = await client.attach(shared.id)
        await twin.upload(path, "async")
        assert await twin.download("blocking") == shared.download("async") == BODY
