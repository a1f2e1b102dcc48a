import asyncio
import re
from contextlib import asynccontextmanager

import anyio
import pytest
from inspect_ai.util import (
    OutputLimitExceededError,
    SandboxEnvironmentSpec,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
)
from inspect_ai.util._sandbox import self_check
from inspect_ai.util._sandbox.events import SandboxEnvironmentProxy
from inspect_ai.util._sandbox.limits import override_max_exec_output_size

from orchestrator.errors import ConfigError, ProfileNotFound
from orchestrator.integrations.inspect_ai import OrchestratorConfig, OrchestratorSandbox
from tests.support.conversations import exists, held_until
from tests.support.docs import PAGES
from tests.support.images import BARE_IMAGE, IMAGE, needs_bare_image, needs_real_image
from tests.support.waiting import eventually

pytestmark = pytest.mark.anyio

NEED_ROOT = {"test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"}
NEED_NO_ROOT = {
    "test_read_file_not_allowed",
    "test_write_text_file_without_permissions",
    "test_write_binary_file_without_permissions",
}


@pytest.fixture(scope="module", autouse=True)
def _service_in_use(service):
    with pytest.MonkeyPatch.context() as patch, service.client() as client:
        patch.setenv("ORCHESTRATOR_URL", service.url)
        patch.setenv("ORCHESTRATOR_API_KEY", service.api_key)
        client.profiles.put("inspect-root", user="root")
        yield


@asynccontextmanager
async def started(config=None):
    environments = await OrchestratorSandbox.sample_init("task", config, {})
    try:
        yield environments["default"]
    finally:
        await OrchestratorSandbox.sample_cleanup("task", config, environments, False)


@pytest.fixture(scope="module")
async def sandbox():
    async with started() as sandbox:
        yield sandbox


async def failures(config):
    failed = {}

    async def run(names):
        async with started(config) as sandbox:
            for name in names:
                try:
                    await getattr(self_check, name)(sandbox)
                except Exception as error:
                    failed[name] = error

    # Those that sleep have a sandbox each, so that they sleep together.
    sleeping = [name for name in self_check.__all__ if "timeout_kills" in name]
    rest = [name for name in self_check.__all__ if name not in sleeping]
    await asyncio.gather(run(rest), *(run([name]) for name in sleeping))
    return failed


@pytest.mark.parametrize(
    ("config", "ruled_out", "symptom"),
    [
        (None, NEED_ROOT, "cannot gain privileges"),
        pytest.param("inspect-root", NEED_NO_ROOT, "no exception was raised", marks=needs_real_image),
    ],
)
async def test_inspects_own_checks_pass_but_for_those_that_the_user_rules_out(config, ruled_out, symptom):
    failed = await failures(config)
    assert len(self_check.__all__) >= 50
    assert set(failed) == ruled_out, failed
    assert all(symptom in str(error) for error in failed.values()), failed


def test_the_docs_name_exactly_the_checks_that_are_ruled_out():
    page = PAGES["inspect"].read_text()
    assert set(re.findall(r"`(test_\w+)`", page)) == NEED_ROOT | NEED_NO_ROOT


async def test_a_command_is_a_program_and_gives_only_its_own_output(sandbox):
    assert (await sandbox.exec(["cd", "/"])).returncode == 127
    assert (await sandbox.exec(["echo", "$HOME", "a b"])).stdout == "$HOME a b\n"
    killed = await sandbox.exec(["sh", "-c", "echo last >&2; kill -KILL $$"])
    assert (killed.returncode, killed.stderr) == (137, "last\n")
    assert (await sandbox.exec(["bash", "-c", "/etc/passwd"])).returncode == 126
    assert not (await sandbox.exec(["true"], cwd="missing")).success
    assert (await sandbox.exec(["ls", "/proc/self/fd"])).stdout.split() == ["0", "1", "2", "3"]


async def test_any_environment_reaches_the_command_and_no_later_one(sandbox):
    env = {"UID": "7", "a.b": "dotted", "PATH": "/nowhere", "LONG": "x" * 120_000}
    assert (await sandbox.exec(["/usr/bin/printenv", *env], env=env)).stdout.split() == list(env.values())
    assert not (await sandbox.exec(["printenv", "LONG"])).success


async def test_input_leaves_no_file_behind(sandbox):
    assert (await sandbox.exec(["cat"], input=b"bytes")).stdout == "bytes"
    assert not (await sandbox.exec(["cat"], input=b"bytes", cwd="missing")).success
    assert ".inspect" not in (await sandbox.exec(["ls", "-A", "/tmp"])).stdout


