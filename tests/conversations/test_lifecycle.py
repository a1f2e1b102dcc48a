import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator import errors
from tests.support.conversations import begin, exists, logged, reaches
from tests.support.images import BARE_IMAGE, needs_bare_image, needs_bubblewrap
from tests.support.service import docker
from tests.support.waiting import until

CHECKS = {
    "sandbox_absent",
    "processes_gone",
    "no_create_unresolved",
    "proxy_connections_closed",
    "secret_grants_ended",
}


def volume_exists(info):
    return bool(docker("volume", "ls", "-q", "--filter", f"name={info.workspace.name}"))


def container_exists(info):
    return bool(docker("ps", "-aq", "--filter", f"id={info.sandbox.id}"))


def test_two_conversations_share_no_file(each_client, conversation):
    conversation.run("echo a >mine; echo a >~/mine; echo a >/tmp/mine")
    with each_client.conversation(delete=True) as other:
        assert other.run("ls -A; cat ~/mine /tmp/mine").stdout == ""


def test_cancel_ends_running_and_queued_actions_and_gives_a_verified_receipt(conversation):
    running = conversation.submit(
        {"kind": "run", "command": "echo so far; setsid sleep 300 & touch up; sleep 300"}
    )
    queued = conversation.submit({"kind": "write", "path": "never", "content": ""})
    until(lambda: exists(conversation, "up"))

    info = conversation.cancel()

    assert info.state == "cancelled"
    assert info.teardown.verified
    assert {check.name for check in info.teardown.checks if check.ok} == CHECKS
    assert [conversation.observe(action).status for action in (running, queued)] == ["cancelled", "cancelled"]
    assert len(logged(conversation, "observation")) == 2
    with pytest.raises(errors.ConversationEnded):
        conversation.run("true")
    assert conversation.cancel().teardown == info.teardown


def test_cancel_keeps_the_workspace_and_delete_removes_it(client):
    conversation = client.create()
    assert container_exists(conversation.info)
    info = conversation.cancel()
    assert not container_exists(info)
    assert volume_exists(info)

    assert conversation.delete().workspace.deleted
    assert not volume_exists(info)
    assert info.id not in [c.id for c in client.conversations()]
    assert info.id in [c.id for c in client.conversations(deleted=True)]
    assert logged(conversation, "state")

    conversation.delete(purge=True)
    with pytest.raises(errors.ConversationNotFound):
        conversation.refresh()


@pytest.mark.parametrize("paused", [False, True], ids=["starting", "paused"])
def test_cancel_works_from_any_state(service, name, paused):
    with service.http() as http:
        made = http.post("/v1/conversations", params={"wait": 60 if paused else 0}, json={"id": name})
        assert made.status_code == (200 if paused else 202)
        if paused:
            assert http.post(f"/v1/conversations/{name}/pause?wait=60").json()["state"] == "paused"
        ended = http.delete(f"/v1/conversations/{name}?wait=60").json()
    assert ended["teardown"]["verified"]
    assert docker("ps", "-aq", "--filter", f"name={ended['workspace']['id']}") == ""
    assert docker("volume", "ls", "-q", "--filter", f"name={ended['workspace']['id']}") == ""


def test_a_repeated_create_gives_the_first_and_another_body_is_refused(client, name):
    with ThreadPoolExecutor(4) as pool:
        made = list(pool.map(lambda _: client.create(id=name, labels={"a": "1"}), range(4)))
    assert len({conversation.info.sandbox.id for conversation in made}) == 1
    with pytest.raises(errors.Conflict, match="asked for otherwise"):
        client.create(id=name, labels={"a": "2"})
    made[0].delete()
    with pytest.raises(errors.ConversationEnded):
        client.create(id=name, labels={"a": "1"})


def test_an_unknown_image_is_named_and_leaves_nothing(service, client, name):
    with pytest.raises(errors.ImageUnavailable, match="no-such-image"):
        client.create(id=name, image="127.0.0.1:1/no-such-image")
    info = client.attach(name).refresh()
    assert (info.state, info.workspace.deleted) == ("failed", True)
    assert not volume_exists(info)


def test_an_unknown_profile_or_conversation_is_named(client):
    with pytest.raises(errors.ProfileNotFound, match="nope"):
        client.create(profile="nope")
    with pytest.raises(errors.ConversationNotFound, match="nope"):
        client.attach("nope").run("true")


def test_a_sandbox_that_cannot_start_fails_the_create_and_leaves_nothing(client, name):
    client.profiles.put(name, user="no-such-user")
    with pytest.raises(errors.SandboxFailed, match="no-such-user"):
        client.create(id=name, profile=name)
    info = client.attach(name).refresh()
    assert docker("ps", "-aq", "--filter", f"name={info.workspace.id}") == ""
    assert not volume_exists(info)


@needs_bare_image
def test_an_image_with_no_bash_and_no_libc_runs_commands(client):
    with client.conversation(image=BARE_IMAGE, delete=True) as conversation:
        conversation.run("A=1")
        assert conversation.run("echo $A >f; cat f").stdout == "1\n"


