"""The search that ends every test service can fail, in each place that it looks."""

import base64
import subprocess
from types import SimpleNamespace

import pytest

from tests.support import leaks
from tests.support.service import docker


def test_the_search_finds_a_value_in_each_place(tmp_path, client, name, monkeypatch):
    # Not a planted value: the services of tests that run meanwhile would find this one's process.
    value = f"decoy-{name}-value"
    monkeypatch.setattr(leaks, "_ANY", leaks.pattern(value))
    service = SimpleNamespace(state_dir=tmp_path, settings={"backend": "docker"}, label=f"label={name}")
    (tmp_path / "installation").touch()
    leaks.assert_no_leaks(service)

    (tmp_path / "store.db-wal").write_bytes(base64.b64encode(f"me:{value}".encode()))
    with client.conversation(delete=True) as c:
        image = docker("inspect", "--format", "{{.Image}}", c.info.sandbox.id)
    container = docker("create", "--label", name, "--env", f"A={value}", image, "true")
    try:
        with subprocess.Popen(["sh", "-c", "echo; read _", value], stdin=-1, stdout=-1) as process:
            process.stdout.readline()
            found = leaks.leaks(service)
    finally:
        docker("rm", "-v", container)
    assert found == ["the file store.db-wal", f"the arguments of process {process.pid}", "docker inspect"]
    with pytest.raises(AssertionError, match="the file store"):
        leaks.assert_no_leaks(service)