async def test_a_timeout_and_a_flood_keep_the_output_so_far(sandbox):
    with pytest.raises(SandboxTimeoutError) as timed_out:
        await sandbox.exec(["sh", "-c", "echo begun; sleep 600"], timeout=2)
    assert (timed_out.value.truncated_output, timed_out.value.reason) == ("begun\n", "command")
    with override_max_exec_output_size(1024), pytest.raises(OutputLimitExceededError) as flooded:
        await sandbox.exec(["seq", "10000"])
    assert flooded.value.truncated_output.endswith("\n10000\n")


async def test_a_cancelled_command_is_interrupted_and_a_daemon_lives_on(sandbox, client):
    daemon = (await sandbox.exec(["sh", "-c", "sleep 600 & echo $!"])).stdout.strip()
    async with anyio.create_task_group() as group:
        group.start_soon(sandbox.exec, ["sh", "-c", held_until("go")])
        await eventually(lambda: exists(client.attach(sandbox.conversation.id), "go.begun"))
        group.cancel_scope.cancel()
    assert (await sandbox.exec(["kill", daemon])).success


async def test_the_sandboxs_own_user_may_be_named_and_no_other(sandbox):
    for flag in ("-u", "-un"):
        own = (await sandbox.exec(["id", flag])).stdout.strip()
        await sandbox.write_file("own", "a\r\n", user=own)
        assert await sandbox.read_file("own", user=own) == "a\r\n"
    with pytest.raises(SandboxUserUnsupportedError, match="user is root"):
        await sandbox.read_file("own", user="root")


@needs_bare_image
async def test_root_switches_users_on_busybox_too():
    async with started(OrchestratorConfig(profile="inspect-root", image=BARE_IMAGE)) as sandbox:
        assert (await sandbox.exec(["sh", "-c", "echo ann:x:77:77::/tmp:/bin/false >>/etc/passwd"])).success
        assert (await sandbox.exec(["id", "-u"], user="ann")).stdout == "77\n"
        await sandbox.write_file("/tmp/new/ann's", b"\xff", user="77")
        assert await sandbox.read_file("/tmp/new/ann's", text=False, user="ann") == b"\xff"
        with pytest.raises(PermissionError):
            await sandbox.write_file("/etc/passwd", "", user="ann")


async def test_a_config_is_a_profile_an_image_or_a_model_that_survives_the_log(tmp_path):
    async with started(str(tmp_path / "inspect-root")) as sandbox:
        assert sandbox.conversation.info.profile == "inspect-root"
    async with started(IMAGE) as sandbox:
        assert (sandbox.conversation.info.profile, sandbox.conversation.info.sandbox.image) == (
            "default",
            IMAGE,
        )
        await sandbox.conversation.cancel()
        with pytest.raises(SandboxUnavailableError):
            await sandbox.exec(["true"])
    spec = SandboxEnvironmentSpec("orchestrator", OrchestratorConfig(allow=["example.com"], memory="256MiB"))
    assert {SandboxEnvironmentSpec.model_validate_json(spec.model_dump_json())} == {spec}
    async with started(spec.config) as sandbox:
        hog = await sandbox.exec(["python3", "-c", "b'x' * (400 << 20)"])
        assert hog.returncode == 137


async def test_a_config_that_cannot_work_fails_the_task_at_its_start():
    with pytest.raises(ConfigError, match="no Dockerfile or compose"):
        await OrchestratorSandbox.task_init("task", "compose.yaml")
    with pytest.raises(ProfileNotFound):
        await OrchestratorSandbox.task_init("task", OrchestratorConfig(profile="missing"))


async def test_inspects_injected_tools_run_a_command_beside_others(sandbox):
    waiting = await SandboxEnvironmentProxy(sandbox).exec_remote(
        ["sh", "-c", f"{held_until('beside')}; echo released"]
    )
    assert (await sandbox.exec(["touch", "beside"])).success
    printed, ended = [event async for event in waiting]
    assert (printed.data, ended.exit_code) == ("released\n", 0)


async def test_cleanup_by_id_takes_anyones_sandbox_but_only_one_of_inspects(client):
    with (
        client.conversation(delete=True, labels={"inspect": "ann@example.com"}) as anns,
        client.conversation(delete=True) as unrelated,
    ):
        await OrchestratorSandbox.cli_cleanup(anns.id)
        with pytest.raises(SystemExit, match="Inspect did not start"):
            await OrchestratorSandbox.cli_cleanup(unrelated.id)
        assert (anns.refresh().workspace.deleted, unrelated.refresh().state) == (True, "running")
