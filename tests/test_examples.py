"""The example agent, against a local endpoint that follows a script. No model is involved."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.conversations import exists, held_until, logged
from tests.support.receiver import receiver
from tests.support.waiting import until

AGENT = Path(__file__).parents[1] / "examples/react_agent.py"


def scripted(request):
    last = request.json["messages"][-1]["content"]
    if last != "do \x1b[31mit":
        return {"choices": [{"message": {"role": "assistant", "content": f"Heard: {last}"}}]}
    call = {
        "id": "1",
        "type": "function",
        "function": {"name": "shell", "arguments": json.dumps({"command": held_until("go")})},
    }
    return {"choices": [{"message": {"role": "assistant", "content": "I will wait.", "tool_calls": [call]}}]}


def test_the_agent_takes_a_turn_is_steered_and_the_trace_explains_it(service, client):
    with receiver(scripted) as url, client.conversation(delete=True) as conversation:
        environment = service.environment() | {
            "ORCHESTRATOR_URL": service.url,
            "OPENAI_BASE_URL": url,
            "MODEL": "script",
        }

        def ctl(*arguments):
            return subprocess.check_output([*service.launcher, *arguments], env=environment, text=True)

        ctl("send", conversation.id, "do \x1b[31mit")
        assert "for a worker to claim a turn" in ctl("trace", conversation.id, "--why")
        with subprocess.Popen(
            [sys.executable, AGENT, conversation.id], env=environment, stdout=subprocess.PIPE, text=True
        ) as agent:
            try:
                until(lambda: exists(conversation, "go.begun"))
                conversation.send("turn left", "steer")
                conversation.submit({"kind": "run", "command": "true"})
                why = ctl("trace", conversation.id, "--why")
                conversation.upload(b"", "go")
                until(lambda: logged(conversation, "finish"))
            finally:
                conversation.cancel()
            assert agent.communicate()[0] == "Heard: turn left\n"
        drawn = ctl("trace", conversation.id)
        exported = [
            json.loads(line) for line in ctl("trace", conversation.id, "--json", "--follow").splitlines()
        ]
        assert len(exported) == conversation.refresh().last_seq

    inbox, turn, thought, action = (
        next(e for e in exported if e["kind"] == k) for k in ("inbox", "turn", "thought", "action")
    )
    assert [event["cause"] for event in (turn, thought, action)] == [
        inbox["seq"],
        turn["seq"],
        thought["seq"],
    ]
    assert (inbox["tick"], action["tick"], action["duration"] > 0) == (1, 1, True)
    assert f"is queued behind #{action['seq']}" in why
    assert f"behind turn t{turn['seq']}" in why
    assert (
        f"\n     └─ #{thought['seq']} thought: I will wait.\n        └─ #{action['seq']} action: run touch"
        in drawn
    )
    assert "\x1b" not in drawn
    print(drawn)
