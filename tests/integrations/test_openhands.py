"""The real RemoteWorkspace and APIRemoteWorkspace, unmodified, against a real server."""

import os
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.integrations.openhands_remote import PYTHON, Raised, Workspace, driver
from tests.support.conversations import exists, held_until, logged
from tests.support.docs import examples
from tests.support.images import IMAGE
from tests.support.leaks import plant
from tests.support.postgres import needs_postgres, new_database
from tests.support.receiver import receiver
from tests.support.service import Service
from tests.support.waiting import until

pytestmark = pytest.mark.skipif(not PYTHON, reason="SANDBOX_TEST_OPENHANDS_PYTHON is not set")

GIT = "git -c user.name=T -c user.email=t@example.com -c init.defaultBranch=main"


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    with driver(tmp_path_factory.mktemp("home")) as ask:
        yield ask


@pytest.fixture(scope="module")
def service():
    """Its own, since a test restarts it."""
    with Service() as service:
        yield service


@pytest.fixture
def conversation(client):
    with client.conversation(delete=True) as conversation:
        yield conversation


@pytest.fixture
def connect(ask, service):
    def connect(key, kind="RemoteWorkspace"):
        return Workspace(ask, kind, host=service.url, api_key=key, working_dir="/workspace")

    return connect


@pytest.fixture
def workspace(connect, conversation):
    return connect(conversation.token().key)


@pytest.fixture
def runtime(ask, service, name):
    def start(**fields):
        usual = {"runtime_api_url": service.url, "runtime_api_key": service.api_key, "server_image": IMAGE}
        started.append(Workspace(ask, "APIRemoteWorkspace", **usual | {"session_id": name} | fields))
        return started[-1]

    started = []
    yield start
    for workspace in started:
        workspace.cleanup()


@pytest.fixture
def other_image():
    """In a registry of the test's own, which has nothing."""
    with receiver(dict) as url:
        yield url.removeprefix("http://") + "/other"


