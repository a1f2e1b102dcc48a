"""The commands as a new user meets them: no server started, no image named, and perhaps no Docker."""

import json
import os
import signal
import tempfile

import pytest

from orchestrator.client.local import LocalServer
from tests.cli.conftest import Sandboxctl
from tests.faults.relay import Fault, Relay
from tests.support.images import needs_bubblewrap
from tests.support.leaks import plant
from tests.support.service import Service, docker
from tests.support.waiting import until


@pytest.fixture
def newcomer(tmp_path):
    """Gives sandboxctl with that DOCKER_HOST, and removes its server and all that it made."""
    state = tmp_path / "state"

    def make(socket):
        ctl = Sandboxctl(tmp_path, state_dir=state)
        ctl.env |= {"DOCKER_HOST": f"unix://{socket}"}
        ctl.server, ctl.installation = LocalServer(state), Service(state_dir=state)
        return ctl

    yield make
    if address := LocalServer(state).find():
        os.kill(address.pid, signal.SIGKILL)
    Service(state_dir=state).close()


@pytest.fixture
def engine():
    """The real engine, with no default image and no way to a registry."""

    def no_registry(request):
        if request.startswith("GET /images/python"):
            return Fault(status=404)
        return Fault(status=500) if request.startswith("POST /images/create") else None

    real = docker("context", "inspect", "--format", "{{.Endpoints.docker.Host}}").removeprefix("unix://")
    with tempfile.TemporaryDirectory() as folder, Relay(f"{folder}/docker.sock", real, no_registry) as relay:
        yield relay


def test_with_no_registry_the_host_image_serves_and_a_stopped_engine_loses_nothing(newcomer, engine):
    ctl = newcomer(engine.address)
    first = ctl("run", "--", "echo", "hi")
    assert first.stdout == b"hi\n"
    assert b"backend: docker" in first.stderr.lower()
    assert b"uses `host`" in first.stderr
    demo = ctl("demo")
    assert b"ok: docker ps -a no longer has it" in demo.stdout
    assert demo.stderr.count(b"uses `host`") == 1
    assert b"cannot pull it" in ctl("run", "--image", "example.com/absent", "true", status=125).stderr

    engine.down()
    assert engine.address.encode() in ctl("run", "true", status=125).stderr
    checks = json.loads(ctl("doctor", "--json", status=1).stdout)
    assert [check["name"] for check in checks if not check["ok"]] == ["engine"]
    engine.up()
    assert b"Sandboxes: 0. Workspaces: 0." in ctl("verify").stdout
    for listing in (("ps", "-aq"), ("volume", "ls", "-q")):
        assert docker(*listing, "--filter", ctl.installation.label) == ""


@needs_bubblewrap
def test_with_no_docker_a_project_and_a_secret_outlast_a_new_master_key_and_a_crash(newcomer, tmp_path):
    ctl = newcomer(tmp_path / "missing.sock")
    (tmp_path / "project").mkdir()
    (tmp_path / "project/main.sh").write_text('mkdir out; printf %s "$TOKEN" > out/token\n')
    stored = ctl("secret", "set", "TOKEN", input=(value := plant()).encode())
    assert b"because Docker is not to be had" in stored.stderr
    ctl("profile", "set", "default", "--secret", "TOKEN")
    id = ctl("start", "--dir", "project").stdout.decode().strip()
    try:
        old = (key_file := tmp_path / "state/master-key").read_text()
        assert ctl.json("master-key", "rotate") == {"key_file": str(key_file)}
        new = key_file.read_text()
        os.kill(ctl.server.find().pid, signal.SIGKILL)
        until(lambda: ctl.server.find() is None)
        key_file.write_text(old)
        try:
            assert b"is not the one that this store was encrypted with" in ctl("ls", status=1).stderr
        finally:
            key_file.write_text(new)
        ctl("exec", id, "sh", "main.sh")
        ctl("cp", f"{id}:out", ".")
        assert (tmp_path / "out/token").read_text() == value
    finally:
        ctl("rm", id)
