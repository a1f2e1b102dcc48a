"""Sandboxes that die, identities that differ, and a service that is killed."""

import shutil
import signal
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from orchestrator import errors
from tests.support.backends import BACKENDS
from tests.support.conversations import begin, exists, held_until, reaches
from tests.support.service import Service, docker
from tests.support.waiting import until

EVERYTHING = ["processes", "shell_state", "files_outside_workspace"]


@pytest.fixture
def conversation(client):
    with client.conversation(delete=True) as conversation:
        yield conversation


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
@pytest.mark.parametrize("settings", BACKENDS)
def test_a_restart_adopts_the_shell_and_finishes_the_lane(settings, how):
    with Service(**settings) as service, service.client() as client, ThreadPoolExecutor(2) as pool:
        conversation = client.create()
        conversation.run("V=kept; sleep 300 &")
        follower = pool.submit(lambda: list(conversation.events(follow=True)))
        waiting = pool.submit(conversation.run, f"echo ran >>log; {held_until('go')}; echo result")
        until(lambda: exists(conversation, "go.begun"))
        queued = conversation.submit({"kind": "run", "command": "cat log; echo $V; kill %1"})

        service.stop(how)
        service.start()
        conversation.upload(b"", "go")

        assert waiting.result().stdout == "result\n"
        after = conversation.observe(queued)
        assert (after.stdout, after.exit_code, after.reset) == ("ran\nkept\n", 0, None)
        assert conversation.cancel().sandbox.generation == 1
        assert follower.result() == list(conversation.events())


def test_a_result_from_while_the_service_was_down_is_collected_and_a_lost_one_is_unknown():
    with Service() as service, service.client() as client:
        lucky, unlucky = client.create(), client.create()
        actions = [begin(c, "touch ended; echo result") for c in (lucky, unlucky)]
        service.kill()
        docker("exec", lucky.info.sandbox.id, "sh", "-c", "touch go; until test -e ended; do sleep .02; done")
        docker("kill", unlucky.info.sandbox.id)
        service.start()
        assert lucky.observe(actions[0]).stdout == "result\n"
        assert unlucky.observe(actions[1]).status == "outcome_unknown"
        assert unlucky.run("ls").stdout == "go.begun\n"


@pytest.mark.parametrize(
    ("death", "cause"), [(("kill",), "137"), (("rm", "-f"), "sandbox"), (("restart", "-t0"), "sandbox")]
)
def test_a_dead_sandbox_is_told_truthfully_and_replaced_on_the_same_workspace(conversation, death, cause):
    conversation.run("V=1; echo w >w; echo t >/tmp/t")
    action, before = begin(conversation, "true"), conversation.info
    docker(*death, before.sandbox.id, check=False)

    lost = conversation.observe(action)
    assert lost.status == "outcome_unknown"
    assert cause in lost.error.message
    after = conversation.run("cat w /tmp/t; echo $V")
    assert (after.stdout, after.reset.lost, after.reset.generation) == ("w\n\n", EVERYTHING, 2)
    now = conversation.refresh()
    assert (now.workspace, now.sandbox.image_digest) == (before.workspace, before.sandbox.image_digest)
    assert now.sandbox.id != before.sandbox.id


def test_an_action_right_after_a_death_runs_in_the_next_generation(conversation):
    docker("kill", conversation.info.sandbox.id)
    after = conversation.run("echo ok")
    assert (after.stdout, after.reset.generation) == ("ok\n", 2)


def test_running_out_of_memory_or_processes_leaves_executor_and_cancel(client):
    with client.conversation(resources={"memory": "128MiB", "processes": 64}, delete=True) as conversation:
        assert conversation.run("python3 -c 'b\"x\" * (1 << 30)'").exit_code == 137
        assert conversation.run("true").reset is None
        begin(conversation, "for i in $(seq 200); do sleep 300 & done; wait")
        conversation.upload(b"", "go")
        until(lambda: len(docker("top", conversation.info.sandbox.id).splitlines()) > 60)
        assert conversation.cancel().teardown.verified


