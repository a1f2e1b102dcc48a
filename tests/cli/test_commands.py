import json
import os
import signal
import sys
import uuid

import pytest

from tests.support.images import IMAGE
from tests.support.waiting import until


def made_by(client, label):
    [conversation] = client.conversations(labels={"test": label}, deleted=True)
    return conversation


def test_run_gives_the_commands_streams_and_status_and_leaves_nothing(ctl, client, tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/file").write_text("copied\n")
    label, line = uuid.uuid4().hex, r"cat file -; printf '\377' >&2; exit 7"
    done = ctl(
        "run",
        "--image",
        IMAGE,
        "--dir",
        "project",
        "-l",
        f"test={label}",
        "--",
        line,
        input=b"piped",
        status=7,
    )
    assert (done.stdout, done.stderr) == (b"copied\npiped", b"\xff")
    assert made_by(client, label).workspace.deleted


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_run_leaves_nothing_after_a_signal(ctl, client, number):
    label = uuid.uuid4().hex
    with ctl.spawn("run", "--image", IMAGE, "-l", f"test={label}", "echo up; sleep 600") as process:
        assert process.stdout.readline() == b"up\n"
        process.send_signal(number)
        assert (process.wait(), process.stderr.read()) == (128 + number, b"")
    conversation = made_by(client, label)
    assert conversation.teardown.verified
    assert conversation.workspace.deleted


def test_the_service_removes_what_a_killed_run_leaves(ctl, client):
    sooner = "from orchestrator.cli import main, options; options.ABANDON_SECONDS = 4; main()"
    label, ctl.launcher = uuid.uuid4().hex, [sys.executable, "-c", sooner]
    with ctl.spawn("run", "-l", f"test={label}", "echo up; sleep 600") as process:
        assert process.stdout.readline() == b"up\n"
        process.kill()
    until(lambda: made_by(client, label).workspace.deleted)
    assert made_by(client, label).teardown.verified


def test_a_failure_of_run_itself_is_one_line_and_status_125(ctl):
    [line] = ctl("run", "--profile", "no-such-profile", "true", status=125).stderr.splitlines()
    assert b"no-such-profile" in line


def test_several_arguments_are_quoted_and_their_options_are_the_commands(ctl, shared):
    words = ["$HOME", "a b", "-n", "--", "--json", "--help"]
    done = ctl("exec", shared.id, "--timeout", "60", "printf", "%s\n", *words)
    assert done.stdout.decode().splitlines() == words


def test_binary_stdin_and_stdout_are_exact_and_leave_no_file(ctl, shared):
    content = os.urandom(3_000_000)
    assert ctl("exec", shared.id, "--", "cat", input=content).stdout == content
    assert ".stdin" not in shared.run("ls -a /tmp").stdout


def test_a_timeout_is_status_124(ctl, shared):
    done = ctl("exec", "--json", "--timeout", "0.1", shared.id, "sleep 600", status=124)
    assert json.loads(done.stdout)["status"] == "timeout"


@pytest.mark.parametrize(
    ("stop", "status"), [(lambda p: p.send_signal(signal.SIGINT), 130), (lambda p: p.stdout.close(), 141)]
)
def test_ctrl_c_or_a_closed_pipe_interrupts_the_action_and_keeps_the_conversation(ctl, shared, stop, status):
    with ctl.spawn("exec", shared.id, "while echo up; do sleep 0.05; done") as process:
        assert process.stdout.readline() == b"up\n"
        stop(process)
        assert process.wait() == status
    observations = [event for event in shared.events() if event.kind == "observation"]
    assert observations[-1].data["status"] == "cancelled"
    assert shared.run("echo free").stdout == "free\n"


def test_a_refused_tunnel_is_explained_though_curl_shows_only_its_status(ctl, shared):
    refused = ctl("exec", shared.id, "curl -s https://unlisted.invalid", status=56)
    assert b"--allow unlisted.invalid" in refused.stderr
    assert ctl("exec", shared.id, "true").stderr == b""
