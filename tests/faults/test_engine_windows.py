"""An engine that is late, refuses, hangs, restarts, or has another installation on it."""

import re
import sqlite3
import threading
import time
from contextlib import closing, contextmanager

import pytest

from orchestrator.errors import EngineUnavailable
from tests.faults.launcher import RelayedService
from tests.faults.relay import Fault
from tests.support.service import docker
from tests.support.waiting import until

CREATE = r"POST /containers/create\?name=sbx"
START = r"POST /containers/\w+/start"
REMOVE = r"DELETE /containers/\w{64}"


@contextmanager
def meeting(service, pattern, fault=None, times=None):
    """Such calls meet the fault, or else are held until the block ends. Gives the list of them."""
    calls, over = [], threading.Event()

    def policy(request):
        if re.match(pattern, request) and len(calls) != times:
            calls.append(request)
            return fault or Fault(before=over.wait)

    service.relay.policy = policy
    try:
        yield calls
    finally:
        service.relay.policy = lambda request: None
        over.set()


@contextmanager
def engine_down(service):
    service.relay.down()
    try:
        yield
    finally:
        service.relay.up()


def begin(service, client, name, **body):
    with service.http() as http:
        assert http.post("/v1/conversations?wait=0", json={"id": name, **body}).status_code == 202
    return client.attach(name)


def failed_checks(info):
    return {check.name for check in info.teardown.checks if not check.ok} if info.teardown else set()


def happened(engine, conversation):
    return [change.what for change in engine.history(conversation.info.workspace.id)]


@pytest.mark.parametrize("sender", ["alive", "killed"])
def test_a_create_that_lands_after_its_cancel_is_removed_before_the_receipt(
    service, client, engine, name, sender
):
    with meeting(service, CREATE) as creates:
        conversation = begin(service, client, name)
        until(lambda: creates)
        assert conversation.cancel(wait=False).state == "cancelling"
        if sender == "killed":
            service.restart()
            assert until(lambda: failed_checks(conversation.refresh())) == {"no_create_unresolved"}
        assert conversation.cancel(wait=0.5).state == "cancelling"
        assert happened(engine, conversation) == []
    info = conversation.cancel()
    assert engine.sandboxes(info.workspace.id) == []
    assert (info.state, info.teardown.verified) == ("cancelled", True)
    assert until(lambda: happened(engine, conversation)) == ["created"]
    conversation.delete()
    assert not engine.has_workspace(info.workspace.id)


def test_a_create_that_lands_beside_its_successor_is_removed_and_changes_nothing(
    service, client, engine, name
):
    client.secrets.put(name, "a-value-for-this-test")
    client.profiles.put(name, secrets=[name])
    with meeting(service, CREATE, times=1) as creates:
        conversation = begin(service, client, name, profile=name)
        until(lambda: creates)
        service.restart()
        conversation.run("x=kept")
    workspace, sandbox = conversation.refresh().workspace, conversation.info.sandbox
    until(lambda: happened(engine, conversation).count("created") == 2)
    until(lambda: [box.id for box in engine.sandboxes(workspace.id)] == [sandbox.id])
    assert conversation.run("echo $x").stdout == "kept\n"
    assert happened(engine, conversation).count("started") == 1
    [version] = client.secrets.get(name).versions
    assert [grant.ended_at for grant in version.grants] == [None]
    conversation.delete()


@pytest.mark.parametrize("removal", ["is refused", "hangs", "is only said to be done"])
def test_a_cancel_stays_pending_while_the_container_exists(service, conversation, engine, removal):
    fault = {"is refused": Fault(status=500), "is only said to be done": Fault(status=200)}.get(removal)
    if not fault:
        service.settings["engine_timeout"] = 3
        service.restart()
    with meeting(service, REMOVE, fault) as removals:
        conversation.cancel(wait=False)
        until(lambda: len(removals) > 1)
        assert "sandbox_absent" in until(lambda: failed_checks(conversation.refresh()))
        info = conversation.delete(wait=0.2)
        assert (info.state, info.teardown.verified, info.workspace.deleted) == ("cancelling", False, False)
        until(lambda: "is still there" in conversation.refresh().reason)
        assert [box.running for box in engine.sandboxes(info.workspace.id)] == [True]
    until(lambda: conversation.refresh().state == "cancelled")
    assert engine.sandboxes(info.workspace.id) == engine.processes(info.workspace.id) == []


def test_the_age_of_a_pending_cleanup_survives_a_restart(service, conversation):
    with meeting(service, REMOVE, Fault(status=500)):
        conversation.cancel(wait=False)
        cancelled_by = time.time()
        service.restart()
        least, metrics = time.time() - cancelled_by, service.metrics()
        assert (metrics["cleanups_pending"], metrics["conversations cancelling"]) == (1, 1)
        assert metrics["cleanup_age_seconds"] >= least
    conversation.cancel()
    assert [service.metrics()[name] for name in ("cleanups_pending", "cleanup_age_seconds")] == [0, 0]


