import asyncio
import base64
import gzip
import ssl
import tempfile
import threading
import tracemalloc
import zlib
from dataclasses import replace

import httpx
import pytest

from orchestrator.egress.authority import Authority
from orchestrator.errors import SecretUnavailable
from orchestrator.secrets.masking import Masker
from tests.support.origins import BLOCK

pytestmark = pytest.mark.anyio

HOST = "api.example.test"
OTHER = "other.example.test"


@pytest.fixture
def bound(sandbox, origin):
    sandbox.bind(HOST)
    return origin.url(HOST)


async def raw_body(sandbox, url, accept):
    async with (
        sandbox.client() as client,
        client.stream("GET", url, headers={"Accept-Encoding": accept}) as r,
    ):
        return b"".join([part async for part in r.aiter_raw()])


async def test_the_value_goes_into_headers_and_nowhere_else(sandbox, origin, bound):
    async with sandbox.client() as client:
        holder = sandbox.placeholder
        reply = await client.post(f"{bound}/echo?{holder}", headers={"X-Key": holder}, content=holder)
    assert (origin.seen(), origin.seen("X-Key")) == ([f"Bearer {sandbox.value}"], [sandbox.value])
    assert origin.requests[0][1] == f"/echo?{holder}"
    assert reply.json()["size"] == len(holder)
    assert reply.json()["headers"]["x-key"] == "*" * len(sandbox.value)


async def test_an_echo_of_basic_auth_is_masked(sandbox, origin, bound):
    reply = await sandbox.get(f"{bound}/echo", auth=("me", sandbox.placeholder))
    assert base64.b64decode(origin.seen()[0][6:]).decode() == f"me:{sandbox.value}"
    assert reply.json()["headers"]["authorization"] == "Basic bWU6" + "*" * 36


async def test_another_host_gets_only_the_placeholder_and_its_tls_is_not_opened(sandbox, origin, bound):
    sandbox.allow(OTHER)
    sandbox.trust = ssl.create_default_context(cafile=origin.ca_file)
    await sandbox.get(origin.url(OTHER) + "/echo")
    assert origin.seen() == [f"Bearer {sandbox.placeholder}"]
    assert sandbox.used == []


async def test_plain_http_gets_the_value_only_when_bound_so(sandbox, plain, bound):
    await sandbox.get(plain.url(HOST) + "/echo")
    sandbox.bind(f"http://{HOST}")
    await sandbox.get(plain.url(HOST) + "/echo")
    assert plain.seen() == [f"Bearer {sandbox.placeholder}", f"Bearer {sandbox.value}"]


async def test_an_address_can_be_bound(sandbox, origin):
    sandbox.bind(f"127.0.0.1:{origin.port}")
    assert (await sandbox.get(origin.url("127.0.0.1") + "/private")).status_code == 200


async def test_an_https_url_sent_without_connect_is_served(sandbox, bound):
    request = f"GET {bound}/private HTTP/1.0\r\nAuthorization: Bearer {sandbox.placeholder}\r\n\r\n"
    assert (await sandbox.raw(request)).endswith("welcome\n")


@pytest.mark.parametrize("fault", ["unknown authority", "wrong name"])
async def test_nothing_is_sent_to_a_host_that_cannot_be_verified(sandbox, origin, fault):
    host = HOST if fault == "unknown authority" else "unnamed.example.test"
    if fault == "unknown authority":
        origin.context = Authority(Authority.generate()).server_context(HOST)
    sandbox.addresses[host] = ["127.0.0.1"]
    sandbox.bind(host)
    reply = await sandbox.get(origin.url(host))
    assert (reply.status_code, "SSL_CERT_FILE" in reply.text) == (502, True)
    assert origin.requests == sandbox.used == []


async def test_a_request_for_another_host_inside_the_tunnel_is_refused(sandbox, origin, bound):
    sandbox.allow(OTHER)
    assert (await sandbox.get(bound, headers={"Host": OTHER})).status_code == 403
    assert "but the request names" in await sandbox.shell(
        f"curl -sS --request-target {origin.url(OTHER)}/ {bound}"
    )
    assert origin.requests == []


