"""What every backend promises."""

import asyncio
import dataclasses
import os
import pickle
import signal
import socket
import sys
from pathlib import Path

import pytest

from orchestrator.backends import processes
from orchestrator.errors import IdentityMismatch, ImageUnavailable, SandboxFailed
from orchestrator.models.profiles import Mount
from tests.backends.conftest import RIGS
from tests.backends.rigs import LIMITS, Box
from tests.support.waiting import eventually

pytestmark = pytest.mark.anyio
# A pod starts by itself, cannot stop, has nothing of this machine's, takes its user by number, and leaves
# the process limit to the kubelet. tests/kubernetes has what it promises instead.
not_on_pods = pytest.mark.parametrize(
    "any_rig", [rig for rig in RIGS if rig.id != "kubernetes"], indirect=True
)


def processes_named(marker):
    found = []
    for path in Path("/proc").glob("[0-9]*"):
        try:
            if marker.encode() in (path / "cmdline").read_bytes():
                found.append(path)
        except OSError:
            continue
    return found


async def exited(rig, box):
    async def look():
        seen = await rig.backend.observe(box.spec.name)
        return seen.phase == "exited" and seen

    return await eventually(look)


async def test_a_sandbox_has_no_privileges_and_no_network(rig):
    box = await rig.boot()
    status = dict(line.split(":", 1) for line in (await box.out("cat /proc/self/status")).splitlines())
    assert status["Uid"].split() == ["1000"] * 4
    assert [int(status[name], 16) for name in ("CapEff", "CapPrm", "CapBnd", "NoNewPrivs")] == [0, 0, 0, 1]
    for path in ("/usr/new", "/etc/passwd", "/.sandbox/bundle/new", "/.sandbox/boot/new"):
        assert (await box.run(f"echo >> {path}")).exit_code, path
    with socket.create_server(("127.0.0.1", 0)) as ours:
        assert (await box.run(f"(: < /dev/tcp/127.0.0.1/{ours.getsockname()[1]})")).exit_code
    if rig.name != "kubernetes":
        assert await box.out("tail -n +2 /proc/net/route") == ""


async def test_the_user_has_a_name_a_home_and_an_empty_workspace(rig):
    box = await rig.boot()
    assert await box.out('echo "$PWD" $(whoami) $(id -gn) $(ls -A)') == "/workspace sandbox sandbox"
    assert (
        await box.out("git init -q . && git config --global a.b c && git status --short && ls -A ~")
        == ".gitconfig"
    )


@pytest.mark.parametrize(
    ("user", "workdir", "expected"),
    [
        ("4321:99", "/srv/a b", "4321 99"),
        ("65534", "/workspace/", "65534 65534"),
        (None, "/home/sandbox", "1000 1000"),
        (None, "/home/sandbox/src/project", "1000 1000"),
        (None, "/home", "1000 1000"),
        (None, "/root/project", "1000 1000"),
    ],
)
async def test_workdir_and_home_are_writable_and_outlast_the_sandbox(rig, user, workdir, expected):
    await check_writable_and_lasting(rig, user, workdir, expected)


@not_on_pods
@pytest.mark.parametrize(("user", "expected"), [("root", "0 0"), ("nobody", "65534 65534")])
async def test_a_user_may_be_named(rig, user, expected):
    await check_writable_and_lasting(rig, user, "/workspace", expected)


async def check_writable_and_lasting(rig, user, workdir, expected):
    first = await rig.boot(user=user, workdir=workdir)
    assert (
        await first.out("echo $(id -u) $(id -g); whoami >/dev/null && echo a > one && echo b > ~/two")
        == expected
    )
    await rig.remove(first.sandbox)
    second = await rig.boot(first.successor())
    assert await second.out("whoami >/dev/null && touch new ~/new && cat one ~/two") == "a\nb"


async def test_an_empty_workspace_stays_writable_in_the_next_sandbox(rig):
    first = await rig.boot(workdir="/srv")
    await rig.remove(first.sandbox)
    assert await (await rig.boot(first.successor())).out("touch a && ls") == "a"


async def test_sandboxes_share_no_file_or_process(rig):
    one, two = await asyncio.gather(rig.boot(), rig.boot())
    await one.out("touch mine ~/mine /tmp/mine /dev/shm/mine; sleep 31337 &")
    look = "ls -A . ~ /tmp /dev/shm | grep -c mine; pgrep -cx sleep; true"
    assert (await one.out(look), await two.out(look)) == ("4\n1", "0\n0")


@not_on_pods
async def test_a_created_sandbox_is_inert_until_started(rig):
    spec = await rig.spec(token_sha256=os.urandom(32).hex())
    created = await rig.backend.create(spec)
    assert (await rig.backend.observe(spec.name)).phase == created.phase == "created"
    assert not processes_named(spec.token_sha256)
    with pytest.raises(OSError):  # noqa: PT011
        await rig.backend.dial(spec, created)
    assert all(check.ok for check in await rig.backend.remove_sandbox(created))


