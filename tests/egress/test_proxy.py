import asyncio
import base64
import hashlib
import os
import socket
import tracemalloc
from contextlib import asynccontextmanager

import httpx
import pytest

from orchestrator.egress import proxy
from tests.support.origins import BLOCK
from tests.support.waiting import eventually

pytestmark = pytest.mark.anyio

HOST = "api.example.test"


@asynccontextmanager
async def tcp_server(handle):
    async def serve(reader, writer):
        try:
            await handle(reader, writer)
        finally:
            writer.close()

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()


async def test_an_unlisted_host_is_refused_unresolved_and_told_how_to_allow(sandbox, origin, plain):
    sandbox.allow("other.example.test")
    with pytest.raises(httpx.ProxyError, match=f"403 .*profile ci, or pass --allow {HOST}:{origin.port}"):
        await sandbox.get(origin.url(HOST))
    reply = await sandbox.get(plain.url(HOST))
    assert (reply.status_code, "network.allow" in reply.text) == (403, True)
    assert sandbox.lookups == origin.connections == plain.connections == []
    assert [record[:3] for record in sandbox.records] == [
        (HOST, origin.port, False),
        (HOST, plain.port, False),
    ]


async def test_a_listed_host_passes_and_is_recorded(sandbox, plain):
    sandbox.allow(f"{HOST}:{plain.port}")
    extra = {"Proxy-Authorization": "x", "Connection": "x-hop", "X-Hop": "1", "Host": "other.example.test"}
    headers = (await sandbox.get(plain.url(HOST) + "/echo", headers=extra)).json()["headers"]
    assert headers["host"] == f"{HOST}:{plain.port}"
    assert not {"proxy-authorization", "x-hop"} & set(headers)
    assert sandbox.records == [(HOST, plain.port, True, "listed")]
    assert sandbox.lookups == [HOST]


@pytest.mark.parametrize("entry", ["@public", "*.example.test"])
async def test_loopback_needs_its_exact_name(sandbox, plain, entry):
    sandbox.allow(entry)
    assert "exact name" in (await sandbox.get(plain.url(HOST))).text
    assert (await sandbox.get(plain.url("127.0.0.1"))).status_code == 403
    assert plain.connections == []


@pytest.mark.parametrize("address", ["127.0.0.1", "127.0.0.2", "::1", "::ffff:127.0.0.1"])
async def test_our_own_port_never_passes_by_any_local_address(sandbox, plain, address):
    sandbox.own.add(("127.0.0.1", plain.port))
    sandbox.addresses[HOST] = [address]
    sandbox.allow(HOST, address, "@public")
    assert "service itself" in (await sandbox.get(plain.url(HOST))).text
    assert plain.connections == []


async def test_only_an_address_that_passed_is_dialled(sandbox, plain):
    sandbox.addresses[HOST] = ["127.0.0.1", "127.0.0.2"]
    sandbox.allow("*.example.test", "127.0.0.2")
    assert (await sandbox.get(plain.url(HOST))).status_code == 502
    assert plain.connections == []


async def test_the_next_address_is_tried_and_a_dead_host_is_explained(sandbox, plain):
    sandbox.addresses[HOST] = ["127.0.0.2", "127.0.0.1"]
    sandbox.allow(HOST, "missing.example.test")
    assert (await sandbox.get(plain.url(HOST) + "/echo")).status_code == 200
    assert "does not resolve" in (await sandbox.get(plain.url("missing.example.test"))).text


async def test_a_kept_connection_is_reused_and_judged_for_every_request(sandbox, plain):
    sandbox.allow(HOST)
    async with sandbox.client() as client:
        for _ in range(3):
            assert (await client.post(plain.url(HOST) + "/echo", content=b"abc")).json()["size"] == 3
        sandbox.allow()
        assert (await client.get(plain.url(HOST) + "/echo")).status_code == 403
    assert len(plain.connections) == len(sandbox.serving) == 1


async def test_a_get_is_repeated_when_a_kept_connection_dies_but_a_post_is_not(sandbox, plain):
    def hang_up_if_kept(handler):
        handler.close_connection = getattr(handler, "kept", False)
        handler.kept = True
        if not handler.close_connection:
            handler.reply()

    plain.routes["/"] = hang_up_if_kept
    sandbox.allow(HOST)
    async with sandbox.client() as client:
        statuses = [(await client.request(m, plain.url(HOST))).status_code for m in ("GET", "GET", "POST")]
    assert statuses == [200, 200, 502]
    assert [method for method, _, _ in plain.requests].count("POST") == 1