@pytest.mark.parametrize("call", [CREATE, START], ids=["create", "start"])
def test_an_engine_that_keeps_refusing_gives_an_action_its_reason(service, conversation, engine, call):
    with meeting(service, call, Fault(status=500)) as calls:
        engine.strike(*engine.sandboxes(conversation.info.workspace.id), remove=True)
        until(lambda: calls)
        observation = conversation.run("touch ran")
        assert (observation.status, observation.error.code) == ("error", "engine_unavailable")
        assert "injected fault" in observation.error.message
        assert len(calls) < 30, "it does not back off"
    until(lambda: conversation.refresh().state == "running")
    assert conversation.run("ls").stdout == ""


def test_a_create_is_refused_while_the_engine_is_down_and_leaves_nothing(service, client, engine, name):
    before = set(engine.everything())
    with engine_down(service), pytest.raises(EngineUnavailable, match="Docker engine"):
        client.create(id=name)
    assert name not in [known.id for known in client.conversations(deleted=True)]
    assert set(engine.everything()) <= before
    with client.conversation(id=name, delete=True) as conversation:
        assert conversation.run("echo back").stdout == "back\n"


def test_after_an_engine_restart_work_goes_on_in_the_same_workspace(service, conversation):
    running = conversation.submit({"kind": "run", "command": "x=lost; echo ran >>count; sleep 9999"})
    until(lambda: docker("exec", conversation.info.sandbox.id, "cat", "count", check=False))
    with engine_down(service):
        docker("stop", conversation.info.sandbox.id)
        until(lambda: "Docker engine" in (conversation.refresh().reason or ""))
    lost = conversation.observe(running)
    assert lost.status == "outcome_unknown"
    assert "died" in lost.error.message
    after = conversation.run("cat count; echo $x")
    assert (after.stdout, after.reset.generation) == ("ran\n\n", 2)


def test_an_action_that_cannot_get_a_sandbox_from_the_engine_says_so_and_never_runs(service, conversation):
    conversation.pause()
    with engine_down(service):
        observation = conversation.run("touch ran")
    assert (observation.status, observation.error.code) == ("error", "engine_unavailable")
    until(lambda: conversation.refresh().state == "running")
    assert conversation.run("ls").stdout == ""


def test_two_installations_on_one_engine_leave_each_other_alone(client, name):
    with client.conversation(id=name, delete=True) as ours, RelayedService() as other:
        ours.run("x=ours; echo ours >file")
        with other.client() as other_client:
            theirs = other_client.create(id=name)
            assert theirs.run("echo $x; ls").stdout == "\n"
            other.restart()  # It sweeps as it starts.
            for verification in (client.verify(), other_client.verify()):
                assert verification.differences == []
            assert other_client.verify().sandboxes == 1
            theirs.delete()
        assert ours.run("echo $x; cat file").stdout == "ours\nours\n"


def test_a_refusal_by_the_engine_has_a_code_that_the_sdk_knows(service):
    with meeting(service, "GET /images/", Fault(status=500)), service.http() as http:
        reply = http.post("/v1/conversations", json={"image": "example.com/never-asked-for"})
    assert (reply.status_code, reply.json()["error"]["code"]) == (503, "engine_unavailable")


@pytest.fixture
def warm(service, client, name):
    """Waits until the pool's sandbox of that generation has booted, and gives its workspace's id."""
    query = "SELECT key FROM conversations WHERE profile = ? AND json_extract(record, '$.generation') = ?"
    client.profiles.put(name, warm=1)
    with closing(sqlite3.connect(f"file:{service.state_dir}/store.db?mode=ro", uri=True)) as store:
        yield lambda generation: until(lambda: store.execute(query, (name, generation)).fetchall())[0][0]
    client.profiles.put(name, warm=0)


def test_a_warm_sandbox_that_fails_leaves_no_workspace(service, engine, warm):
    workspace = warm(1)
    with meeting(service, START, Fault(status=400)):
        engine.strike(*engine.sandboxes(workspace), remove=False)
        until(lambda: not engine.has_workspace(workspace))


def test_the_death_of_a_warm_sandbox_is_no_reset_for_whoever_claims_it(client, engine, warm, name):
    engine.strike(*engine.sandboxes(warm(1)), remove=False)
    workspace = warm(2)
    with client.conversation(profile=name, delete=True) as conversation:
        assert conversation.info.workspace.id == workspace
        assert conversation.run("true").reset is None
