import asyncio
import signal
import subprocess
import sys

import httpx
import pytest

from tests.support.conversations import held_until, logged
from tests.support.docs import examples
from tests.support.mcp_clients import HELLO, begun, conversation_of, environment, http_server, over_http, say
from tests.support.waiting import eventually

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def url(service):
    with http_server(service) as server:
        yield server.url


def post(url, key=None, body=HELLO, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    headers |= {"Authorization": f"Bearer {key}"} if key else {}
    headers["Accept"] = "application/json, text/event-stream"
    return httpx.post(url, json=body, headers=headers, trust_env=False, timeout=60)


def gone(conversation):
    return eventually(lambda: conversation.refresh().workspace.deleted)


async def test_each_session_has_its_own_sandbox_under_its_own_key_until_it_ends(url, service, client, name):
    key = client.keys.create(name, "user", profiles=["default"]).key
    async with over_http(url, service.api_key) as first:
        async with over_http(url, key) as second:
            theirs = await conversation_of(second, client, name)
            assert await say(first, "list_files") == "No files."
            ours = await conversation_of(first, client, f"{name}.2")
        await gone(theirs)
        assert (theirs.info.owner, ours.refresh().owner, ours.info.state) == (name, "admin", "running")
    await gone(ours)


async def test_cancelling_a_call_interrupts_its_action(url, service, client, name):
    async with over_http(url, service.api_key) as mcp:
        conversation = await conversation_of(mcp, client, name)
        call = asyncio.create_task(say(mcp, "shell", command=held_until("go")))
        await begun(conversation)
        call.cancel()
        assert await say(mcp, "shell", command="echo free") == "free"
        assert logged(conversation, "observation")[-2].data["status"] == "cancelled"
        conversation.cancel()
        assert "reconnect" in await say(mcp, "shell", command="true", failing=True)
    await gone(conversation)


async def test_a_key_gets_no_more_than_the_service_gives_it(url, client, name):
    key = client.keys.create(name, "user", profiles=["other"]).key
    async with over_http(url, key) as mcp:
        assert "may use these profiles: other" in await say(mcp, "shell", command="true", failing=True)


def test_it_takes_a_key_that_may_start_conversations(url, client, name):
    rotating = client.keys.create(name, "rotate", secrets=["X"]).key
    assert [post(url, key).status_code for key in (None, "wrong", rotating)] == [401, 401, 403]
    assert post(url, Authorization="Bearer").status_code == 401


def test_no_web_page_can_drive_it_even_with_a_key(url, service):
    for origin in ("https://example.com", "null", url.removesuffix("/mcp")):
        assert post(url, service.api_key, Origin=origin).status_code == 403
    preflight = httpx.options(url, headers={"Origin": "https://example.com"}, trust_env=False)
    assert (preflight.status_code, "access-control-allow-origin" in preflight.headers) == (403, False)


def test_a_session_answers_only_to_its_own_key_and_not_once_that_is_revoked(url, service, client, name):
    issued, ping = client.keys.create(name, "user"), {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    session = post(url, issued.key).headers["mcp-session-id"]
    assert post(url, issued.key, ping, Mcp_Session_Id=session).status_code == 200
    assert post(url, service.api_key, ping, Mcp_Session_Id=session).status_code == 404
    client.keys.revoke(issued.id)
    assert post(url, issued.key, ping, Mcp_Session_Id=session).status_code == 401


async def test_an_abandoned_session_ends_and_sigterm_ends_the_rest(service, client, name):
    with http_server(service, "--session-timeout", 3) as server:
        async with over_http(server.url, service.api_key) as idle:
            kept = await conversation_of(idle, client, name)
            async with over_http(server.url, service.api_key, say_goodbye=False) as leaving:
                abandoned = await conversation_of(leaving, client, f"{name}.2")
            await gone(abandoned)
            assert kept.refresh().state == "running"
            server.terminate()
            assert await asyncio.to_thread(server.wait, 60) == 128 + signal.SIGTERM
    assert kept.refresh().workspace.deleted


async def test_a_named_sandbox_is_shared_and_pauses_after_the_last_session(service, client, name):
    with http_server(service, "--name", name) as server:
        async with over_http(server.url, service.api_key) as staying:
            async with over_http(server.url, service.api_key) as leaving:
                await say(leaving, "shell", command="x=5")
            assert await say(staying, "shell", command="echo $x") == "5"
        conversation = client.attach(name)
        await eventually(lambda: conversation.refresh().state == "paused")
    conversation.delete()


def test_the_docs_example_runs(url, service):
    (example,) = examples("mcp")
    program = example.replace("http://127.0.0.1:8751/mcp", url)
    assert subprocess.check_output([sys.executable, "-c", program], env=environment(service)) == b"42\n"