def plain(service, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return httpx.Client(base_url=service.url, headers=headers, timeout=120, trust_env=False)


def changes(workspace, path):
    return {change["path"]: change["status"] for change in workspace.git_changes(path)}


def test_a_command_gives_its_streams_and_exit_code_and_is_logged_as_it_is(workspace, conversation):
    command = "echo é; echo 'bad' >&2; exit 3"
    assert workspace.execute_command(command) == {
        "command": command,
        "exit_code": 3,
        "stdout": "é\n",
        "stderr": "bad\n",
        "timeout_occurred": False,
    }
    assert [event.data["command"] for event in logged(conversation, "action")] == [command]
    assert workspace.out("seq 500000") == "".join(f"{n}\n" for n in range(1, 500_001))
    assert workspace.out(r"printf 'a\0\377'") == "a\0\ufffd"
    assert workspace.out("cat; echo no input", timeout=10**9) == "no input\n"
    assert workspace.alive()
    assert workspace.get_server_info()["title"] == "sandbox-orchestrator"


def test_commands_start_in_the_workdir_and_share_only_files_and_processes(workspace):
    workspace.out("mkdir 'a b'; cd 'a b'; export V=1; sleep 300 >/dev/null 2>&1 & echo $! >/tmp/pid")
    assert workspace.out("echo $PWD $V; kill $(cat /tmp/pid)") == "/workspace\n"
    assert workspace.out("pwd", cwd="/workspace/a b") == workspace.out("pwd", cwd="a b") == "/workspace/a b\n"
    missing = workspace.execute_command("pwd", cwd="nowhere")
    assert (missing["exit_code"], missing["timeout_occurred"]) == (-1, False)
    assert "nowhere" in missing["stderr"]


def test_a_timeout_kills_the_command_and_keeps_its_output(workspace):
    result = workspace.execute_command("echo begun; sleep 300", timeout=6)
    assert (result["exit_code"], result["timeout_occurred"], result["stdout"]) == (-1, True, "begun\n")
    brief = workspace.start_command("sleep 300", timeout=0.5)
    assert "timed out" in until(lambda: workspace.get_command_output(brief))["stderr"]
    assert workspace.out("pgrep -x sleep | wc -l") == "0\n"


def test_a_command_that_times_out_in_the_queue_never_runs(workspace):
    first = workspace.start_command("sleep 300", timeout=300)
    assert workspace.execute_command("touch late", timeout=6)["timeout_occurred"]
    workspace.stop_command(first)
    assert workspace.out("ls") == ""


def test_a_started_command_can_be_looked_at_and_stopped(workspace, conversation):
    assert workspace.get_command_output() is None
    command = workspace.start_command(f"echo begun; {held_until('go')}", timeout=300)
    until(lambda: exists(conversation, "go.begun"))
    assert workspace.get_command_output(command) is None
    for which in (command, command, "unknown"):
        workspace.stop_command(which)
    output = workspace.get_command_output(command)
    assert (output["exit_code"], output["stdout"]) == (-1, "begun\n")
    workspace.out("echo last")
    workspace.git_changes(".")
    assert workspace.get_command_output()["stdout"] == "last\n"


def test_the_first_poll_is_held_until_there_is_output(service, conversation):
    with plain(service, x_session_api_key=conversation.token().key) as http:
        started = http.post("/api/bash/start_bash_command", json={"command": "sleep .3; echo hi"}).json()
        query = {"command_id__eq": started["id"]}
        [output] = http.get("/api/bash/bash_events/search", params=query).json()["items"]
        assert (output["stdout"], output["exit_code"]) == ("hi\n", 0)
        assert http.get("/api/bash/bash_events/search", params=query | {"order__gt": 0}).json()["items"] == []


def test_a_command_and_its_session_key_outlive_a_restart(runtime, service, client, name):
    workspace = runtime()
    command = workspace.start_command(f"{held_until('go')}; echo once | tee -a log", timeout=300)
    until(lambda: exists(client.attach(name), "go.begun"))
    service.restart()
    assert workspace.file_upload(b"", "/workspace/go")["success"]
    output = until(lambda: workspace.get_command_output(command))
    assert (output["exit_code"], output["stdout"], workspace.out("cat log")) == (0, "once\n", "once\n")


def test_files_travel_as_exact_bytes(workspace, conversation, service, tmp_path):
    source, back, path = tmp_path / "source", tmp_path / "back", "/workspace/new folder/a&b é+%.bin"
    # The last is larger than any other request may be.
    for content in (b"", b"\r\n--\r\n\0\xff\r\n", os.urandom(1 << 20) * 33):
        source.write_bytes(content)
        sent = workspace.file_upload(source, path)
        assert (sent["success"], sent["file_size"]) == (True, len(content))
        assert workspace.file_download(path, back)["success"]
        assert back.read_bytes() == content
    assert len(logged(conversation, "file")) == 6
    assert "404" in workspace.file_download("/workspace/missing", back)["error"]
    assert "400" in workspace.file_download("/workspace", back)["error"]
    assert "403" in workspace.file_upload(b"x", "/.sandbox/bundle/x")["error"]


def test_a_damaged_upload_leaves_the_file_as_it_was(service, conversation):
    conversation.upload(b"old", "file")
    part = b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\nnew\r\n'
    form = "multipart/form-data; boundary=b"
    with plain(service, x_session_api_key=conversation.token().key) as http:
        for kind, body in (
            (form, part),
            (form, part * 2 + b"--b--"),
            (form, b"junk"),
            ("text/plain", b"new"),
        ):
            reply = http.post("/api/file/upload?path=file", content=body, headers={"Content-Type": kind})
            assert (reply.status_code, conversation.download("file")) == (400, b"old")


def test_git_changes_and_diff_show_the_work_since_the_clone(workspace):
    assert workspace.git_changes(".") == []
    assert workspace.git_diff("file") == {"original": None, "modified": None}
    workspace.out(
        f"set -e; {GIT} init -q /tmp/origin; cd /tmp/origin; mkdir src gone; echo one >'src/a b'; "
        f"echo two >gone/file; seq 99 >old; git add .; {GIT} commit -qm first; "
        f"cd /workspace; git clone -q /tmp/origin 'my repo'; cd 'my repo'; git checkout -qb work; "
        f"echo more >>'src/a b'; git mv old new; rm -r gone; {GIT} commit -qam second; "
        r"git push -qu origin work; printf '\0\1' >binary"
    )
    expected = {
        "src/a b": "UPDATED",
        "gone/file": "DELETED",
        "old": "DELETED",
        "new": "ADDED",
        "binary": "ADDED",
    }
    assert changes(workspace, "my repo") == expected
    assert changes(workspace, ".") == {f"my repo/{path}": status for path, status in expected.items()}
    assert changes(workspace, "/workspace/my repo/src") == {"a b": "UPDATED"}
    assert workspace.git_diff("my repo/src/a b") == {"original": "one", "modified": "one\nmore"}
    assert workspace.git_diff("my repo/gone/file") == {"original": "two", "modified": ""}
    assert workspace.git_diff("my repo/binary") == {"original": "", "modified": ""}
    for call in (workspace.git_diff, workspace.git_changes):
        with pytest.raises(Raised, match=r"404 .*never"):
            call("my repo/never")

    workspace.out(f"{GIT} init -q; echo top >top")
    assert changes(workspace, ".") == {"top": "ADDED"} | {f"my repo/{p}": s for p, s in expected.items()}
    assert workspace.git_diff("top") == {"original": "", "modified": "top"}


def test_the_async_client_works_too(connect, conversation):
    workspace = connect(conversation.token().key, "AsyncRemoteWorkspace")
    assert workspace.file_upload(b"hi", "/workspace/file")["success"]
    assert workspace.out("cat file") == "hi"


def test_secrets_are_masked_and_hooks_decide(runtime, client, name):
    def policy(request):
        return (
            {"decision": "deny", "reason": "not that"}
            if request.json["action"].get("command") == "rm x"
            else {}
        )

    client.secrets.put(name, value := plant())
    with receiver(policy) as url:
        hook = {"on": ["before_action"], "url": url, "secret": name}
        client.profiles.put(name, secrets={"TOKEN": name}, hooks=[hook])
        workspace = runtime(runtime_class=name)
        printed = workspace.out(f"{GIT} init -q; echo $TOKEN | tee x; git add x; {GIT} commit -qm x")
        assert value not in printed
        assert workspace.out("echo ${#TOKEN}") == f"{len(value)}\n"
        assert workspace.git_diff("x") == {"original": printed.strip(), "modified": printed.strip()}
        denied = workspace.execute_command("rm x")
        assert (denied["exit_code"], workspace.out("ls")) == (-1, "x\n")
        assert "not that" in denied["stderr"]


def test_a_workspace_needs_its_own_conversations_live_token(connect, service, client, conversation):
    token = conversation.token()
    command = connect(token.key).start_command("echo private")
    with client.conversation(delete=True) as other, pytest.raises(Raised, match="404"):
        connect(other.token().key).get_command_output(command)
    client.keys.revoke(token.id)
    for key, status in ((None, "401"), ("wrong", "401"), (token.key, "401"), (service.api_key, "403")):
        refused = connect(key)
        assert status in refused.execute_command("touch x")["stderr"]
        assert status in refused.file_upload(b"", "/workspace/x")["error"]
        with pytest.raises(Raised, match=status):
            refused.git_changes(".")
    assert not exists(conversation, "x")
    with pytest.raises(Raised, match=r"404 .*your own process"):
        connect(conversation.token().key).get_secrets()


def test_a_runtime_starts_pauses_resumes_and_stops_and_its_files_are_kept(runtime, client, name):
    workspace, conversation = runtime(), client.attach(name)
    assert workspace.out("echo kept >file; pwd") == f"{workspace.working_dir()}\n"
    workspace.pause()
    assert conversation.refresh().state == "paused"
    workspace.resume()
    assert conversation.refresh().state == "running"
    assert workspace.out("cat file") == "kept\n"
    workspace.cleanup()
    ended = conversation.refresh()
    assert (ended.state, ended.teardown.verified, ended.workspace.deleted) == ("cancelled", True, False)

    again = runtime()
    assert again.out("ls; touch second") == ""
    assert runtime().out("ls") == "second\n"


def test_a_session_is_attached_whether_running_or_paused_with_one_token(runtime, client, name):
    first = runtime(keep_alive=True)
    first.out("echo kept >file")
    first.cleanup()
    second = runtime(pause_on_close=True)
    second.cleanup()
    assert client.attach(name).refresh().state == "paused"
    assert runtime().out("cat file") == "kept\n"
    [token] = [key for key in client.keys.list() if key.conversation == name]
    client.keys.revoke(token.id)
    assert runtime().out("cat file") == "kept\n"


def test_a_conversation_is_the_session_of_its_id(runtime, conversation):
    conversation.run("echo ours >file; cd /")
    assert runtime(session_id=conversation.id, keep_alive=True).out("cat file") == "ours\n"


def test_starts_at_once_make_one_sandbox_at_the_origin_that_the_client_sees(service, client, name):
    proxied = {"x_forwarded_proto": "https", "x_forwarded_host": "sandboxes.example.com"}
    with plain(service, x_api_key=service.api_key, **proxied) as http, ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: http.post("/start", json={"session_id": name}).json(), range(4)))
    assert len({(reply["runtime_id"], reply["session_api_key"]) for reply in replies}) == 1
    assert replies[0]["url"] == "https://sandboxes.example.com"
    client.attach(name).delete()


