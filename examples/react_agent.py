"""A small ReAct agent for any OpenAI-compatible endpoint.

    export OPENAI_BASE_URL=https://llm.example.com/v1 OPENAI_API_KEY=... MODEL=...
    sandboxctl start --id work
    python examples/react_agent.py work &
    sandboxctl send work "Write fizzbuzz.py and run it"
    sandboxctl send work --mode steer "Stop at 20"
    sandboxctl trace work

It works until the conversation ends. If it is killed, the next one picks up its turn.
"""

import json
import os
import sys

import httpx

from orchestrator import Client

MAX_STEPS = 30
SYSTEM = "You work in a Linux sandbox. Use the shell, and answer briefly when you are done."
SHELL = {
    "type": "function",
    "function": {
        "name": "shell",
        "description": "Run a bash command. The shell keeps its state.",
        "parameters": {
            "type": "object",
            "properties": {"command": {"type": "string"}},
            "required": ["command"],
        },
    },
}


def ask(model, history):
    reply = model.post(
        "chat/completions", json={"model": os.environ["MODEL"], "messages": history, "tools": [SHELL]}
    )
    return reply.raise_for_status().json()["choices"][0]["message"]


def user(text):
    return {"role": "user", "content": text}


def use_tool(conversation, call, cause):
    """The text for the model, and the observation if there is one."""
    try:
        command = str(json.loads(call["function"]["arguments"])["command"])
    except (ValueError, KeyError, TypeError):
        return 'Give the arguments as {"command": "..."}.', None
    seen = conversation.act({"kind": "run", "command": command, "max_output": 8000, "cause": cause})
    return f"{seen.status}, exit code {seen.exit_code}\n{seen.stdout}{seen.stderr}", seen


def take_turn(conversation, model, history, turn):
    """The reply, or None if the turn was interrupted."""
    history += [user(message.text) for message in turn.messages]
    if done := [event.data for event in turn.events if event.kind in ("action", "observation")]:
        history.append(user(f"An earlier attempt got this far. Do not repeat it:\n{json.dumps(done)}"))
    for _ in range(MAX_STEPS):
        history.append(answer := ask(model, history))
        if not answer.get("tool_calls"):
            return answer["content"]
        thought = conversation.append("thought", answer.get("content") or "")
        observations = []
        for call in answer["tool_calls"]:
            text, seen = use_tool(conversation, call, thought.seq)
            history.append({"role": "tool", "tool_call_id": call["id"], "content": text})
            observations += [seen] if seen else []
        history += [user(message.text) for seen in observations for message in seen.messages]
        if any(seen.error and seen.error.code == "turn_over" for seen in observations):
            return None
    return f"I stopped after {MAX_STEPS} steps."


def main(conversation_id):
    headers = {"Authorization": f"Bearer {os.environ.get('OPENAI_API_KEY', 'none')}"}
    history = [{"role": "system", "content": SYSTEM}]
    with (
        Client() as client,
        httpx.Client(base_url=os.environ["OPENAI_BASE_URL"], headers=headers, timeout=600) as model,
    ):
        conversation = client.attach(conversation_id)
        for turn in conversation.turns():
            if (reply := take_turn(conversation, model, history, turn)) is not None:
                conversation.finish(reply)
                print(reply, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
