"""An EngineView of a cluster whose node is this machine. What runs is read from /proc, not the kubelet."""

import os
import signal
import threading
import time
from collections import defaultdict
from contextlib import suppress
from datetime import UTC
from pathlib import Path

from kubernetes import client, config, watch
from tenacity import retry, retry_if_exception, stop_after_delay, wait_fixed

from tests.faults.engine_view import Change, Sandbox
from tests.support import cluster
from tests.support.cluster import executors, pod_processes

WORKSPACE = "sandbox-orchestrator/workspace"
_patiently = retry(
    retry=retry_if_exception(lambda error: getattr(error, "status", None) != 404),
    stop=stop_after_delay(180),
    wait=wait_fixed(0.5),
    reraise=True,
)


class ClusterView:
    """Of all that is in one namespace. A sandbox's id is its pod's uid."""

    def __init__(self, namespace):
        self._api = client.CoreV1Api(config.new_client_from_config(cluster.KUBECONFIG))
        self._namespace, self._closed = namespace, threading.Event()
        self._pods, self._changes = {}, defaultdict(list)
        for work in (self._note_pods, self._note_processes):
            threading.Thread(target=work, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closed.set()

    def _note_pods(self):
        while not self._closed.wait(0.2):
            with suppress(Exception):  # The API server is away. A new watch begins with all that exists.
                for event in watch.Watch().stream(
                    self._api.list_namespaced_pod, self._namespace, timeout_seconds=30
                ):
                    about = event["object"].metadata
                    self._pods[about.uid] = about

    def _note_processes(self):
        before = set()
        while not self._closed.wait(0.2):
            began, now = time.time(), set(executors())
            for uid in before ^ now:
                self._changes[uid].append(Change(began, "started" if uid in now else "ended", uid))
            before = now

    def _ever(self, workspace_id):
        return [about for about in list(self._pods.values()) if about.labels[WORKSPACE] == workspace_id]

    @_patiently
    def _list(self, call, workspace_id=None):
        selector = f"{WORKSPACE}={workspace_id}" if workspace_id else WORKSPACE
        return [one.metadata for one in call(self._namespace, label_selector=selector).items]

    def sandboxes(self, workspace_id=None):
        pods, running = self._list(self._api.list_namespaced_pod, workspace_id), executors()
        return [Sandbox(about.uid, about.labels[WORKSPACE], about.uid in running) for about in pods]

    def processes(self, workspace_id):
        alive = pod_processes()
        return [pid for about in self._ever(workspace_id) for pid in alive[about.uid]]

    def history(self, workspace_id):
        changes = []
        for about in self._ever(workspace_id):
            created = about.creation_timestamp.astimezone(UTC).timestamp()
            changes += [Change(created, "created", about.uid), *self._changes[about.uid]]
        return sorted(changes)

    def has_workspace(self, workspace_id):
        return bool(self._list(self._api.list_namespaced_persistent_volume_claim, workspace_id))

    def files(self, workspace_name):
        try:
            claim = _patiently(self._api.read_namespaced_persistent_volume_claim)(
                workspace_name, self._namespace
            )
        except client.ApiException as error:
            if error.status != 404:
                raise
            return {}
        if not claim.spec.volume_name:
            return {}
        root = Path(
            _patiently(self._api.read_persistent_volume)(claim.spec.volume_name).spec.local.path, "workdir"
        )
        return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}

    def everything(self):
        calls = (self._api.list_namespaced_pod, self._api.list_namespaced_persistent_volume_claim)
        strays = [f"a process of pod {self._pods[uid].name}" for uid in pod_processes() if uid in self._pods]
        return [about.name for call in calls for about in self._list(call)] + strays

    def strike(self, sandbox, remove):
        with suppress(KeyError, ProcessLookupError, client.ApiException):
            if remove:
                self._api.delete_namespaced_pod(
                    self._pods[sandbox.id].name, self._namespace, grace_period_seconds=0
                )
            else:
                for pid in executors()[sandbox.id]:
                    os.kill(pid, signal.SIGKILL)