async def test_start_may_be_cancelled_and_repeated(rig):
    spec = await rig.spec()
    created = await rig.backend.create(spec)
    for delay in (0.005, 0.02, 0.05, 0.1):
        starting = asyncio.create_task(rig.start(spec, created))
        await asyncio.wait([starting], timeout=delay)
        starting.cancel()
        await asyncio.gather(starting, return_exceptions=True)
    box = await rig.start(spec, created)
    await box.out("touch a; kept=yes")
    assert await (await rig.start(spec, created)).out("echo $kept") == "yes"


@not_on_pods
async def test_a_stop_ends_processes_and_keeps_every_file(rig):
    box = await rig.boot()
    await box.out("head -c 3000000 /dev/urandom | tee a ~/b > /tmp/c")
    assert 3_000_000 <= await rig.backend.disk_outside_workspace(box.sandbox) < 4_000_000
    for _ in range(2):
        await rig.backend.stop(box.sandbox)
    assert not processes.is_alive(box.sandbox.process)
    stopped = await rig.backend.observe(box.spec.name)
    assert stopped.phase == "exited"
    with pytest.raises(OSError):  # noqa: PT011
        await rig.backend.dial(box.spec, stopped)
    assert await (await rig.start(box.spec, stopped)).out("cat a ~/b /tmp/c | wc -c") == "9000000"


async def test_removal_ends_detached_processes_and_keeps_the_workspace(rig):
    box = await rig.boot()
    marker = f"detached-{box.spec.workspace_id}"
    await box.out(f"mkdir -p a/b /tmp/a/b; chmod 0 a /tmp/a; (setsid bash -c 'exec -a {marker} sleep 999' &)")
    await eventually(lambda: processes_named(marker))
    if rig.name == "kubernetes":  # It waits only so long for the kubelet.
        await rig.remove(box.sandbox)
    for _ in range(2):
        checks = await rig.backend.remove_sandbox(box.sandbox)
        assert {check.name: check.ok for check in checks} == {"sandbox_absent": True, "processes_gone": True}
    assert not processes_named(marker)
    assert await rig.backend.observe(box.spec.name) is None
    found = await rig.backend.inventory()
    assert (found.sandboxes, found.workspaces) == ([], {box.spec.workspace_id: box.spec.workspace_name})
    for _ in range(2):
        await rig.backend.remove_workspace(box.spec.workspace_id, box.spec.workspace_name)
    assert rig.leftovers(box.spec) == []


async def test_nothing_is_left_of_a_sandbox_that_was_removed_by_hand(rig):
    box = await rig.boot()
    assert rig.is_running(box)
    rig.remove_sandbox_by_hand(box)
    await eventually(lambda: not rig.is_running(box))
    assert await rig.backend.observe(box.spec.name) is None
    await rig.backend.remove_workspace(box.spec.workspace_id, box.spec.workspace_name)
    assert rig.leftovers(box.spec) == []


async def test_a_killed_sandbox_is_reported(rig):
    changed = []
    watching = asyncio.create_task(rig.backend.watch(changed.append))
    box = await rig.boot()
    rig.kill(box)
    await eventually(lambda: box.spec.workspace_id in changed)
    watching.cancel()
    assert (await exited(rig, box)).detail == "killed (exit code 137)"
    assert [(one.name, one.phase) for one in (await rig.backend.inventory()).sandboxes] == [
        (box.spec.name, "exited")
    ]


async def test_a_command_is_held_to_the_memory_limit_and_the_executor_survives(rig):
    box = await rig.boot()
    assert (await box.run(f"python3 -c 'b\"x\" * {LIMITS.memory * 2}'")).exit_code
    assert await box.out("echo alive") == "alive"


@not_on_pods
async def test_a_command_is_held_to_the_process_limit(rig):
    box = await rig.boot()
    forks = """python3 -c '
import subprocess
children = []
try:
    while len(children) < 300: children.append(subprocess.Popen(["sleep", "60"]))
except OSError: pass
for child in children: child.kill(); child.wait()
print(len(children))'"""
    assert LIMITS.processes // 2 < int(await box.out(forks)) < LIMITS.processes


@pytest.mark.parametrize(
    ("harm", "word"), [("remove_workspace_by_hand", "missing"), ("replace_workspace", "replaced")]
)
async def test_a_lost_workspace_is_an_error_and_never_a_new_one(rig, harm, word):
    box = await rig.boot()
    await rig.remove(box.sandbox)
    getattr(rig, harm)(box.spec)
    successor = box.successor()
    for attempt in (rig.backend.check(successor, None), rig.backend.create(successor)):
        with pytest.raises(IdentityMismatch, match=word):
            await attempt
    assert await rig.backend.observe(successor.name) is None
    await rig.backend.remove_workspace(box.spec.workspace_id, box.spec.workspace_name)
    assert rig.has_workspace(box.spec) == (word == "replaced")
    if word == "replaced":
        rig.remove_workspace_by_hand(box.spec)
    assert rig.leftovers(box.spec) == []


