"""An EngineView of Docker, through the docker library."""

import io
import subprocess
import tarfile
import threading
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import docker
from docker.errors import APIError, NotFound

from tests.faults.engine_view import Change, Sandbox

INSTALLATION = "sandbox-orchestrator/installation"
WORKSPACE = "sandbox-orchestrator/workspace"
_CHANGES = {"create": "created", "start": "started", "die": "ended"}


def engine_socket():
    command = ["docker", "context", "inspect", "--format", "{{.Endpoints.docker.Host}}"]
    address = subprocess.check_output(command, text=True).strip()
    assert address.startswith("unix://"), f"the fault tests need an engine on this machine, not {address}"
    return address.removeprefix("unix://")


class DockerView:
    def __init__(self, installation):
        self._api = docker.APIClient(f"unix://{engine_socket()}", timeout=120, max_pool_size=32)
        self._ours = f"{INSTALLATION}={installation}"
        self._history = defaultdict(list)
        self._image = None
        wanted = {"type": "container", "event": list(_CHANGES), "label": [self._ours, WORKSPACE]}
        self._events = self._api.events(since=int(time.time()) - 1, filters=wanted, decode=True)
        threading.Thread(target=self._record, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._events.close()
        self._api.close()

    def _record(self):
        for event in self._events:
            about = event["Actor"]["Attributes"]
            self._image = about["image"]
            change = Change(event["timeNano"] / 1e9, _CHANGES[event["Action"]], event["Actor"]["ID"])
            self._history[about[WORKSPACE]].append(change)

    def _labelled(self, workspace_id):
        return {"label": [self._ours, f"{WORKSPACE}={workspace_id}" if workspace_id else WORKSPACE]}

    def sandboxes(self, workspace_id=None):
        found = []
        for listed in self._api.containers(all=True, filters=self._labelled(workspace_id)):
            with suppress(NotFound):
                # A listing may trail a container's state by a moment.
                state = self._api.inspect_container(listed)["State"] if workspace_id else None
                running = state["Running"] if state else listed["State"] == "running"
                found.append(Sandbox(listed["Id"], listed["Labels"][WORKSPACE], running))
        return found

    def processes(self, workspace_id):
        ids, found = {change.sandbox_id for change in self.history(workspace_id)}, []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                groups = (process / "cgroup").read_text()
                if any(id in groups for id in ids) and "zombie" not in (process / "status").read_text():
                    found.append(int(process.name))
        return found

    def history(self, workspace_id):
        return sorted(self._history[workspace_id])

    def has_workspace(self, workspace_id):
        return bool(self._api.volumes(self._labelled(workspace_id))["Volumes"])

    def files(self, workspace_name):
        try:
            self._api.inspect_volume(workspace_name)
        except NotFound:
            return {}
        mount = docker.types.Mount("/seen", workspace_name, read_only=True, no_copy=True)
        config = self._api.create_host_config(mounts=[mount], network_mode="none")
        reader = self._api.create_container(self._image, "never-started", host_config=config)
        try:
            packed = b"".join(self._api.get_archive(reader, "/seen")[0])
        finally:
            self._api.remove_container(reader, v=True)
        with tarfile.open(fileobj=io.BytesIO(packed)) as tar:
            return {e.name.removeprefix("seen/"): tar.extractfile(e).read() for e in tar if e.isreg()}

    def everything(self):
        ours = {"label": self._ours}
        containers = [f"container {c['Names']}" for c in self._api.containers(all=True, filters=ours)]
        volumes = [volume["Name"] for volume in self._api.volumes(ours)["Volumes"] or []]
        return containers + [f"volume {name}" for name in volumes if not name.startswith("sandbox-bundle-")]

    def strike(self, sandbox, remove):
        with suppress(APIError):
            self._api.remove_container(sandbox.id, force=True, v=True) if remove else self._api.kill(
                sandbox.id
            )
