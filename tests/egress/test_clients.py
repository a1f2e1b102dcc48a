"""Real clients, with nothing but the variables that a sandbox gets."""

import shutil
import sys

import pytest
from websockets.asyncio.client import connect

from tests.support.origins import BLOCK, client_scripts

pytestmark = pytest.mark.anyio

HOST = "api.example.test"


@pytest.mark.parametrize("client", ["curl", "curl-basic", "git", "pip", "npm", "urllib"])
async def test_a_client_authenticates_with_only_the_placeholder(sandbox, origin, client):
    if client == "npm" and not shutil.which("npm"):
        pytest.skip("npm is not installed")
    sandbox.bind(HOST)
    output = await sandbox.shell(client_scripts(origin.url(HOST), "TOKEN", sys.executable)[client])
    assert output.endswith("worked\n"), output
    assert sandbox.used
    assert sandbox.value not in output


async def test_requests_authenticates_with_only_the_placeholder(sandbox, origin):
    sandbox.bind(HOST)
    code = f"import requests; print(requests.get('{origin.url(HOST)}/private', auth=('me', '$TOKEN')).text)"
    assert (await sandbox.shell(f'{sys.executable} -c "{code}"')).strip() == "welcome"


async def test_git_works_through_a_tunnel_that_is_not_opened(sandbox, origin):
    origin.tokens.clear()
    sandbox.allow(HOST)
    script = client_scripts(origin.url(HOST), "TOKEN")["git"]
    assert (await sandbox.shell(f"export GIT_SSL_CAINFO={origin.ca_file}; {script}")).endswith("worked\n")


async def test_a_tls_client_that_half_closes_still_gets_its_reply(sandbox, origin):
    sandbox.bind(HOST)
    code = f"""
import http.client, socket
c = http.client.HTTPSConnection("127.0.0.1", {sandbox.port})
c.set_tunnel("{HOST}", {origin.port})
c.request("GET", "/bytes/5000000")
socket.socket.shutdown(c.sock, socket.SHUT_WR)
print(len(c.getresponse().read()))
"""
    assert await sandbox.shell(f"{sys.executable} -c '{code}'") == "5000000\n"


@pytest.mark.parametrize("how", ["tunnel", "opened", "plain"])
@pytest.mark.parametrize("chunked", [False, True])
async def test_curl_uploads_after_100_continue(sandbox, origin, plain, how, chunked):
    (sandbox.bind if how == "opened" else sandbox.allow)(HOST)
    (sandbox.folder / "file").write_bytes(BLOCK * 5)
    url = (plain if how == "plain" else origin).url(HOST)
    source = "- < file" if chunked else "file"
    output = await sandbox.shell(
        f"curl -isS --cacert trust.pem -H 'Expect: 100-continue' {url}/echo -T {source}"
    )
    assert "100 " in output
    assert f'"size": {5 << 20}' in output


@pytest.mark.parametrize("how", ["tunnel", "opened", "plain", "plain in a tunnel"])
async def test_a_websocket_carries_messages_both_ways(sandbox, origin, plain, how):
    if bound := how in ("opened", "plain in a tunnel"):
        sandbox.bind(f"http://{HOST}")
    sandbox.allow(HOST)
    tls = how in ("tunnel", "opened")
    url = (origin if tls else plain).url(HOST).replace("http", "ws") + "/ws"
    headers = {"Authorization": sandbox.placeholder}
    options = {"ssl": sandbox.trust} if tls else {}
    if how == "plain":
        head = "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
        head += f"Sec-WebSocket-Key: {'A' * 22}==\r\nHost: x\r\n\r\n"
        reply = await sandbox.raw(f"GET {plain.url(HOST)}/ws HTTP/1.1\r\n{head}\x82\x84\0\0\0\0ping")
        assert reply.startswith("HTTP/1.1 101")
        assert reply.endswith("\x82\x04ping")
        return
    async with connect(url, proxy=sandbox.proxy_url, additional_headers=headers, **options) as socket:
        assert await socket.recv() == ("*" * len(sandbox.value) if bound else sandbox.placeholder)
        # The first ends as the value begins, and must not wait for more.
        for message in (b"real-va", BLOCK):
            await socket.send(message)
            assert await socket.recv() == message
    assert (origin if tls else plain).seen() == [sandbox.value if bound else sandbox.placeholder]