def test_the_defaults_confine(client):
    with client.conversation(delete=True) as conversation:
        seen = conversation.run(
            "id -u; grep -E 'CapBnd|NoNewPrivs' /proc/self/status; ls /sys/class/net"
        ).stdout
        limits = json.loads(docker("inspect", conversation.info.sandbox.id))[0]["HostConfig"]
    assert seen.split()[:5] == ["1000", "CapBnd:", "0" * 16, "NoNewPrivs:", "1"]
    assert "eth0" not in seen
    assert (limits["Memory"], limits["PidsLimit"], limits["NetworkMode"]) == (4 << 30, 2048, "none")


def test_a_listing_pages_and_filters(client, name):
    made = [client.create(labels={name: str(number % 2)}) for number in range(3)]
    made[0].cancel()
    assert [c.id for c in client.conversations(labels={name: "0"})] == [made[2].id, made[0].id]
    assert [c.id for c in client.conversations(labels={name: "0"}, state="running")] == [made[2].id]
    for conversation in made:
        conversation.delete()


def test_pages_follow_each_other(service, client, name):
    with service.http() as http:
        for number in range(3):
            http.post("/v1/conversations?wait=0", json={"id": f"{name}{number}", "labels": {name: ""}})
            http.delete(f"/v1/conversations/{name}{number}")
        query = {"label": name, "deleted": True, "limit": 2}
        first = http.get("/v1/conversations", params=query).json()
        second = http.get("/v1/conversations", params=query | {"cursor": first["next"]}).json()
    assert [c["id"][-1] for c in first["conversations"] + second["conversations"]] == ["2", "1", "0"]
    assert second["next"] is None


def test_a_pause_waits_for_the_running_action_and_keeps_the_files(conversation):
    conversation.run("V=1; echo w >w; echo h >~/h")
    action = begin(conversation, "echo done")
    assert conversation.pause(wait=False).state == "running"
    conversation.upload(b"", "go")
    assert conversation.observe(action).stdout == "done\n"
    assert conversation.pause().state == "paused"
    assert conversation.resume().state == "running"

    after = conversation.run("cat w ~/h; echo $V")
    assert after.stdout == "w\nh\n\n"
    assert {"processes", "shell_state"} <= set(after.reset.lost)
    assert conversation.run("true").reset is None


@pytest.mark.parametrize("backend", ["docker", pytest.param("local", marks=needs_bubblewrap)])
def test_an_idle_pause_loses_no_file_and_the_next_action_wakes(services, backend, name):
    options = {"image": "host"} if backend == "local" else {}
    with services(backend=backend, **options).client() as client:
        client.profiles.put(name, idle_pause=0.5)
        with client.conversation(profile=name, delete=True) as conversation:
            busy = conversation.run("echo w >w; echo h >~/h; echo t >/tmp/t; sleep 1.5; echo lived")
            assert busy.stdout == "lived\n"
            assert "idle" in reaches(conversation, "paused").reason
            after = conversation.run("cat w ~/h /tmp/t")
    assert after.stdout == "w\nh\nt\n"
    assert (after.reset.lost, after.reset.generation) == (["processes", "shell_state"], 1)


def test_a_file_that_only_memory_holds_prevents_an_idle_pause(client, name):
    client.profiles.put(name, idle_pause=2)
    with client.conversation(profile=name, delete=True) as kept:
        kept.run("echo m >/dev/shm/m")
        with client.conversation(profile=name, delete=True) as later:
            reaches(later, "paused")
        assert kept.run("cat /dev/shm/m").stdout == "m\n"


def test_the_maximum_lifetime_cancels_and_only_retention_deletes(client, name):
    client.profiles.put(name, max_lifetime=600)
    with pytest.raises(errors.InvalidRequest, match="max_lifetime"):
        client.create(profile=name, max_lifetime=601)
    with client.conversation(profile=name, max_lifetime=8, delete=True) as conversation:
        assert conversation.run("sleep 300").status == "cancelled"
        info = reaches(conversation, "cancelled")
        assert "maximum lifetime" in info.reason
        assert volume_exists(info)


@pytest.mark.parametrize(
    ("profile", "asked", "seconds"),
    [
        ({}, {}, 7 * 86400),
        ({}, {"max_lifetime": 1e7}, 1e7),
        ({"lifetime": 900}, {}, 900),
        ({"max_lifetime": 600}, {}, 600),
        ({"max_lifetime": 1e7}, {"lasting": True}, 1e7),
    ],
)
def test_a_create_may_outlast_the_usual_lifetime_but_not_the_profiles_bound(
    client, name, profile, asked, seconds
):
    client.profiles.put(name, **profile)
    with client.conversation(profile=name, delete=True, **asked) as conversation:
        granted = conversation.info.expires_at - conversation.info.created_at
        assert granted.total_seconds() == pytest.approx(seconds, abs=60)


def test_retention_removes_the_workspace_of_an_ended_conversation(services, name):
    with services(backend="docker", sweep_interval=0.5, disk_check_interval=0.2).client() as client:
        client.profiles.put(name, retention=1)
        conversation = client.create(profile=name)
        assert volume_exists(conversation.cancel())
        until(lambda: conversation.refresh().workspace.deleted)
        assert not volume_exists(conversation.info)
