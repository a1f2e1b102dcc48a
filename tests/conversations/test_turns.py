import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.sync.client import connect

from orchestrator import AsyncClient, errors
from tests.support.conversations import begin, logged
from tests.support.service import Service
from tests.support.waiting import until


@pytest.fixture
def conversation(client):
    with client.conversation(delete=True) as conversation:
        yield conversation


def texts(carrier):
    return [message.text for message in carrier.messages]


@pytest.fixture
def turns(conversation):
    """The turns that follow one which is running now."""
    conversation.send("first")
    turns = conversation.turns(idle=0)
    assert texts(next(turns)) == ["first"]
    return turns


def test_collect_makes_one_turn_of_all_that_waited(conversation, turns):
    for text in "abc":
        conversation.send(text)
    assert conversation.run("true").messages == []
    assert [texts(turn) for turn in turns] == [["a", "b", "c"]]


def test_a_followup_is_a_turn_of_its_own_in_order(conversation, turns):
    for text, mode in (("a", "followup"), ("b", "followup"), ("c", "collect"), ("d", "collect")):
        conversation.send(text, mode)
    assert [texts(turn) for turn in turns] == [["a"], ["b"], ["c", "d"]]


def test_steer_comes_with_the_turns_next_observation_or_else_follows(client, conversation, turns):
    conversation.send("now", "steer")
    assert client.attach(conversation.id).run("true").messages == [], "a bystander must not swallow it"
    assert texts(conversation.run("true")) == ["now"]
    assert conversation.run("true").messages == []
    conversation.send("late", "steer")
    assert [texts(turn) for turn in turns] == [["late"]]


def test_steer_backlog_steers_and_is_kept(conversation, turns):
    conversation.send("both", "steer-backlog")
    assert [texts(conversation.run("true")) for _ in range(2)] == [["both"], []]
    assert [texts(turn) for turn in turns] == [["both"]]


def test_interrupt_stops_action_and_turn_goes_first_and_keeps_the_sandbox(conversation, turns):
    conversation.run("V=kept")
    running = begin(conversation, "true")
    conversation.send("waited")
    conversation.send("stop", "interrupt")
    assert conversation.observe(running).status == "cancelled"
    assert conversation.run("touch late").error.code == "turn_over"
    assert texts(next(turns)) == ["stop"]
    assert conversation.run("echo $V; ls").stdout == "kept\ngo.begun\n"
    assert [texts(turn) for turn in turns] == [["waited"]]
    assert [e.data["status"] for e in logged(conversation, "turn")][:2] == ["started", "interrupted"]


def test_plain_http_takes_turns_one_at_a_time_and_drops_a_repeated_id(service, conversation):
    with service.http() as http:

        def post(path, **body):
            return http.post(f"/v1/conversations/{conversation.id}/{path}", json=body or None)

        assert post("turns").status_code == 204
        assert post("messages", id="m", text="a\0").json() == post("messages", id="m", text="a\0").json()
        assert post("messages", id="m", text="other").status_code == 409
        turn = post("turns").json()
        assert [(message["id"], message["text"]) for message in turn["messages"]] == [("m", "a\0")]
        post("messages", text="turn", mode="steer")
        post("messages", text="next", mode="followup")
        assert post("turns").status_code == 204
        assert post("actions", kind="run", command="true").json()["messages"][0]["text"] == "turn"
        assert [post(f"turns/{t}/finish").status_code for t in (turn["id"], turn["id"], "t1")] == [
            200,
            200,
            404,
        ]
        assert post("turns").json()["messages"][0]["text"] == "next"


def test_a_dead_workers_turn_is_offered_again_with_what_it_did(service, client, name):
    client.profiles.put(name, inbox={"lease": 2})
    with client.conversation(profile=name, delete=True) as conversation, service.http() as dead:
        conversation.send("task")
        base = f"/v1/conversations/{conversation.id}"
        first = dead.post(f"{base}/turns?claim=dead").json()
        step = {"kind": "run", "command": "echo x >>log", "id": "step"}
        dead.post(f"{base}/actions", json=step | {"turn": first["id"], "attempt": 1})

        for turn in conversation.turns(idle=60):
            assert (turn.id, turn.attempt, texts(turn)) == (first["id"], 2, ["task"])
            assert [event.kind for event in turn.events] == ["action", "observation", "turn"]
            assert conversation.act(step).status == "ok"
            late = {"kind": "run", "command": "echo y >>log", "turn": turn.id, "attempt": 1}
            assert dead.post(f"{base}/actions", json=late).json()["status"] == "cancelled"
            assert dead.post(f"{base}/turns/{turn.id}/finish", json={"attempt": 1}).status_code == 409
            conversation.finish("done")
            break
        assert conversation.read("log").content == "x\n"
        assert [event.data["text"] for event in logged(conversation, "finish")] == ["done"]


