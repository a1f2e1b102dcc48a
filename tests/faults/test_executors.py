"""Executors that have to be replaced although their sandbox runs."""

import re
import shutil
import sys
from pathlib import Path

import pytest

import action_executor
from orchestrator.conversations import dispatch, link, provisioning
from orchestrator.errors import SandboxFailed
from tests.support.service import Service, docker
from tests.support.waiting import until

SOURCES = Path(action_executor.__file__).parent.parent


def test_an_executor_of_an_older_revision_is_replaced_between_actions(tmp_path):
    shutil.copytree(SOURCES / "action_executor", tmp_path / "action_executor")
    protocol = tmp_path / "action_executor/protocol.py"
    protocol.write_text(re.sub(r"REVISION = \d+", "REVISION = 0", protocol.read_text()))
    older = Service(
        env={"PYTHONPATH": f"{tmp_path}:{SOURCES}"}, launcher=[sys.executable, "-P", "-m", "orchestrator"]
    )
    with older as service, service.client() as client:
        conversation = client.create()
        commands = [
            "x=old; touch began; echo waiting; until [ -e go ]; do sleep 0.05; done; echo $x",
            "echo $x; ls",
        ]
        running, queued = (conversation.submit({"kind": "run", "command": command}) for command in commands)
        old = conversation.info.sandbox.id
        until(lambda: docker("exec", old, "ls"))
        service.env = {"PYTHONPATH": str(SOURCES)}
        service.restart()
        # Its output shows that the new service has adopted the old executor, with the action under way.
        first = conversation.observe(
            running, on_output=lambda _: docker("exec", old, "touch", "go", check=False)
        )
        second = conversation.observe(queued)
    assert (first.status, first.stdout, first.reset) == ("ok", "waiting\nold\n", None)
    assert (second.stdout, second.reset.generation) == ("\nbegan\ngo\n", 2)
    assert "another release" in second.reset.cause


def expect_another_revision():
    link.REVISION = provisioning.REVISION = 999


def test_new_executors_of_another_revision_fail_the_create(service, client):
    service.patch = expect_another_revision
    service.restart()
    with pytest.raises(SandboxFailed, match="another release"):
        client.create()


def less_grace():
    dispatch.GRACE = 0.5
    link.ANSWER_SECONDS = provisioning.ANSWER_SECONDS = 2


def test_a_hung_executor_is_replaced_and_its_action_never_runs_again(service, conversation, engine):
    service.patch = less_grace
    service.restart()
    conversation.run("echo kept >file")
    docker("kill", "--signal", "STOP", hung := conversation.info.sandbox.id)
    lost = conversation.run("touch ran", timeout=0.5)
    assert lost.status == "outcome_unknown"
    assert "stopped answering" in lost.error.message
    after = conversation.run("ls; cat file")
    assert (after.stdout, after.reset.generation) == ("file\nkept\n", 2)
    assert hung not in [box.id for box in engine.sandboxes()]


def test_a_hung_executor_is_replaced_under_an_upload(service, conversation):
    service.settings |= {"engine_timeout": 5, "disk_check_interval": 0.2}
    service.patch = less_grace
    service.restart()
    conversation.run("true")
    docker("kill", "--signal", "STOP", conversation.info.sandbox.id)
    conversation.upload(b"whole", "file")
    after = conversation.run("cat file")
    assert (after.stdout, after.reset.generation) == ("whole", 2)


def test_a_hung_executor_does_not_hold_up_a_cancel(conversation, engine):
    docker("kill", "--signal", "STOP", conversation.info.sandbox.id)
    action = conversation.submit({"kind": "run", "command": "true"})
    assert conversation.cancel().teardown.verified
    assert engine.sandboxes(conversation.info.workspace.id) == []
    assert conversation.observe(action).status == "cancelled"
