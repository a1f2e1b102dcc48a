"""How we read what Kubernetes says of a pod or a claim. No I/O."""

from typing import Literal

from action_executor.protocol import POD_NOT_ISOLATED, POD_WRONG_VOLUME
from orchestrator.backends import accounts, processes
from orchestrator.backends.base import INSTALLATION_LABEL, WORKSPACE_LABEL, Observed, SandboxSpec
from orchestrator.backends.kubernetes.api import Json
from orchestrator.backends.kubernetes.manifest import DIGEST_ANNOTATION, PREPARE, SANDBOX, WORKDIR_ANNOTATION
from orchestrator.errors import IdentityMismatch, ImageUnavailable, OrchestratorError, SandboxFailed
from orchestrator.models.conversations import Check

_NO_IMAGE = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_NO_CONTAINER = ("CreateContainerError", "RunContainerError")
_UNDER_WAY = ("PodInitializing", "ContainerCreating")


class NotIsolated(SandboxFailed):
    """The NetworkPolicy is not enforced. Another pod is tried, as a network plugin may only be behind."""


def workspace_of(thing: Json | None, installation: str) -> str | None:
    """None unless the pod or claim is ours."""
    labels: dict[str, str] = thing["metadata"].get("labels", {}) if thing else {}
    return labels.get(WORKSPACE_LABEL) if labels.get(INSTALLATION_LABEL) == installation else None


def is_deleted(thing: Json) -> bool:
    return "deletionTimestamp" in thing["metadata"]


def _containers(pod: Json) -> dict[str, Json]:
    lists = (pod["status"].get(key, []) for key in ("initContainerStatuses", "containerStatuses"))
    return {container["name"]: container for one in lists for container in one}


def _state(pod: Json, name: str) -> Json:
    state: Json = _containers(pod).get(name, {}).get("state", {})
    return state


def _words(*sources: Json) -> str:
    return "; ".join(
        ": ".join(words)
        for source in sources
        if (words := [source[k].strip() for k in ("reason", "message") if source.get(k)])
    )


def _conditions(pod: Json, kind: str, value: str) -> list[Json]:
    return [
        one for one in pod["status"].get("conditions", []) if (one["type"], one["status"]) == (kind, value)
    ]


def observed(pod: Json) -> Observed:
    metadata, state = pod["metadata"], _state(pod, SANDBOX)
    phase: Literal["created", "running", "exited"] = "running" if "running" in state else "created"
    detail = waiting_for(pod)
    if (end := state.get("terminated")) or _has_ended(pod):
        phase, detail = (
            "exited",
            _words(*_conditions(pod, "DisruptionTarget", "True")) or _words(pod["status"]),
        )
        if end and not detail:
            detail = processes.describe_exit(end["exitCode"], end.get("reason") == "OOMKilled")
            detail = f"its pod was deleted, and it {detail}" if is_deleted(pod) else detail
    # A runtime may know one image by several digests, so a pinned pod answers with the one it was given.
    digest = metadata.get("annotations", {}).get(DIGEST_ANNOTATION) or _containers(pod).get(SANDBOX, {}).get(
        "imageID", ""
    )
    return Observed(
        id=metadata["name"],
        name=metadata["name"],
        workspace_id=metadata["labels"][WORKSPACE_LABEL],
        phase=phase,
        detail=detail,
        image_digest=digest.rpartition("://")[2] or None,
        process=metadata["uid"],
    )


def waiting_for(pod: Json) -> str:
    waits = (container["state"].get("waiting", {}) for container in _containers(pod).values())
    return _words(
        *_conditions(pod, "PodScheduled", "False"),
        *(wait for wait in waits if wait.get("reason") not in _UNDER_WAY),
    )


def _has_ended(pod: Json) -> bool:
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def proof_of_end(pod: Json) -> str | None:
    """Why none of its processes can run. Only its kubelet ends a pod, unless the node is declared gone."""
    if not (node := pod["spec"].get("nodeName")):
        return "the pod was deleted before it had a node" if is_deleted(pod) else None
    if not _has_ended(pod):
        return None
    if any("running" in container["state"] for container in _containers(pod).values()):
        return f"on the cluster's word: node {node} was deleted or marked out of service"
    return f"the kubelet of node {node} reports that all its containers have ended"