@pytest.mark.anyio
async def test_a_worker_that_only_thinks_keeps_its_lease(service, name):
    async with AsyncClient(service.url, service.api_key) as client:
        await client.profiles.put(name, inbox={"lease": 3})
        async with client.conversation(profile=name, delete=True) as conversation:
            await conversation.send("task")
            rival = await client.attach(conversation.id)
            async for _ in conversation.turns(idle=0):
                assert [turn async for turn in rival.turns(idle=4.5)] == []
            seen = asyncio.Queue()
            stop = conversation.subscribe(seen.put)
            assert (await seen.get()).seq == 1
            stop()


def test_the_global_limit_holds_back_another_conversations_turn():
    with Service(max_turns=1) as service, service.client() as client, ThreadPoolExecutor(1) as pool:
        one, two = client.create(), client.create()
        for conversation in (one, two):
            conversation.send("task", "followup")
        running = one.turns()
        next(running)
        assert list(two.turns(idle=0.3)) == []
        waiting = pool.submit(next, two.turns())
        one.finish()
        assert texts(waiting.result()) == ["task"]


@pytest.mark.parametrize(("overflow", "kept"), [("refuse", ["a", "b"]), ("drop_oldest", ["b", "c"])])
def test_at_the_cap_a_message_is_refused_or_the_drop_is_logged(client, name, overflow, kept):
    client.profiles.put(name, inbox={"cap": 2, "overflow": overflow})
    with client.conversation(profile=name, delete=True) as conversation:
        for text in "ab":
            conversation.send(text, id=text)
        if overflow == "refuse":
            with pytest.raises(errors.OverCapacity, match="inbox"):
                conversation.send("c")
        else:
            conversation.send("c")
            assert logged(conversation, "overflow")[0].data["messages"] == ["a"]
        assert [texts(turn) for turn in conversation.turns(idle=0)] == [kept]


def test_the_agents_events_have_causes_and_cannot_pass_for_the_services(service, conversation):
    thought = conversation.append("thought", "look first", id="a")
    assert conversation.append("thought", "look first", id="a") == thought
    conversation.act({"kind": "run", "command": "true", "cause": thought.seq})
    assert (logged(conversation, "thought")[0].source, logged(conversation, "action")[0].cause) == (
        "agent",
        thought.seq,
    )
    with pytest.raises(errors.InvalidRequest, match="cause"):
        conversation.append("thought", cause=999)
    with service.http() as http:
        for forged in (
            {"kind": "observation"},
            {"kind": "state"},
            {"kind": "thought", "source": "orchestrator"},
        ):
            assert http.post(f"/v1/conversations/{conversation.id}/events", json=forged).status_code == 422


def test_a_callback_that_raises_or_hangs_affects_no_other(conversation):
    release, raised, seen = threading.Event(), [], []
    conversation.subscribe(lambda _: release.wait())
    conversation.subscribe(lambda event: (raised.append(event.seq), 1 / 0))
    conversation.subscribe(lambda event: seen.append(event.seq))
    conversation.run("true")
    last = conversation.cancel().last_seq
    until(lambda: seen == raised == list(range(1, last + 1)))
    release.set()


def test_on_a_socket_events_and_control_frames_are_different_types(service, conversation):
    url = f"ws{service.url.removeprefix('http')}/v1/conversations/{conversation.id}/events?after=1"
    with connect(
        url, additional_headers={"Authorization": f"Bearer {service.api_key}"}, proxy=None
    ) as socket:
        conversation.run("true")
        last = conversation.cancel().last_seq
        frames = [json.loads(frame) for frame in socket]
    assert [frame["event"]["seq"] for frame in frames if frame["type"] == "event"] == list(range(2, last + 1))
    assert frames[-1] == {"type": "control", "control": "end"}