def test_a_user_is_held_to_its_profiles_and_its_own_sessions(runtime, service, client, name, other_image):
    limits = {
        "resources": {"memory": "256MiB", "cpus": 0.5},
        "max_resources": {"memory": "512MiB", "cpus": 1},
    }
    client.profiles.put(name, **limits)
    client.profiles.put(f"{name}-other", image=other_image)
    alice, bob = (client.keys.create(f"{name}{n}", profiles=[f"{name}-other", name]).key for n in "ab")
    for fields, refusal in (
        ({"runtime_api_key": "wrong"}, "401 .*runtime_api_key"),
        ({"server_image": f"{other_image}:any"}, "403 .*image"),
        ({"runtime_class": "default"}, "403 .*profiles"),
        ({"resource_factor": 4}, "400 .*max_resources"),
        ({"forward_env": ["HOME"]}, "400 .*HOME.*secrets"),
        ({"session_id": "a b"}, "422 .*session"),
    ):
        with pytest.raises(Raised, match=refusal):
            runtime(**{"runtime_api_key": alice} | fields)

    workspace = runtime(runtime_api_key=alice, resource_factor=2)
    limit = "cat /sys/fs/cgroup/memory.max || cat /sys/fs/cgroup/memory/memory.limit_in_bytes"
    assert workspace.out(limit) == f"{512 << 20}\n"
    with pytest.raises(Raised, match="409"):
        runtime(runtime_api_key=bob)
    for key, status in ((bob, 404), (workspace.api_key(), 403)):
        with plain(service, x_api_key=key) as http:
            assert http.get(f"/sessions/{name}").status_code == status
    with plain(service, x_api_key=bob) as http:
        for route in ("/pause", "/resume", "/stop"):
            assert http.post(route, json={"runtime_id": name}).status_code == 404
    found = client.attach(name).refresh()
    assert (found.state, found.owner, found.profile) == ("running", f"{name}a", name)


