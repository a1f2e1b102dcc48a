import json
import subprocess

import pytest

from action_executor import protocol
from orchestrator.backends.bundle import LAUNCH
from tests.action_executor.harness import SERVE, TOKEN, bubblewrap
from tests.support.waiting import until

ACTIVATION = {"workdir": "/workspace", "file_size_limit": 1 << 30, "trust": None}


def refusal(reply):
    return reply[0], reply[1]["code"]


def test_a_request_needs_the_token_the_boot_and_the_highest_fence(boot):
    executor = boot()
    assert refusal(executor.call("GET", "/usage", headers={"X-Boot": ""})) == (409, "wrong_boot")
    wrong_token = {"Authorization": "Bearer other", "X-Fence": "9"}
    assert refusal(executor.call("POST", "/activate", ACTIVATION, wrong_token)) == (401, "unauthorized")
    executor.activate()
    assert refusal(executor.call("GET", "/usage", headers={"X-Boot": "other"})) == (409, "wrong_boot")
    assert executor.call("GET", "/usage", headers={"X-Fence": "2"})[0] == 200
    assert refusal(executor.call("GET", "/usage")) == (409, "fenced")


@pytest.mark.parametrize("body", [b"", b"{", b'{"a" 1}', b"[]", b"{}", b"\xff"])
def test_a_malformed_body_is_refused_and_the_connection_goes_on(executor, body):
    assert refusal(executor.call("POST", "/actions/a", body)) == (400, "bad_request")
    assert executor.out("echo ok", id="a") == "ok\n"


def test_unknown_routes_and_kinds_are_named(executor):
    assert refusal(executor.call("GET", "/nothing")) == (404, "no_such_route")
    assert executor.act({"kind": "dance"})["error"]["code"] == "unknown_kind"


def test_commands_can_neither_read_nor_signal_the_executor(executor):
    seen = executor.act("for s in {1..31}; do kill -$s 1; done; cat /proc/1/environ || cat /proc/1/fd/0")
    assert seen["stderr"].count("Permission denied") == 2
    assert executor.out("echo ok") == "ok\n"


def test_the_images_environment_reaches_commands_and_not_the_executor(boot):
    image = {
        "PYTHONHOME": "/none",
        "PYTHONPATH": "/none",
        "LD_LIBRARY_PATH": "/none",
        "LANG": "C",
        "a.b": "c",
    }
    executor = boot(*(part for pair in image.items() for part in ("--setenv", *pair))).activate()
    seen = dict(line.split("=", 1) for line in executor.out("env").splitlines())
    assert image.items() <= seen.items()
    assert " ".join(sorted(seen.keys() - image)) == "GIT_PAGER HOME LOGNAME PAGER PATH PWD SHELL SHLVL USER _"


def test_an_idle_executor_never_wakes(executor):
    probe = 'a=$(grep ctxt /proc/1/status); sleep 0.3; test "$a" = "$(grep ctxt /proc/1/status)"'
    executor.out(f"(until {probe}; do :; done; touch asleep) &>/dev/null & wait")
    assert executor.out("ls") == "asleep\n"


def test_the_start_path_loads_no_heavy_module(executor):
    executor.out("true")
    loaded = executor.out(
        f"{' '.join(LAUNCH[:4])} -ISc 'import action_executor.server, sys; print(*sys.modules)'"
    )
    assert "action_executor.shell.session" in loaded
    assert not {"asyncio", "typing", "re", "json", "enum", "socket", "collections"} & set(loaded.split())


def test_usage_counts_disk_processes_and_memory_files(executor):
    executor.out("true")
    assert executor.call("GET", "/usage")[1] == {"disk_bytes": 0, "processes": 0, "volatile_files": False}
    executor.out("head -c 1M /dev/zero >a; ln a b; cp a ~/c; touch /dev/shm/d; sleep 60 &")
    expected = {"disk_bytes": 2 << 20, "processes": 1, "volatile_files": True}
    until(lambda: executor.call("GET", "/usage")[1] == expected)


def test_the_trust_file_has_the_images_roots_and_comes_back(boot, tmp_path):
    (tmp_path / "roots").write_text("ROOTS")
    executor = boot("--ro-bind", tmp_path / "roots", "/etc/ssl/cert.pem").activate(trust="OURS")
    for _ in range(2):
        assert executor.out(f"cat {protocol.TRUST_FILE}; rm {protocol.TRUST_FILE}") == "ROOTS\nOURS"


def test_a_relay_carries_requests_to_an_abstract_socket(bundle, boot):
    body = json.dumps(ACTIVATION)
    request = f"POST /activate HTTP/1.1\r\nAuthorization: Bearer {TOKEN}\r\nX-Fence: 1\r\n"
    request += f"Content-Length: {len(body)}\r\n\r\n{body}"
    script = f"{' '.join(SERVE)} abstract:name >&2 & {' '.join(LAUNCH)} relay name"
    done = subprocess.run(
        [*bubblewrap(bundle), "sh", "-c", script], input=request.encode(), stdout=-1, check=True
    )
    assert json.loads(done.stdout.partition(b"\r\n\r\n")[2])["revision"] == protocol.REVISION


def test_a_tcp_listener_answers_over_ipv4(bundle, boot):
    request = r"POST /activate HTTP/1.1\r\n\r\n"
    client = (
        f"until exec 3<>/dev/tcp/127.0.0.1/8000; do sleep 0.02; done; printf '{request}' >&3; head -1 <&3"
    )
    command = [*bubblewrap(bundle), "bash", "-c", f"{' '.join(SERVE)} tcp:8000 >&2 & {client}"]
    assert subprocess.check_output(command).startswith(b"HTTP/1.1 401")
