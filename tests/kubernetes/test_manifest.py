import dataclasses

import pytest

from orchestrator.backends.base import Limits, SandboxSpec
from orchestrator.backends.kubernetes import manifest, status
from orchestrator.errors import ImageUnavailable, SandboxFailed
from orchestrator.models.profiles import KubernetesOptions

SITE = manifest.Site("installation", "executor", {}, ())
SPEC = SandboxSpec(
    "sbx", "a:b", "key", "ws-key", True, "image", None, "hash", Limits(32 << 20, 0.01, 16, 1 << 30)
)


def pod(**changes):
    return manifest.pod(dataclasses.replace(SPEC, **changes), SITE)


def reported(phase, state, **more):
    made = pod()
    made["metadata"]["uid"], made["spec"]["nodeName"] = "uid", "a-node"
    containers = [{"name": "sandbox", "image": "image", "state": state}]
    return made | {"status": {"phase": phase, "containerStatuses": containers, **more}}


def test_a_request_never_passes_its_limit_and_a_device_gets_one():
    options = KubernetesOptions(requests={"example.com/gpu": "1"})
    resources = pod(kubernetes=options)["spec"]["containers"][0]["resources"]
    both = {"cpu": "10m", "memory": str(32 << 20), "example.com/gpu": "1"}
    assert resources == {
        "requests": both | {"ephemeral-storage": "32Mi"},
        "limits": both | {"ephemeral-storage": str(1 << 30)},
    }


def test_a_request_that_is_no_quantity_is_named():
    with pytest.raises(SandboxFailed, match="memory, '2GiB'"):
        pod(kubernetes=KubernetesOptions(requests={"memory": "2GiB"}))


@pytest.mark.parametrize(
    ("phase", "state", "proof"),
    [
        ("Running", {"running": {}}, None),
        ("Unknown", {"running": {}}, None),
        ("Pending", {"waiting": {}}, None),
        ("Failed", {"terminated": {"exitCode": 137}}, "the kubelet"),
        ("Failed", {"running": {}}, "on the cluster's word"),
    ],
)
def test_only_an_ended_pod_proves_that_its_processes_are_gone(phase, state, proof):
    seen = reported(phase, state)
    seen["metadata"] |= {"deletionTimestamp": "2030-01-01T00:00:00Z", "deletionGracePeriodSeconds": 0}
    found = status.proof_of_end(seen)
    assert found.startswith(proof) if proof else found is None


@pytest.mark.parametrize(
    ("new", "message", "fatal"),
    [(True, "not found", True), (True, "pull QPS exceeded", False), (False, "timeout", False)],
)
def test_a_failed_pull_ends_no_conversation_that_has_files(new, message, fatal):
    seen = reported("Pending", {"waiting": {"reason": "ErrImagePull", "message": message}})
    failure = status.start_failure(dataclasses.replace(SPEC, new_workspace=new), seen)
    assert isinstance(failure, ImageUnavailable) if fatal else failure is None
    assert message in status.waiting_for(seen)