@needs_postgres
def test_any_replica_serves_a_session(runtime, name, tmp_path):
    with new_database() as url:
        settings = {"database_url": url, "master_key": "k" * 40}
        with Service(**settings) as first, Service(state_dir=first.state_dir, **settings) as second:
            here, there = runtime(runtime_api_url=first.url), runtime(runtime_api_url=second.url)
            assert (there.host(), there.api_key()) == (second.url, here.api_key())
            assert there.file_upload(b"hi", "/workspace/file")["success"]
            there.pause()
            there.resume()
            assert there.out("cat file") == "hi"
            assert there.file_download("/workspace/file", tmp_path / "file")["file_size"] == 2
            there.cleanup()
            with first.client() as client:
                assert client.attach(name).refresh().state == "cancelled"


def test_the_examples_in_the_docs_run(ask, service, conversation):
    runtime, token, remote = examples("openhands")
    environment = {"ORCHESTRATOR_URL": service.url, "ORCHESTRATOR_API_KEY": service.api_key}
    assert ask("script", runtime.replace("python:3.13", IMAGE), environment) == "hello\n"
    assert ask("script", examples("README")[1], environment) == "hi\n\n"
    exec(token, scope := {"conversation": conversation})
    assert ask("script", remote, {"SANDBOX_TOKEN": scope["token"]}) == "/workspace\n\n"