@pytest.mark.parametrize(
    ("head", "status"),
    [
        ("nonsense", 400),
        ("\x16\x03\x01", 400),
        ("GET / HTTP/1.1\r\nHost: {to}", 400),
        ("GET ftp://{to}/ HTTP/1.1\r\nHost: x", 400),
        ("CONNECT api.example.test HTTP/1.1\r\nHost: x", 400),
        ("CONNECT 2130706433:80 HTTP/1.1\r\nHost: x", 400),
        ("POST http://{to}/ HTTP/1.1\r\nHost: x\r\nContent-Length: 1\r\nTransfer-Encoding: chunked", 400),
        ("POST http://{to}/ HTTP/1.1\r\nHost: x\r\nContent-Length: 1\r\nContent-Length: 2", 400),
        pytest.param("GET http://{to}/ HTTP/1.1\r\nHost: x\r\nX: " + "a" * 100_000, 431, id="long header"),
        pytest.param("GET http://{to}/" + "a" * 100_000 + " HTTP/1.1\r\nHost: x", 431, id="long path"),
        pytest.param("GET " + "a" * 1_000_000, 431, id="endless line"),
    ],
)
async def test_a_bad_request_is_refused_and_not_passed_on(sandbox, plain, head, status):
    sandbox.allow(HOST)
    reply = await sandbox.raw(head.format(to=f"{HOST}:{plain.port}") + "\r\n\r\n")
    assert reply.startswith(f"HTTP/1.1 {status} Sandbox proxy:")
    assert plain.connections == []


async def test_pipelined_and_http_1_0_requests_are_answered(sandbox, plain):
    plain.routes["/"] = lambda handler: handler.reply([b"chun", b"ked"])
    sandbox.allow(HOST)
    url = plain.url(HOST)
    reply = await sandbox.raw(f"GET {url}/echo HTTP/1.1\r\nHost: x\r\n\r\nGET {url} HTTP/1.0\r\n\r\n")
    assert reply.count("HTTP/1.1 200") == 2
    assert reply.endswith("\r\n\r\nchunked")


async def test_a_reply_that_is_cut_short_does_not_look_whole(sandbox, plain):
    def cut(handler):
        handler.close_connection = True
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n")

    plain.routes["/"] = cut
    sandbox.allow(HOST)
    with pytest.raises(httpx.RemoteProtocolError):
        await sandbox.get(plain.url(HOST))


async def test_a_long_plain_reply_ends_at_its_length_and_no_sooner(sandbox, plain):
    def cut(handler):
        handler.close_connection = True
        handler.reply([BLOCK], {"Content-Length": 9 << 20})

    plain.routes["/cut"] = cut
    plain.routes["/more"] = lambda handler: handler.reply([BLOCK * 9 + b"more"], {"Content-Length": 9 << 20})
    sandbox.allow(HOST)
    async with sandbox.client() as client:
        assert (await client.get(plain.url(HOST) + "/more")).content == BLOCK * 9
        assert (await client.head(plain.url(HOST) + "/more")).content == b""
        with pytest.raises(httpx.RemoteProtocolError):
            await client.get(plain.url(HOST) + "/cut")
    assert len(sandbox.serving) == 1


async def test_a_refusal_arrives_despite_a_large_body(sandbox, plain):
    async with sandbox.client() as client:
        assert (await client.post(plain.url(HOST), content=BLOCK * 8)).status_code == 403


@pytest.mark.parametrize("bound", [False, True])
async def test_a_tunnel_carries_any_protocol_and_a_half_close(sandbox, bound):
    async def greet_then_digest(reader, writer):
        writer.write(b"hello\n")
        writer.write(hashlib.sha256(await reader.read()).digest())

    (sandbox.bind if bound else sandbox.allow)(HOST)
    async with (
        tcp_server(greet_then_digest) as port,
        sandbox.connection(f"{HOST}:{port}") as (reader, writer),
    ):
        assert await reader.readline() == b"hello\n"
        writer.write(BLOCK * 8)
        writer.write_eof()
        assert await reader.read() == hashlib.sha256(BLOCK * 8).digest()


@pytest.mark.parametrize("how", ["tunnel", "opened", "plain"])
async def test_a_large_download_to_a_slow_reader_is_exact_in_flat_memory(sandbox, origin, plain, how):
    (sandbox.bind if how == "opened" else sandbox.allow)(HOST)
    url = (plain if how == "plain" else origin).url(HOST)
    tracemalloc.start()
    try:
        output = await sandbox.shell(
            f"curl -sS --cacert trust.pem {url}/bytes/{64 << 20} | (sleep 0.3; cat) > got"
        )
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert output == ""
    assert peak < 12 << 20
    with (sandbox.folder / "got").open("rb") as got:
        assert [block == BLOCK for block in iter(lambda: got.read(len(BLOCK)), b"")] == [True] * 64
    (sandbox.folder / "got").unlink()


