"""The cluster that SANDBOX_TEST_KUBECONFIG names, and never any other.

Its nodes need the test image and those of images/build. Tests use its context's namespace, and their own.
"""

import json
import os
import re
import secrets
import subprocess
from collections import defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from orchestrator.backends.base import INSTALLATION_LABEL
from orchestrator.backends.kubernetes.manifest import WITHOUT_FINALIZER

KUBECONFIG = os.environ.get("SANDBOX_TEST_KUBECONFIG")
# This machine, as pods see it.
HOST_IP = os.environ.get("SANDBOX_TEST_HOST_IP", "127.0.0.1")
SETTINGS = {"kubernetes_config": KUBECONFIG}

needs_cluster = pytest.mark.skipif(not KUBECONFIG, reason="SANDBOX_TEST_KUBECONFIG is not set")


def _call(program, arguments, check, **options):
    assert KUBECONFIG
    command = [program, "--kubeconfig", KUBECONFIG, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done.stdout.strip()


def kubectl(*arguments, check=True, **options):
    return _call("kubectl", arguments, check, **options)


def helm(*arguments, check=True):
    return _call("helm", arguments, check)


def get(*arguments):
    """The object, or None."""
    return json.loads(kubectl("get", *arguments, "--ignore-not-found", "-o", "json") or "null")


def create(kind, name, *arguments, version="v1", labels=None, **fields):
    thing = {"apiVersion": version, "kind": kind, "metadata": {"name": name, "labels": labels}, **fields}
    kubectl("create", *arguments, "-f", "-", input=json.dumps(thing))


def allow_egress(namespace, rule):
    spec = {"podSelector": {}, "policyTypes": ["Egress"], "egress": [rule]}
    create("NetworkPolicy", "hole", "-n", namespace, version="networking.k8s.io/v1", spec=spec)


def drop_finalizer(pod, *arguments):
    kubectl("patch", pod, *arguments, "-p", json.dumps(WITHOUT_FINALIZER), check=False)


def _remove(selector, *place):
    for name in kubectl("delete", "pods,pvc", *place, "-l", selector, "--wait=false", "-o", "name").split():
        if name.startswith("pod/"):
            drop_finalizer(name, *place)


def clear(installation):
    """Removes what a service left in the context's namespace."""
    _remove(f"{INSTALLATION_LABEL}={installation}")


def remove_namespace(name):
    _remove(INSTALLATION_LABEL, "-n", name)
    kubectl("delete", "namespace", name, "--wait=false", "--ignore-not-found")


@contextmanager
def namespace(level="restricted"):
    name = f"sandbox-test-{secrets.token_hex(4)}"
    create("Namespace", name, labels={"pod-security.kubernetes.io/enforce": level})
    try:
        kubectl("wait", "-n", name, "--for=create", "serviceaccount/default")
        yield name
    finally:
        remove_namespace(name)


def pod_processes(marker=b""):
    """Pod uid -> its live processes on this machine that have `marker` among their arguments."""
    found = defaultdict(list)
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            arguments = Path(f"/proc/{pid}/cmdline").read_bytes()
            groups = Path(f"/proc/{pid}/cgroup").read_text() if arguments and marker in arguments else ""
            if uid := re.search(r"pod([-_0-9a-f]{36})", groups):
                found[uid[1].replace("_", "-")].append(int(pid))
    return found


def executors():
    return pod_processes(b"\0pod-serve\0")