async def test_rotation_and_revocation_reach_a_kept_connection(sandbox, origin, bound):
    async with sandbox.client() as client:
        await client.get(f"{bound}/echo")
        sandbox.bind(HOST, value="the-second-value\n", version=2)
        await sandbox.proxy.recheck(sandbox)
        await client.get(f"{bound}/echo")
        sandbox.bind(HOST, value=None, version=2)
        await sandbox.proxy.recheck(sandbox)
        reply = await client.get(f"{bound}/echo")
    assert origin.seen() == [f"Bearer {sandbox.value}", "Bearer the-second-value"]
    assert (reply.status_code, "TOKEN is revoked" in reply.text) == (403, True)
    assert sandbox.used == [1, 2]
    assert len(sandbox.serving) == len(origin.connections) == 1


async def test_a_rotation_among_100_busy_clients_fails_none(sandbox, origin, bound):
    origin.routes["/"] = lambda handler: handler.reply(handler.headers["Authorization"][7:10].encode())
    answered = []

    async def keep_asking():
        async with sandbox.client() as client:
            while True:
                rotated = sandbox.current.bindings[0].version == 2
                reply = (await client.get(bound)).raise_for_status()
                answered.append(reply)
                if len(answered) == 150:
                    sandbox.bind(HOST, value="NEW-value-1234", version=2)
                if rotated:
                    return reply.text

    assert await asyncio.gather(*(keep_asking() for _ in range(100))) == ["NEW"] * 100


async def test_a_revocation_ends_a_live_reply_and_a_rotation_does_not(sandbox, origin, bound):
    proceed = threading.Semaphore(0)

    def events():
        while True:
            yield b"data: r\n\n"
            if not proceed.acquire(timeout=60):
                return

    origin.routes["/"] = lambda handler: handler.reply(events())
    async with sandbox.client() as client, client.stream("GET", bound) as reply:
        parts = reply.aiter_raw()
        assert await anext(parts) == b"data: r\n\n"
        sandbox.bind(HOST, value="the-second-value", version=2)
        await sandbox.proxy.recheck(sandbox)
        proceed.release()
        assert await anext(parts) == b"data: r\n\n"
        sandbox.bind(HOST, value=None, version=2)
        await sandbox.proxy.recheck(sandbox)
        with pytest.raises(httpx.TransportError):
            await anext(parts)


async def test_the_scope_can_refuse_a_use(sandbox, origin, bound):
    async def using(_):
        raise SecretUnavailable("The grant has ended.")

    sandbox.using = using
    assert "The grant has ended." in (await sandbox.get(bound)).text
    assert origin.requests == []


async def test_a_value_cannot_add_a_header_or_multiply(sandbox, origin, bound):
    assert (await sandbox.get(bound, headers={"X": sandbox.placeholder * 100})).status_code == 431
    sandbox.bind(HOST, value="first-line\r\nX-Added: second-line")
    reply = await sandbox.get(bound)
    assert (reply.status_code, "line break" in reply.text, "first-line" in reply.text) == (403, True, False)
    assert origin.requests == []


async def test_echoes_are_masked_in_every_part_of_a_reply(sandbox, origin, bound):
    old = sandbox.value
    sandbox.bind(HOST, value=(new := "the-second-value"), version=2)

    def echo(handler):
        head = f"HTTP/1.1 103 \r\nLink: {new}\r\n\r\n"
        head += f"HTTP/1.1 200 {new}\r\nX: {old}\r\nTransfer-Encoding: chunked"
        body = "".join(f"1\r\n{char}\r\n" for char in new)
        handler.wfile.write(f"{head}\r\n\r\n{body}0\r\nTrailer-X: {new}\r\n\r\n".encode())

    origin.routes["/"] = echo
    output = await sandbox.shell(f'curl -isS -H "X: $TOKEN" {bound}')
    assert (output.count("*" * len(new)), new in output, old in output) == (5, False, False)


async def test_a_value_that_the_masker_lacks_is_masked_all_the_same(sandbox, bound):
    sandbox.current = replace(sandbox.current, masker=Masker())
    assert "*" * len(sandbox.value) in (await sandbox.get(f"{bound}/echo")).text