@pytest.mark.parametrize("tunnel", [False, True])
async def test_cancelling_closes_both_sockets_before_it_returns(sandbox, tunnel):
    sandbox.allow(HOST)
    near, far = socket.socketpair()
    far.setblocking(False)
    with near, socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        to = f"{HOST}:{listener.getsockname()[1]}"
        line = f"CONNECT {to}" if tunnel else f"GET http://{to}/"
        near.sendall(f"{line} HTTP/1.1\r\nHost: x\r\n\r\n".encode() + b"early bytes" * tunnel)
        before = len(os.listdir("/dev/fd"))
        serving = asyncio.create_task(sandbox.proxy.serve(far, sandbox))
        upstream, _ = await asyncio.get_running_loop().sock_accept(listener)
        with upstream:
            assert await asyncio.get_running_loop().sock_recv(upstream, 1000)
            serving.cancel()
            with pytest.raises(asyncio.CancelledError):
                await serving
        assert far.fileno() == -1
        assert len(os.listdir("/dev/fd")) < before


async def test_an_origin_learns_that_the_client_left(sandbox, origin):
    origin.routes["/"] = lambda handler: handler.rfile.read()
    sandbox.bind(HOST)
    request = asyncio.create_task(sandbox.get(origin.url(HOST)))
    await eventually(lambda: origin.requests)
    request.cancel()
    await eventually(lambda: origin.closed and sandbox.serving[0].done())


async def test_recheck_closes_only_the_tunnels_that_are_no_longer_allowed(sandbox, plain):
    sandbox.allow(HOST, "other.example.test")
    async with (
        sandbox.connection(f"{HOST}:{plain.port}") as (gone, _),
        sandbox.connection(f"other.example.test:{plain.port}") as (reader, writer),
    ):
        sandbox.allow("other.example.test")
        await sandbox.proxy.recheck(sandbox)
        assert [task.done() for task in sandbox.serving] == [True, False]
        assert await gone.read() == b""
        writer.write(b"GET /echo HTTP/1.0\r\n\r\n")
        assert b"200 OK" in await reader.read()


async def test_a_sandbox_has_a_limited_number_of_connections(sandbox, plain, monkeypatch):
    monkeypatch.setattr(proxy, "MAX_CONNECTIONS", 1)
    sandbox.allow(HOST)
    async with sandbox.connection(f"{HOST}:{plain.port}"), sandbox.connection() as (reader, _):
        assert (await reader.readline()).startswith(b"HTTP/1.1 503")
    await eventually(lambda: all(task.done() for task in sandbox.serving))
    assert (await sandbox.get(plain.url(HOST) + "/echo")).status_code == 200


@pytest.fixture
async def gateway(sandbox, origin, plain, monkeypatch):
    """An operator's proxy, which leads to the two origins alone. Gives the heads that it was sent."""
    heads = []

    async def copy(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def handle(reader, writer):
        heads.append(head := (await reader.readuntil(b"\r\n\r\n")).decode())
        if not head.startswith("CONNECT"):
            return writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nforwarded")
        port = int(head.split()[1].rpartition(":")[2])
        if port not in (origin.port, plain.port):
            return writer.write(b"HTTP/1.1 403 No\r\nContent-Length: 0\r\n\r\n")
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer), return_exceptions=True)

    async with tcp_server(handle) as port:
        for name in ("HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, f"http://me:p%40ss@127.0.0.1:{port}")
        sandbox.restart()
        yield heads


async def test_the_operators_proxy_carries_everything(sandbox, origin, plain, gateway):
    sandbox.addresses.clear()
    sandbox.bind(HOST)
    assert (await sandbox.get(origin.url(HOST) + "/private")).text == "welcome\n"
    assert (await sandbox.get(plain.url(HOST) + "/a?b")).text == "forwarded"
    lines = [head.partition(" HTTP/")[0] for head in gateway]
    assert lines == [f"CONNECT {HOST}:{origin.port}", f"GET {plain.url(HOST)}/a?b"]
    assert all(base64.b64encode(b"me:p@ss").decode() in head for head in gateway)
    assert origin.seen("Proxy-Authorization") == [None]
    with pytest.raises(httpx.ProxyError, match="operator's proxy answered 403"):
        await sandbox.get(f"https://{HOST}:1")


async def test_the_operators_proxy_gets_the_judged_address_unless_the_name_is_listed(sandbox, plain, gateway):
    sandbox.allow("@public", "127.0.0.1")
    assert (await sandbox.get(plain.url("missing.example.test"))).status_code == 502
    assert (await sandbox.get(plain.url(HOST) + "/echo")).status_code == 200
    assert [head.split()[1] for head in gateway] == [f"127.0.0.1:{plain.port}"]


@pytest.mark.parametrize("entry", ["*", ".example.test", "x, example.test", HOST, "127.0.0.0/8"])
async def test_no_proxy_is_honoured(sandbox, plain, gateway, monkeypatch, entry):
    monkeypatch.setenv("NO_PROXY", entry)
    sandbox.restart()
    sandbox.allow(HOST)
    assert (await sandbox.get(plain.url(HOST) + "/echo")).json()["size"] == 0
    assert gateway == []
