import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.conversations import held_until


@pytest.fixture
def conversation(client):
    with client.conversation(delete=True) as conversation:
        yield conversation


def frames(response):
    frame = {}
    for line in response.iter_lines():
        if line and not line.startswith(":"):
            name, _, value = line.partition(": ")
            frame[name] = value
        elif frame:
            yield frame
            frame = {}


def test_every_action_observation_and_state_is_an_event_with_its_cause(conversation):
    conversation.run("printf 'a\\0b'")
    conversation.cancel()
    events = list(conversation.events())
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    assert [e.data["state"] for e in events if e.kind == "state"] == [
        "starting",
        "running",
        "cancelling",
        "cancelled",
    ]
    action, observation = (next(e for e in events if e.kind == kind) for kind in ("action", "observation"))
    assert (action.source, observation.source, observation.cause) == ("client", "sandbox", action.seq)
    assert observation.data["stdout"] == "a\0b"
    assert all(event.source == "client" or event.cause < event.seq for event in events)


def test_subscribers_that_join_at_any_time_see_the_same_log(conversation):
    with ThreadPoolExecutor(5) as pool:
        followers = []
        for _ in range(5):
            followers.append(pool.submit(lambda: list(conversation.events(follow=True))))
            for _ in range(10):
                conversation.run("true")
        conversation.cancel()
        assert [follower.result() for follower in followers] == [list(conversation.events())] * 5


def test_live_output_is_transient_and_lies_between_action_and_observation(service, conversation):
    url = f"/v1/conversations/{conversation.id}/events"
    headers = {"Accept": "text/event-stream", "Last-Event-ID": str(conversation.refresh().last_seq)}
    seen = []
    with service.http() as http, http.stream("GET", url, params={"output": True}, headers=headers) as stream:
        conversation.submit({"kind": "run", "command": f"echo hi; {held_until('go')}"})
        for frame in frames(stream):
            data = json.loads(frame["data"])
            seen.append(data.get("kind", frame["event"]))
            if frame["event"] == "output":
                assert ("id" in frame, data["transient"], data["text"]) == (False, True, "hi\n")
                conversation.upload(b"", "go")
            if seen[-1] == "observation":
                break
    assert [kind for kind in seen if kind != "file"] == ["action", "output", "observation"]
    assert "output" not in {event.kind for event in conversation.events()}


def test_a_subscriber_that_reads_nothing_delays_nobody_and_a_page_is_bounded(service, conversation):
    request = (
        f"GET /v1/conversations/{conversation.id}/events?output=true HTTP/1.1\r\nHost: x\r\n"
        f"Authorization: Bearer {service.api_key}\r\nAccept: text/event-stream\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", service.settings["port"])) as stalled:
        stalled.sendall(request.encode())
        assert stalled.recv(12) == b"HTTP/1.1 200"
        for _ in range(12):
            assert conversation.run("head -c 3M /dev/zero | tr '\\0' x").status == "ok"
        assert conversation.cancel().teardown.verified
    with service.http() as http:
        page = http.get(f"/v1/conversations/{conversation.id}/events")
    assert page.json()["more"]
    assert len(page.content) < 6 << 20
    assert sum(event.kind == "observation" for event in conversation.events()) == 12