async def test_a_sandbox_that_differs_from_the_record_is_refused(rig):
    box = await rig.boot()
    await rig.backend.check(box.spec, box.sandbox)
    for change, named in (
        ({"image_digest": "sha256:" + "0" * 64}, "image"),
        ({"workdir": "/elsewhere"}, "/elsewhere"),
        ({"mounts": (Mount(source="/srv", target="/data"),)}, "/data"),
    ):
        with pytest.raises(IdentityMismatch, match=named):
            await rig.start(dataclasses.replace(box.spec, **change), box.sandbox)


@not_on_pods
async def test_host_folders_are_read_only_unless_asked(rig, tmp_path):
    tmp_path.chmod(0o777)
    source = str(tmp_path)
    box = await rig.boot(
        mounts=(
            Mount(source=source, target="/in"),
            Mount(source=source, target="/workspace/out", writable=True),
        )
    )
    assert await box.out("echo hi > out/a; touch /in/b; cat /in/*") == "hi"
    assert os.listdir(tmp_path) == ["a"]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"user": "no-such-user"}, "no-such-user"),
        ({"runtime": "no-such-runtime"}, "no-such-runtime"),
        ({"workdir": "/proc/x"}, "/proc/x"),
        ({"mounts": (Mount(source="/no/such/folder", target="/data"),)}, "/no/such/folder"),
        ({"mounts": (Mount(source="/srv", target="/workspace"),)}, "hide"),
    ],
)
async def test_a_spec_that_cannot_work_is_refused_by_name(rig, change, named):
    spec = await rig.spec(**change)
    with pytest.raises(SandboxFailed, match=named):
        await rig.boot(spec)
    await rig.clear()
    assert rig.leftovers(spec) == []


async def test_an_image_that_no_registry_has_is_unavailable(rig):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        image = f"127.0.0.1:{closed.getsockname()[1]}/none:1"
        assert await rig.backend.find_image(image) is None
        with pytest.raises(ImageUnavailable, match=image):  # noqa: PT012
            # A backend may leave the pull to the start.
            await rig.backend.pull_image(image, print)
            await rig.boot(image=image)


@not_on_pods
async def test_the_host_image_has_the_hosts_programs_and_none_of_its_secrets(rig):
    if not rig.backend.has_host_image:
        pytest.skip("this backend has no image `host`")
    box = await rig.boot(image="host", user="root")
    assert (
        await box.out("awk 'BEGIN { print 1 + 1 }'; ls -A /usr/bin | wc -l")
        == f"2\n{len(os.listdir('/usr/bin'))}"
    )
    assert (
        await box.out(
            "ls -d /etc/shadow /etc/ssh /etc/ssl/private /run/* /root/* /home/*/* 2>/dev/null; true"
        )
        == ""
    )
    assert (await box.run("test -w /usr/bin")).exit_code


async def test_another_installation_sees_and_removes_nothing_of_ours(rig):
    box = await rig.boot()
    other = await type(rig)(rig.settings.state_dir).open()
    found = await other.backend.inventory()
    assert (found.sandboxes, found.workspaces, await other.backend.observe(box.spec.name)) == ([], {}, None)
    await other.backend.remove_sandbox(dataclasses.replace(box.sandbox, process=None))
    await other.backend.remove_workspace(box.spec.workspace_id, box.spec.workspace_name)
    await other.close()
    assert await box.out("touch a && echo alive") == "alive"


OWNER = """
import asyncio, pickle

async def main():
    kind, state_dir, installation, spec = pickle.loads(bytes.fromhex(input()))
    box = await (await kind(state_dir, installation).open()).boot(spec)
    await box.out("kept=yes")
    print("ready", flush=True)
    await asyncio.Event().wait()

asyncio.run(main())
"""


@pytest.mark.parametrize("death", [signal.SIGKILL, signal.SIGINT])
async def test_a_sandbox_outlives_the_process_that_made_it(rig, death):
    spec = await rig.spec()
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    root = Path(__file__).parents[2]
    owner = await asyncio.create_subprocess_exec(
        sys.executable, "-c", OWNER, cwd=root, start_new_session=True, **pipes
    )
    owner.stdin.write(
        pickle.dumps((type(rig), rig.settings.state_dir, rig.installation, spec)).hex().encode() + b"\n"
    )
    assert await owner.stdout.readline() == b"ready\n", await owner.stderr.read()
    os.killpg(owner.pid, death)
    await owner.communicate()
    assert await Box(rig, spec, await rig.backend.observe(spec.name)).out("echo $kept") == "yes"


async def test_the_engine_has_the_same_identity_after_a_restart_of_ours(rig):
    again = await type(rig)(rig.settings.state_dir, rig.installation).open()
    assert await again.backend.identity() == await rig.backend.identity() != ""
    await again.backend.close()


async def test_diagnose_names_the_engine(rig):
    assert {check.name: check.ok for check in await rig.backend.diagnose()}["engine"]
