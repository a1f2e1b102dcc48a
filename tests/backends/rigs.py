"""A backend under test, with ways to use its sandboxes and to meddle behind its back."""

import asyncio
import dataclasses
import hashlib
import http.client
import json
import logging
import os
import secrets
import shutil
import signal
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

from action_executor import protocol
from orchestrator.backends import processes
from orchestrator.backends.base import INSTALLATION_LABEL, Limits, SandboxSpec
from orchestrator.backends.choose import open_backend
from orchestrator.config import Settings
from tests.support import cluster
from tests.support.images import IMAGE
from tests.support.waiting import eventually

TOKEN = "the-token"
LIMITS = Limits(memory=256 << 20, cpus=1, processes=128, disk=1 << 30)


def docker(*arguments, **options):
    done = subprocess.run(["docker", *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@contextmanager
def built(base, script, *instructions):
    """An image made in one step, which is much quicker than a build."""
    tag = f"sandbox-test-{secrets.token_hex(6)}"
    try:
        docker("run", "--name", tag, "--network", "none", "--entrypoint", "sh", base, "-ec", script)
        docker("commit", *(f"--change={instruction}" for instruction in instructions), tag, tag)
    finally:
        docker("rm", "-fv", tag)
    try:
        yield tag
    finally:
        docker("rmi", tag)


def _run(stream, workdir, command):
    stream.settimeout(120)
    connection = http.client.HTTPConnection("executor")
    connection.sock = stream
    headers = {"Authorization": f"Bearer {TOKEN}", "X-Fence": "1"}

    def post(path, body):
        connection.request("POST", path, json.dumps(body), headers)
        response = connection.getresponse()
        reply = response.read()
        assert response.status == 200, reply
        return reply

    activation = {"workdir": workdir, "file_size_limit": LIMITS.disk, "trust": None}
    headers["X-Boot"] = json.loads(post("/activate", activation))["boot_id"]
    action = {"kind": "run", "command": command, "timeout": 60, "max_output": 16 << 20}
    request = {"action": action, "environment": {}, "secrets": {}, "margin": 0, "live": False}
    reply, frames = post(f"/actions/{secrets.token_hex(8)}", request), []
    while reply:
        end = protocol.FRAME.size + protocol.FRAME.unpack_from(reply)[1]
        frames.append(reply[protocol.FRAME.size : end])
        reply = reply[end:]
    result = json.loads(frames[0])
    texts = {name: text.decode() for name, text in zip(result.pop("texts"), frames[1:], strict=True)}
    return SimpleNamespace(**result, **texts)


class Box:
    """A sandbox that has started."""

    def __init__(self, rig, spec, sandbox):
        self.rig, self.spec, self.sandbox = rig, spec, sandbox

    async def run(self, command):
        with await self.rig.backend.dial(self.spec, self.sandbox) as stream:
            return await asyncio.to_thread(_run, stream, self.spec.workdir, command)

    async def out(self, command):
        result = await self.run(command)
        assert (result.status, getattr(result, "exit_code", None)) == ("ok", 0), result
        return result.stdout.strip()

    def successor(self, **changes):
        name = f"sbx-{self.spec.workspace_id}-2-{secrets.token_hex(2)}"
        return dataclasses.replace(self.spec, **{"name": name, "new_workspace": False} | changes)


class Rig:
    """For the shared suite, a backend needs a subclass with the methods that `LocalRig` has."""

    image = IMAGE

    def __init__(self, state_dir, installation=None, **settings):
        self.installation = installation or secrets.token_hex(6)
        self.settings = Settings(state_dir=state_dir, backend=self.name, **settings)

    async def open(self):
        self.backend, _ = await open_backend(self.settings, self.installation)
        return self

    async def spec(self, **changes):
        workspace, image = secrets.token_hex(10), changes.pop("image", self.image)
        fields = {
            "name": f"sbx-{workspace}-1-{secrets.token_hex(2)}",
            "conversation": "a-test",
            "workspace_id": workspace,
            "workspace_name": f"ws-{workspace}",
            "new_workspace": True,
            "image": image,
            "image_digest": await self.backend.find_image(image),
            "token_sha256": hashlib.sha256(TOKEN.encode()).hexdigest(),
            "limits": LIMITS,
        }
        return SandboxSpec(**fields | changes)

    async def start(self, spec, sandbox):
        started = await self.backend.start(spec, sandbox, logging.info)
        return Box(
            self, dataclasses.replace(spec, new_workspace=False, image_digest=started.image_digest), started
        )

    async def boot(self, spec=None, **changes):
        spec = spec or await self.spec(**changes)
        return await self.start(spec, await self.backend.create(spec))

    async def remove(self, sandbox):
        """A removal may still be under way when its call returns."""

        async def gone():
            return all(check.ok for check in await self.backend.remove_sandbox(sandbox))

        await eventually(gone)

    def is_running(self, box):
        return processes.is_alive(box.sandbox.process)

    async def clear(self):
        found = await self.backend.inventory()
        await asyncio.gather(*map(self.remove, found.sandboxes))
        await asyncio.gather(*(self.backend.remove_workspace(*pair) for pair in found.workspaces.items()))

    async def close(self):
        await self.clear()
        await self.backend.close()

    def files_of(self, spec):
        return [p for p in self.settings.state_dir.glob("*/*/*/*") if spec.workspace_id in p.name]


class DockerRig(Rig):
    name = "docker"

    def ours(self, *listing):
        return docker(*listing, "-q", "--filter", f"label={INSTALLATION_LABEL}={self.installation}").split()

    async def close(self):
        await super().close()
        if bundles := self.ours("volume", "ls"):
            docker("volume", "rm", *bundles)
        assert not self.ours("ps", "-a") + self.ours("network", "ls")

    def kill(self, box):
        docker("kill", box.sandbox.id)

    def remove_sandbox_by_hand(self, box):
        docker("rm", "-fv", box.sandbox.id)

    def remove_workspace_by_hand(self, spec):
        docker("volume", "rm", spec.workspace_name)

    def replace_workspace(self, spec):
        self.remove_workspace_by_hand(spec)
        docker("volume", "create", spec.workspace_name)

    def has_workspace(self, spec):
        return spec.workspace_name in docker("volume", "ls", "-q").split()

    def leftovers(self, spec):
        named = ("-q", "--filter", f"name={spec.workspace_id}")
        return (
            docker("ps", "-a", *named).split() + docker("volume", "ls", *named).split() + self.files_of(spec)
        )


class LocalRig(Rig):
    name = "local"
    image = "host"

    def _workspace(self, spec):
        return self.settings.state_dir / "local" / self.installation / "workspaces" / spec.workspace_id

    def kill(self, box):
        os.kill(int(box.sandbox.process.partition(":")[0]), signal.SIGKILL)

    def remove_sandbox_by_hand(self, box):
        self.kill(box)
        shutil.rmtree(self._workspace(box.spec).parent.parent / "sandboxes" / box.spec.name)

    def remove_workspace_by_hand(self, spec):
        shutil.rmtree(self._workspace(spec))

    def replace_workspace(self, spec):
        self.remove_workspace_by_hand(spec)
        (self._workspace(spec) / "workdir").mkdir(parents=True)

    def has_workspace(self, spec):
        return self._workspace(spec).exists()

    def leftovers(self, spec):
        find = ["find", "/sys/fs/cgroup/", "-type", "d", "-name", f"*{spec.workspace_id}*"]
        return self.files_of(spec) + subprocess.run(find, capture_output=True).stdout.split()


class KubernetesRig(Rig):
    """The cluster's node must be this machine, as some tests look at its processes."""

    name = "kubernetes"

    def __init__(self, state_dir, installation=None, **settings):
        super().__init__(state_dir, installation, **cluster.SETTINGS | settings)

    def is_running(self, box):
        return box.sandbox.process in cluster.executors()

    def kill(self, box):
        [pid] = cluster.executors()[box.sandbox.process]
        os.kill(pid, signal.SIGKILL)

    def remove_sandbox_by_hand(self, box):
        cluster.drop_finalizer(f"pod/{box.sandbox.id}")
        cluster.kubectl("delete", "pod", box.sandbox.id)

    def remove_workspace_by_hand(self, spec):
        cluster.kubectl("delete", "pvc", spec.workspace_name)

    def replace_workspace(self, spec, labels=None):
        self.remove_workspace_by_hand(spec)
        wanted = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        cluster.create("PersistentVolumeClaim", spec.workspace_name, labels=labels, spec=wanted)

    def has_workspace(self, spec):
        return bool(cluster.get("pvc", spec.workspace_name))

    def leftovers(self, spec):
        return [
            one
            for one in cluster.kubectl("get", "pods,pvc", "-o", "name").split()
            if spec.workspace_id in one
        ]