@pytest.mark.parametrize("replaced", [False, True], ids=["missing", "replaced"])
def test_a_workspace_that_is_not_the_recorded_one_fails_the_conversation(conversation, replaced):
    info = conversation.pause()
    docker("rm", info.sandbox.id)
    docker("volume", "rm", info.workspace.name)
    if replaced:
        docker("volume", "create", info.workspace.name)
    try:
        refused = conversation.run("touch x")
        assert (refused.status, refused.error.code) == ("cancelled", "identity_mismatch")
        assert info.workspace.name in reaches(conversation, "failed").reason
        with pytest.raises(errors.IdentityMismatch, match=info.workspace.name):
            conversation.run("true")
        conversation.delete()
        assert bool(docker("volume", "ls", "-q", "--filter", f"name={info.workspace.name}")) == replaced
    finally:
        docker("volume", "rm", info.workspace.name, check=False)


def test_another_container_under_the_sandboxs_name_fails_the_conversation(service, conversation):
    info = conversation.pause()
    name, image = docker("inspect", "-f", "{{.Name}} {{.Image}}", info.sandbox.id).split()
    docker("rm", info.sandbox.id)
    labels = [service.label.removeprefix("label="), f"sandbox-orchestrator/workspace={info.workspace.id}"]
    other = docker("create", "--name", name[1:], *(f"--label={label}" for label in labels), image, "true")
    with pytest.raises(errors.IdentityMismatch, match=other):
        conversation.resume()
    assert docker("ps", "-aq", "--filter", f"id={other}") == ""


def kinds(client):
    return sorted((difference.kind, difference.name) for difference in client.verify().differences)


def test_a_restored_store_lists_unknown_workspaces_and_removes_only_stray_sandboxes(tmp_path):
    with Service() as service, service.client() as client:
        known = client.create()
        known.run("echo old >file")
        store = service.state_dir / "store.db"
        with closing(sqlite3.connect(store)) as live, closing(sqlite3.connect(tmp_path / "backup")) as backup:
            live.backup(backup)
        unknown = client.create().info
        docker("kill", known.info.sandbox.id)
        known.run("echo new >>file")
        stray = known.refresh().sandbox.id

        service.stop()
        shutil.copy(tmp_path / "backup", store)
        service.start()

        assert known.run("cat file").stdout == "old\nnew\n"
        assert not docker("ps", "-aq", "--filter", f"id={stray}")
        until(lambda: not docker("ps", "-aq", "--filter", f"id={unknown.sandbox.id}"))
        assert kinds(client) == [("unknown_workspace", unknown.workspace.name)]

        service.stop()
        store.unlink()
        service.start()
        until(lambda: not docker("ps", "-aq", "--filter", service.label))
        assert kinds(client) == sorted(("unknown_workspace", c.workspace.name) for c in (known.info, unknown))


def test_an_unreadable_store_stops_the_start_and_nothing_is_touched():
    with Service() as service, service.client() as client:
        info = client.create().info
        service.stop()
        (service.state_dir / "store.db").write_bytes(b"not a database" * 1000)
        service.spawn()
        assert service.process.wait(60) != 0
        assert "Cannot open the store" in service.log
        assert "Traceback" not in service.log
        assert docker("inspect", "-f", "{{.State.Running}}", info.sandbox.id) == "true"


def test_the_periodic_sweep_removes_our_strays_and_nothing_foreign(services, name):
    service = services(backend="docker", sweep_interval=0.5, disk_check_interval=0.2)
    with service.client() as client, client.conversation(delete=True) as conversation:
        image = docker("inspect", "-f", "{{.Image}}", conversation.info.sandbox.id)
        workspace = f"--label=sandbox-orchestrator/workspace={'0' * 20}"
        foreign = docker(
            "create", "--label=sandbox-orchestrator/installation=other", workspace, image, "true"
        )
        try:
            ours = docker(
                "create", "--label=" + service.label.removeprefix("label="), workspace, image, "true"
            )
            until(lambda: not docker("ps", "-aq", "--filter", f"id={ours}"))
            assert docker("ps", "-aq", "--filter", f"id={foreign}")
            assert conversation.run("true").reset is None
        finally:
            docker("rm", foreign)


def test_a_second_server_on_one_sqlite_store_is_told_why_not(service):
    environment = service.environment() | {"ORCHESTRATOR_PORT": "0"}
    second = subprocess.run([*service.launcher, "serve"], env=environment, capture_output=True, text=True)
    assert second.returncode != 0
    assert "SQLite takes one process" in second.stderr


def test_a_reset_is_told_even_if_its_sandbox_ends_before_the_first_observation(client):
    with client.conversation(delete=True) as conversation:
        conversation.pause()
        action = begin(conversation, "true")
        conversation.cancel()
        reset = conversation.observe(action).reset
        assert ("paused" in reset.cause, reset.lost) == (True, ["processes", "shell_state"])