async def test_a_download_keeps_what_is_not_a_bound_value(sandbox, origin, bound):
    sandbox.current = replace(sandbox.current, masker=sandbox.current.masker.extended([("DB", "postgres")]))
    origin.routes["/"] = lambda handler: handler.reply(BLOCK + b"postgres real-val")
    assert (await sandbox.get(bound)).content == BLOCK + b"postgres real-val"


async def test_head_and_range_keep_their_lengths(sandbox, origin, bound):
    body = f"<{sandbox.value}>".encode()
    origin.routes["/"] = lambda handler: handler.reply(body, {"Content-Range": "bytes 5-33/99"}, 206)
    origin.routes["/gz"] = lambda handler: handler.reply(body, {"Content-Encoding": "gzip"})
    async with sandbox.client() as client:
        assert (await client.head(f"{bound}/gz")).headers["Content-Length"] == "29"
        reply = await client.get(bound, headers={"Range": "bytes=5-33"})
    assert (reply.headers["Content-Length"], reply.text) == ("29", f"<{'*' * 27}>")
    assert len(origin.connections) == 1


@pytest.mark.parametrize("accept", ["gzip, br", "identity"])
@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("coding", ["gzip", "deflate", "two members"])
async def test_an_echo_in_a_compressed_reply_is_masked(sandbox, origin, bound, accept, chunked, coding):
    text = f"<{sandbox.value}>".encode()
    body = {
        "gzip": gzip.compress(text),
        "deflate": zlib.compress(text),
        "two members": gzip.compress(text[:9]) + gzip.compress(text[9:]),
    }[coding]
    headers = {"Content-Encoding": "deflate" if coding == "deflate" else "gzip"}
    origin.routes["/"] = lambda handler: handler.reply([body[:20], body[20:]] if chunked else body, headers)
    assert (await sandbox.get(bound, headers={"Accept-Encoding": accept})).text == f"<{'*' * 27}>"
    assert origin.seen("Accept-Encoding") == [accept.partition(",")[0]]


@pytest.mark.parametrize("size", [100, 6 << 20])
async def test_a_compressed_download_stays_exact(sandbox, origin, bound, size):
    body = gzip.compress((BLOCK * 6)[:size] + b"real-", 1)
    origin.routes["/"] = lambda handler: handler.reply(body, {"Content-Encoding": "gzip"})
    assert await raw_body(sandbox, bound, "identity") == body


async def test_an_echo_late_in_a_compressed_download_never_arrives(sandbox, origin, bound):
    body = gzip.compress(BLOCK * 3 + sandbox.value.encode(), 1)
    origin.routes["/"] = lambda handler: handler.reply(body, {"Content-Encoding": "gzip"})
    assert (await sandbox.get(bound)).content == BLOCK * 3 + b"*" * 27
    with pytest.raises(httpx.RemoteProtocolError):
        await raw_body(sandbox, bound, "identity")


async def test_a_reply_that_inflates_enormously_takes_little_memory(sandbox, origin, bound):
    body = gzip.compress(bytes(64 << 20))
    origin.routes["/"] = lambda handler: handler.reply([body], {"Content-Encoding": "gzip"})
    tracemalloc.start()
    try:
        assert int(await sandbox.shell(f"curl -sS --compressed {bound} | wc -c")) == 64 << 20
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("coding", ["br", "gzip, gzip", "gzip"])
async def test_a_reply_that_cannot_be_looked_into_is_refused(sandbox, origin, bound, coding):
    origin.routes["/"] = lambda handler: handler.reply(b"opaque bytes", {"Content-Encoding": coding})
    reply = await sandbox.get(bound)
    assert (reply.status_code, "cannot be masked" in reply.text) == (502, True)


async def test_issuing_a_certificate_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    saved = Authority.generate()
    Authority(saved).server_context("a" * 63 + ".example.test")
    assert list(tmp_path.iterdir()) == []
    assert Authority(saved).certificate_pem.encode() in saved
    assert "PRIVATE" not in Authority(saved).certificate_pem
