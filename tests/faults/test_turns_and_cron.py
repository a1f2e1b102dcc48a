"""Messages, a worker and two schedules go on while the service is killed, alone or as one of two replicas."""

import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.support.conversations import logged
from tests.support.postgres import needs_postgres, new_database
from tests.support.service import Service
from tests.support.waiting import until


def talk(conversation, stop):
    chance, sent = random.Random(1), []
    while not stop.wait(0.1):
        mode = chance.choice(["collect", "collect", "followup", "steer"])
        sent.append((conversation.send("", mode, id=f"m{len(sent)}").id, mode))
    return sent


def work(conversation, got):
    for turn in conversation.turns():
        got += [message.id for message in turn.messages]
        got += [message.id for message in conversation.run(f"echo {turn.id} >>turns").messages]


@pytest.mark.parametrize(("replicas", "kills"), [(1, 12), pytest.param(2, 4, marks=needs_postgres)])
def test_no_message_turn_or_firing_is_lost_or_doubled(replicas, kills):
    chance, stop, got = random.Random(2), threading.Event(), []
    with ExitStack() as stack:
        shared = (
            {"database_url": stack.enter_context(new_database()), "master_key": "k" * 40}
            if replicas > 1
            else {}
        )
        services = [stack.enter_context(Service(**shared))]
        services += [
            stack.enter_context(Service(state_dir=services[0].state_dir, **shared))
            for _ in range(replicas - 1)
        ]
        client = stack.enter_context(services[0].client(patience=120))
        client.profiles.put("p", inbox={"cap": 1000, "debounce": 0})
        conversation = client.create(profile="p")
        client.schedules.put("say", "* * * * * *", conversation=conversation.id, message={"text": ""})
        client.schedules.put(
            "do",
            "* * * * * *",
            conversation=conversation.id,
            action={"kind": "run", "command": "echo >>fired"},
        )
        pool = stack.enter_context(ThreadPoolExecutor(2))
        stack.callback(conversation.cancel)
        stack.callback(stop.set)
        talking, working = (
            pool.submit(talk, client.attach(conversation.id), stop),
            pool.submit(work, client.attach(conversation.id), got),
        )

        for _ in range(kills):
            goal = len(got) + chance.randint(1, 5)
            until(lambda goal=goal: len(got) >= goal or working.done())
            chance.choice(services).restart()
        stop.set()
        sent = talking.result()
        for schedule in ("say", "do"):
            client.schedules.delete(schedule)
        until(
            lambda: (
                {event.data["id"] for event in logged(conversation, "inbox")} <= set(got) or working.done()
            )
        )
        files = conversation.run("wc -l <fired; cat turns", id="last").stdout.split()
        actions = [event.data["id"] for event in logged(conversation, "action")]

        assert not working.done(), working.exception()
        assert max(Counter(got).values()) == max(Counter(files[1:]).values()) == 1
        assert {id for id, _ in sent} <= set(got)
        in_order = [id for id, mode in sent if mode != "steer"]
        assert [id for id in got if id in in_order] == in_order
        assert any(id.startswith("cron-") for id in got)
        assert int(files[0]) == sum(id.startswith("cron-") for id in actions[: actions.index("last")]) > 0
        assert len(set(actions)) == len(actions)
