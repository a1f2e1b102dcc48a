import hmac
import sys
import threading
from contextlib import ExitStack

import pytest

from orchestrator import errors
from tests.support.conversations import begin, exists, logged, reaches
from tests.support.leaks import plant
from tests.support.receiver import receiver
from tests.support.service import Service
from tests.support.waiting import until

SIGNING = "the-signing-secret"


@pytest.fixture
def hooked(client, name):
    """Makes a profile of (points, function) pairs, each behind a webhook that checks its signature."""

    def verified(function):
        def answer(request):
            signed = request.headers["X-Sandbox-Timestamp"].encode() + b"." + request.body
            assert (
                request.headers["X-Sandbox-Signature"]
                == "sha256=" + hmac.new(SIGNING.encode(), signed, "sha256").hexdigest()
            )
            return function(request.json)

        return answer

    def make(*hooks, timeout=60):
        client.secrets.put("SIGNING", SIGNING)
        entries = [
            {
                "on": on.split(),
                "url": stack.enter_context(receiver(verified(function))),
                "secret": "SIGNING",
                "timeout": timeout,
            }
            for on, function in hooks
        ]
        client.profiles.put(name, hooks=entries)
        return client.conversation(id=name, profile=name, delete=True)

    with ExitStack() as stack:
        yield make


def wrap(word):
    return lambda call: {
        "decision": "rewrite",
        "action": call["action"] | {"command": f"echo {word}; {call['action']['command']}"},
    }


def test_hooks_run_in_order_and_a_rewrite_keeps_the_original(hooked):
    with hooked(("before_action", wrap("first")), ("before_action", wrap("second"))) as conversation:
        assert conversation.run("echo own").stdout == "second\nfirst\nown\n"
        (action,), decisions = logged(conversation, "action"), logged(conversation, "hook")
    assert action.data["command"] == decisions[0].data["original"]["command"] == "echo own"
    assert [(event.source, event.cause) for event in decisions] == [("hook", action.seq)] * 2


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (lambda _: {"decision": "deny", "reason": "not today"}, "not today"),
        (lambda _: 1 / 0, "500"),
        (lambda _: {"decision": "maybe"}, "no decision"),
        (lambda _: {"decision": "rewrite", "action": {"kind": "run"}}, "no valid rewrite"),
        (lambda _: threading.Event().wait(6), "did not answer"),
    ],
    ids=["denies", "fails", "babbles", "rewrites badly", "times out"],
)
def test_a_hook_that_denies_fails_or_times_out_keeps_the_action_from_running(hooked, answer, reason):
    with hooked(("before_action", answer), timeout=1 if reason == "did not answer" else 60) as conversation:
        denied = conversation.run("touch ran")
        assert denied.status == "denied"
        assert reason in denied.error.message
        assert not exists(conversation, "ran")


def test_hooks_see_masked_data_and_what_they_leave_alone_stays_real(client, hooked):
    value, seen = plant(), []
    client.secrets.put("HOOKED", value)

    def shorten(call):
        seen.append(call)
        return (
            {"decision": "rewrite", "action": call["action"] | {"timeout": 30}}
            if call["point"] == "before_action"
            else None
        )

    with hooked(("before_action after_action", shorten)) as conversation:
        assert conversation.run(f"echo {value} | tee >(cat >&2) | wc -c").stdout == f"{len(value) + 1}\n"
    assert len(seen) == 2
    assert value not in str(seen)


def test_a_rewritten_observation_is_all_that_the_caller_sees_even_live(hooked):
    def redact(call):
        return {"decision": "rewrite", "observation": call["observation"] | {"stdout": "redacted"}}

    with hooked(("after_action", redact)) as conversation:
        live = []
        assert conversation.run("echo private", on_output=live.append).stdout == "redacted"
        assert [output.text for output in live] == ["redacted"]
        assert logged(conversation, "hook")[0].data["original"]["stdout"] == "private\n"


def test_an_error_hook_goes_on_or_stops_and_the_end_hook_is_told(hooked):
    ends = []

    def on_error(call):
        return {"decision": "deny" if call["observation"]["status"] == "timeout" else "allow"}

    with hooked(("error", on_error), ("end", ends.append)) as conversation:
        assert conversation.read("missing").status == "error"
        assert conversation.run("sleep 60", timeout=0.1).status == "timeout"
        assert "denied" in reaches(conversation, "cancelled").reason
    assert [call["conversation"]["id"] for call in ends] == [conversation.id]


def test_a_start_hook_may_refuse_and_no_sandbox_is_made(client, hooked, name):
    with (
        pytest.raises(errors.Denied, match="over budget"),
        hooked(("start", lambda _: {"decision": "deny", "reason": "over budget"})),
    ):
        pass
    refused = client.attach(name)
    assert (refused.info.state, refused.info.sandbox.id) == ("failed", None)
    assert logged(refused, "hook")[0].data["decision"] == "deny"


def test_a_message_may_be_rewritten_or_denied(hooked):
    def filter_(call):
        text = call["message"]["text"]
        return (
            {"decision": "deny"}
            if text == "spam"
            else {"decision": "rewrite", "message": {"text": text.upper()}}
        )

    with hooked(("message", filter_)) as conversation:
        with pytest.raises(errors.Denied):
            conversation.send("spam")
        conversation.send("hello")
        assert [[m.text for m in turn.messages] for turn in conversation.turns(idle=0)] == [["HELLO"]]


def test_cancel_does_not_wait_for_a_hook_and_deleting_the_profile_does_not_lift_it(client, hooked, name):
    asked, release = threading.Event(), threading.Event()
    with hooked(("before_action", lambda _: asked.set() or release.wait()), timeout=600) as conversation:
        client.profiles.delete(name)
        action = conversation.submit({"kind": "run", "command": "true"})
        until(asked.is_set)
        assert conversation.cancel().teardown.verified
        assert conversation.observe(action).status == "cancelled"
    release.set()


HANDLERS = """
def wrap(call):
    call["action"]["command"] = "echo hooked; " + call["action"]["command"]
    return {"decision": "rewrite", "action": call["action"]}

async def broken(call):
    raise RuntimeError
"""


def test_entry_points_are_hooks_and_a_restart_does_not_rewrite_twice(tmp_path):
    (tmp_path / "handlers.py").write_text(HANDLERS)
    (info := tmp_path / "handlers-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: handlers\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[sandbox_orchestrator.hooks]\nwrap = handlers:wrap\nbroken = handlers:broken\n"
    )
    launcher = [
        sys.executable,
        "-c",
        f"import sys; sys.path.append({str(tmp_path)!r}); import orchestrator.cli as c; c.main()",
    ]
    with Service(launcher=launcher, max_running_actions=1) as service, service.client() as client:
        with pytest.raises(errors.InvalidRequest, match="No hook nope"):
            client.profiles.put("p", hooks=[{"on": ["start"], "name": "nope"}])
        client.profiles.put("broken", hooks=[{"on": ["start"], "name": "broken"}])
        with pytest.raises(errors.Denied, match="RuntimeError"):
            client.create(profile="broken")

        client.profiles.put("p", hooks=[{"on": ["before_action"], "name": "wrap"}])
        hog, conversation = client.create(), client.create(profile="p")
        hogging = begin(hog, "true")
        action = conversation.submit({"kind": "run", "command": "echo own"})
        until(lambda: logged(conversation, "hook"))
        service.restart()
        hog.interrupt(hogging)
        assert conversation.observe(action).stdout == "hooked\nown\n"