def start_failure(spec: SandboxSpec, pod: Json) -> OrchestratorError | None:
    """Why this pod's executor will never listen."""
    for name, container in _containers(pod).items():
        wait, end = (container["state"].get(key, {}) for key in ("waiting", "terminated"))
        # A workspace that has files is not given up because a registry is away: the kubelet tries again.
        if wait.get("reason") in _NO_IMAGE and spec.new_workspace and "QPS exceeded" not in _words(wait):
            remedy = (
                "the setting executor_image" if name == PREPARE else "its name and the profile's pull_secrets"
            )
            return ImageUnavailable(
                f"Kubernetes cannot get {container['image']}. Check {remedy}. {_words(wait)}"
            )
        if wait.get("reason") in _NO_CONTAINER:
            return SandboxFailed(f"The sandbox cannot start: {_words(wait)}")
        said = end.get("message", "").strip()
        if (name, end.get("exitCode")) == (PREPARE, POD_WRONG_VOLUME):
            return IdentityMismatch(f"The workspace {spec.workspace_name} was replaced: {said}.")
        if (name, end.get("exitCode")) == (SANDBOX, POD_NOT_ISOLATED):
            return NotIsolated(
                f"The cluster does not isolate this sandbox: {said}. Use a network plugin that enforces "
                "NetworkPolicy, or accept the risk with kubernetes_allow_unenforced_network_policy."
            )
        if end.get("exitCode") and not is_deleted(pod):
            return SandboxFailed(
                f"The sandbox ended as it started: {name} gave code {end['exitCode']}. {_words(end)}"
            )
    if is_deleted(pod) or _has_ended(pod):
        return SandboxFailed(
            f"The sandbox ended as it started: {observed(pod).detail or 'its pod was deleted'}"
        )
    return None


def mismatch(spec: SandboxSpec, pod: Json) -> str | None:
    """How the pod differs from the spec, if it does."""
    seen, workdir = observed(pod), pod["metadata"].get("annotations", {}).get(WORKDIR_ANNOTATION)
    claims = [
        one["persistentVolumeClaim"]["claimName"]
        for one in pod["spec"]["volumes"]
        if "persistentVolumeClaim" in one
    ]
    if seen.workspace_id != spec.workspace_id or claims != [spec.workspace_name]:
        return f"it has workspace {seen.workspace_id} on the claims {claims}, not {spec.workspace_id}"
    if spec.image_digest and seen.image_digest not in (None, spec.image_digest):
        return f"its image is {seen.image_digest}, not {spec.image_digest}"
    if workdir != accounts.clean(spec.workdir):
        return f"its workdir is {workdir}, not {spec.workdir}"
    return f"it has no mount at {spec.mounts[0].target}" if spec.mounts else None


def latest_event(events: list[Json]) -> str:
    """The last warning or pull. The scheduler's are left out, as the pod's conditions repeat them."""
    telling = [
        event
        for event in events
        if event.get("lastTimestamp")
        and event["reason"] != "FailedScheduling"
        and (
            event["type"] == "Warning"
            or event["reason"] in ("Pulling", "FailedBinding", "ExternalProvisioning")
        )
    ]
    return _words(max(telling, key=lambda event: event["lastTimestamp"], default={}))


def removal_checks(name: str, pod: Json | None, proof: str | None) -> list[Check]:
    """`pod` is what the API has after a removal, and `proof` what it showed before the finalizer went."""
    if pod:
        holders = ", ".join(pod["metadata"].get("finalizers", [])) or "its kubelet"
        absent, proof = f"pod {name} is still there, and waits for {holders}", proof_of_end(pod)
        unknown = f"the kubelet of node {pod['spec'].get('nodeName')} has not reported that it ended"
    else:
        absent, unknown = f"the API server has no pod {name}", ""
        proof = (
            proof
            or "its finalizer was removed: by us, on its kubelet's report, or by an operator who attests it"
        )
    return [
        Check(name="sandbox_absent", ok=not pod, detail=absent),
        Check(name="processes_gone", ok=bool(proof), detail=proof or unknown),
    ]
