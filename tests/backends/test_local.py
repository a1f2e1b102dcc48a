"""What only the local backend has."""

import os
from pathlib import Path

import pytest

from orchestrator.backends import processes
from orchestrator.backends.local.cgroups import Cgroups
from orchestrator.errors import EngineUnavailable, SandboxFailed
from tests.backends import test_contract
from tests.backends.rigs import LIMITS, LocalRig
from tests.support.images import needs_bubblewrap
from tests.support.waiting import eventually

pytestmark = [pytest.mark.anyio, needs_bubblewrap]


@pytest.fixture(scope="module")
async def any_rig(tmp_path_factory, anyio_backend):
    opened = await LocalRig(tmp_path_factory.mktemp("state")).open()
    yield opened
    await opened.close()


async def test_root_in_a_sandbox_is_not_root_on_the_host(rig):
    box = await rig.boot(user="root")
    assert await box.out("id -u") == "0"
    status = Path(f"/proc/{processes.pid_of(box.sandbox.process)}/status").read_text().splitlines()
    assert "0" not in [n for line in status if line.startswith(("Uid", "Gid")) for n in line.split()]


async def test_our_environment_stays_outside(rig, monkeypatch):
    monkeypatch.setenv("ONLY_OURS", "1")
    assert "ONLY_OURS" not in await (await rig.boot()).out("env")


async def test_a_direct_network_is_refused(rig):
    with pytest.raises(SandboxFailed, match="loopback"):
        await rig.boot(direct_network=True)


async def test_without_cgroups_rlimits_hold_and_diagnose_says_so(rig, monkeypatch):
    monkeypatch.setattr(rig.backend, "_cgroups", Cgroups({}, True, rig.installation))
    await test_contract.test_a_command_is_held_to_the_memory_limit_and_the_executor_survives(rig)
    await test_contract.test_a_command_is_held_to_the_process_limit(rig)
    weak = {check.name for check in await rig.backend.diagnose() if not check.ok}
    assert weak == {"memory_limit", "process_limit", "cpu_limit"}


async def test_a_sandbox_that_was_not_recorded_ends_by_itself(rig, monkeypatch):
    spec = await rig.spec(token_sha256=os.urandom(32).hex())
    created = await rig.backend.create(spec)

    def fail(*_):
        assert test_contract.processes_named(spec.token_sha256)
        raise OSError("disk full")

    monkeypatch.setattr("orchestrator.backends.local.folders.SandboxFolder.save", fail)
    with pytest.raises(EngineUnavailable, match="disk full"):
        await rig.start(spec, created)
    await eventually(lambda: not test_contract.processes_named(spec.token_sha256))


def test_on_cgroup_v2_a_sandbox_goes_beside_us_with_the_delegated_controllers(tmp_path):
    (parent := tmp_path / "app.slice").mkdir()
    files = {"cgroup.controllers": "", "own": "0::/app.slice/us.scope\n", "app.slice/cgroup.procs": ""}
    for name, text in (files | {"app.slice/cgroup.subtree_control": "memory pids"}).items():
        (tmp_path / name).write_text(text)
    Cgroups.find("ours", tmp_path, tmp_path / "own").confine("sbx", 42, LIMITS)
    written = {path.name: int(path.read_text()) for path in (parent / "ours-sbx").iterdir()}
    assert written == {"memory.max": LIMITS.memory, "pids.max": LIMITS.processes, "cgroup.procs": 42}
