import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator import errors
from tests.support.conversations import begin, exists, reaches
from tests.support.service import Service, docker
from tests.support.waiting import until


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    limits = {
        "max_conversations": 2,
        "max_queued_actions": 2,
        "max_running_actions": 1,
        "max_request_size": "1MiB",
    }
    with Service(mountable=[str(tmp_path_factory.getbasetemp())], **limits) as service:
        yield service


@pytest.fixture
def impatient(small):
    with small.client(capacity_patience=0) as client:
        yield client


def test_past_the_conversation_limit_a_create_is_refused_and_the_sdk_waits(small, impatient):
    first, second = impatient.create(), impatient.create()
    with small.http() as http:
        assert http.post("/v1/conversations", json={}).status_code == 429
    with small.client() as patient, ThreadPoolExecutor(1) as pool:
        third = pool.submit(patient.create)
        first.delete()
        assert third.result().delete().teardown.verified
    second.delete()


def test_a_full_queue_refuses_and_the_global_limit_holds_back_other_conversations(impatient):
    with impatient.conversation(delete=True) as one, impatient.conversation(delete=True) as two:
        running = begin(one, "true")
        queued = one.submit({"kind": "run", "command": "true"})
        with pytest.raises(errors.OverCapacity, match="queue"):
            one.run("touch refused")
        held_back = two.submit({"kind": "run", "command": "touch ran"})
        assert not any(exists(two, "ran") for _ in range(20))
        one.upload(b"", "go")
        assert [c.observe(a).status for c, a in ((one, running), (one, queued), (two, held_back))] == [
            "ok"
        ] * 3
        assert not exists(one, "refused")


def test_a_request_past_the_size_limit_is_refused_and_a_file_is_not(small, impatient):
    body = json.dumps({"kind": "run", "command": "#" * (1 << 20)}).encode()
    with impatient.conversation(delete=True) as conversation, small.http() as http:
        for content in (body, iter([body])):
            refused = http.post(f"/v1/conversations/{conversation.id}/actions", content=content)
            assert (refused.status_code, refused.json()["error"]["code"]) == (413, "too_large")
        assert conversation.upload(body * 3, "big").size == 3 * len(body)


def test_a_host_folder_is_mounted_only_where_the_operator_allows(impatient, tmp_path, name):
    (shared := tmp_path / "shared").mkdir(0o755)
    (shared / "file").write_text("host")
    (tmp_path / "link").symlink_to("/etc")
    for source in ("/etc", tmp_path / "link", f"{tmp_path}/../../../../etc"):
        with pytest.raises(errors.Forbidden, match="mountable"):
            impatient.profiles.put(name, mounts=[{"source": str(source), "target": "/data"}])
    impatient.profiles.put(name, mounts=[{"source": str(shared), "target": "/data"}])
    with impatient.conversation(profile=name, delete=True) as conversation:
        result = conversation.run("cat /data/file; touch /data/new")
    assert (result.stdout, result.exit_code) == ("host", 1)


def test_a_create_may_change_timeout_and_resources_within_the_profiles_bounds(client, name):
    client.profiles.put(
        name, timeout=5, max_timeout=10, resources={"memory": "256MiB"}, max_resources={"memory": "1GiB"}
    )
    for beyond in ({"timeout": 11}, {"resources": {"memory": "2GiB"}}, {"resources": {"processes": 5000}}):
        with pytest.raises(errors.InvalidRequest, match="bound"):
            client.create(profile=name, **beyond)
    with client.conversation(
        profile=name, timeout=0.3, resources={"memory": "1GiB"}, delete=True
    ) as conversation:
        assert docker("inspect", "-f", "{{.HostConfig.Memory}}", conversation.info.sandbox.id) == str(1 << 30)
        assert conversation.run("sleep 3").status == "timeout"
        with pytest.raises(errors.InvalidRequest, match="max_timeout"):
            conversation.run("true", timeout=11)


@pytest.mark.parametrize("folder", [".", "/tmp"])
def test_past_its_disk_limit_a_sandbox_is_stopped_and_keeps_its_files(services, folder):
    service = services(backend="docker", sweep_interval=0.5, disk_check_interval=0.2)
    with (
        service.client() as client,
        client.conversation(image="host", resources={"disk": "8MiB"}, delete=True) as conversation,
    ):
        assert (
            conversation.run(f"head -c 9M /dev/zero >{folder}/one; test $? != 0 && rm {folder}/one").exit_code
            == 0
        )
        with pytest.raises(errors.TooLarge):
            conversation.upload(bytes(9 << 20), "big")
        stopped = conversation.run(f"for i in 1 2; do head -c 5M /dev/zero >{folder}/$i; done; sleep 150")
        assert (stopped.status, stopped.error.code) == ("cancelled", "disk_limit")
        assert "over its limit" in reaches(conversation, "paused").reason
        assert conversation.run(f"rm {folder}/1 && ls {folder}/2").exit_code == 0


def test_a_conversation_is_deleted_once_its_client_has_been_away(service, client):
    info = client.create(abandon_after=1).info
    until(lambda: not docker("volume", "ls", "-q", "--filter", f"name={info.workspace.name}"))
    assert "client went away" in client.attach(info.id).refresh().reason
