import asyncio
import base64
import os
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator import AsyncClient, Client, errors
from orchestrator.models.actions import Run
from tests.support.images import IMAGE


def unique():
    return f"T{uuid.uuid4().hex[:12]}"


def test_a_conversation_goes_through_its_whole_life(client):
    with client.conversation(image=IMAGE, delete=True) as c:
        assert c.info.state == "running"
        assert c.write("a.txt", "one\ntwo\n").status == c.edit("a.txt", "two", "2").status == "ok"
        assert (c.pause().state, c.resume().state) == ("paused", "running")
        assert c.read("a.txt", start_line=2).content == "2\n"
        assert c.cancel().teardown.verified
        assert not c.info.workspace.deleted
        with pytest.raises(errors.ConversationEnded):
            c.run("true")
        replayed = list(c.events())
        assert [event.seq for event in replayed] == list(range(1, c.refresh().last_seq + 1))
        assert list(c.events(after=2, follow=True)) == replayed[2:]
    assert client.attach(c.id).info.workspace.deleted


def test_run_passes_its_fields(shared):
    result = shared.run("cat; echo $X $PWD >&2; exit 3", stdin="in", env={"X": "é"}, cwd="/tmp")
    assert (result.stdout, result.stderr, result.exit_code) == ("in", "é /tmp\n", 3)
    assert shared.run("sleep 60", timeout=0.1).status == "timeout"
    assert shared.act(Run(command="echo model")).stdout == "model\n"


def test_on_output_gets_exact_bytes_past_max_output(shared):
    content, pieces = os.urandom(3_000_000), []
    shared.upload(content, "noise")
    result = shared.run("cat noise", max_output=10, raw=True, on_output=pieces.append)
    assert result.truncated
    assert b"".join(base64.b64decode(piece.base64) for piece in pieces) == content


def test_an_error_in_on_output_is_the_callers_and_causes_no_resend(shared):
    def fail(_):
        raise errors.Interrupted("mine")

    with pytest.raises(errors.Interrupted, match="mine"):
        shared.run("echo hi; sleep 600", id="failing-callback", on_output=fail)
    assert shared.interrupt("failing-callback").status == "cancelled"


def test_a_submitted_action_is_observed_later(shared):
    assert shared.observe(shared.submit({"kind": "run", "command": "echo later"})).stdout == "later\n"


def test_listing_pages_through_what_matches(client):
    labels = {"batch": f"{unique()} a=b&c"}
    with (
        client.conversation(image=IMAGE, labels=labels, delete=True) as first,
        client.conversation(image=IMAGE, labels=labels, delete=True) as second,
    ):
        assert {c.id for c in client.conversations(labels=labels, page_size=1)} == {first.id, second.id}
    assert list(client.conversations(labels=labels)) == []


def test_errors_are_typed(service, client, shared):
    with pytest.raises(errors.ConversationNotFound):
        client.attach("no-such-thing")
    with pytest.raises(errors.InvalidRequest, match="pattern"):
        client.attach("no?such#thing")
    with pytest.raises(errors.ProfileNotFound):
        client.create(profile=unique())
    with pytest.raises(errors.InvalidRequest, match="imag"):
        client.create(imag=IMAGE)
    with pytest.raises(errors.InvalidRequest, match="UTF-8"):
        shared.run("echo \udcff")
    with pytest.raises(errors.InvalidRequest, match="not a name"):
        client.attach(f"{shared.id}/events")
    with Client(service.url, "wrong") as stranger, pytest.raises(errors.Unauthorized):
        stranger.info()


def test_hosts_left_out_stay_and_none_unbinds(client):
    name = unique()
    client.secrets.put(name, unique(), hosts=["example.com"])
    assert client.secrets.put(name, unique()).version == 2
    assert client.secrets.get(name).hosts == ["example.com"]
    client.secrets.put(name, unique(), hosts=None)
    assert client.secrets.get(name).hosts is None
    assert client.secrets.revoke(name).revoked


def test_a_token_acts_in_its_conversation(service, shared):
    with Client(service.url, shared.token().key) as holder:
        assert holder.attach(shared.id).run("echo token").stdout == "token\n"


def test_threads_that_share_a_client_each_get_their_own_reply(shared):
    with ThreadPoolExecutor(16) as threads:
        replies = list(threads.map(lambda n: shared.run(f"echo {n}").stdout, range(100)))
    assert replies == [f"{n}\n" for n in range(100)]


@pytest.mark.anyio
async def test_the_async_client_does_the_same(service, tmp_path):
    seen = []

    async def on_output(output):
        await asyncio.sleep(0)
        seen.append(output.text)

    async with AsyncClient(service.url, service.api_key) as client:
        async with client.conversation(image=IMAGE, delete=True) as c:
            replies = await asyncio.gather(*(c.run(f"echo {n}") for n in range(200)))
            assert [reply.stdout for reply in replies] == [f"{n}\n" for n in range(200)]
            await c.run("echo live", on_output=on_output)
            assert "".join(seen) == "live\n"
            content = os.urandom(3_000_000)
            await c.upload(content, "d/big")
            await c.download_dir("d", tmp_path)
            assert await c.download("d/big") == (tmp_path / "big").read_bytes() == content
        assert c.info.teardown.verified
        assert [event.seq async for event in c.events()] == list(range(1, (await c.refresh()).last_seq + 1))


@pytest.mark.anyio
async def test_the_blocking_client_works_inside_an_event_loop(shared):
    assert shared.run("echo notebook", on_output=lambda _: None).stdout == "notebook\n"
    assert next(shared.events(follow=True)).seq == 1
