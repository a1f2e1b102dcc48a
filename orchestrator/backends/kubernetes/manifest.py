"""What we ask Kubernetes for. No I/O."""

import posixpath
from dataclasses import dataclass

from kubernetes.utils import parse_quantity

from action_executor.pod import PORT
from action_executor.protocol import BUNDLE_DIR, POD_CLAIM_DIR, POD_STAGE_DIR
from orchestrator.backends import accounts, bundle
from orchestrator.backends.base import CONVERSATION_LABEL, INSTALLATION_LABEL, WORKSPACE_LABEL, SandboxSpec
from orchestrator.backends.kubernetes.api import Json
from orchestrator.errors import SandboxFailed

# It keeps a pod in the API until we have seen how it ended. Whoever else removes it attests to that.
FINALIZER = "sandbox-orchestrator/observe-termination"
WITHOUT_FINALIZER = {"metadata": {"$deleteFromPrimitiveList/finalizers": [FINALIZER]}}
NETWORK_LABEL = "sandbox-orchestrator/network"
WORKDIR_ANNOTATION = "sandbox-orchestrator/workdir"
DIGEST_ANNOTATION = "sandbox-orchestrator/image-digest"
SANDBOX, PREPARE, POPULATE = "sandbox", "prepare", "populate"
# The kubelet fills in these variables. Both listen for as long as pods can start.
OWN_NODE = "$(SANDBOX_NODE_IP):10250"
API_SERVER = "$(KUBERNETES_SERVICE_HOST):$(KUBERNETES_SERVICE_PORT)"
_NOT_PUBLIC = {
    "0.0.0.0/0": ["10.0.0.0/8", "100.64.0.0/10", "169.254.0.0/16", "172.16.0.0/12", "192.168.0.0/16"],
    "2000::/3": [],
}


@dataclass(frozen=True)
class Site:
    """What all pods of an installation share."""

    installation: str
    executor_image: str
    labels: dict[str, str]
    unreachable: tuple[str, ...]
    """ADDRESS:PORT. The executor listens only after it has failed to connect to each."""


def _metadata(name: str, spec: SandboxSpec, site: Site) -> Json:
    return {
        "name": name,
        "labels": site.labels | {INSTALLATION_LABEL: site.installation, WORKSPACE_LABEL: spec.workspace_id},
        # Not every conversation's id is a valid label.
        "annotations": {CONVERSATION_LABEL: spec.conversation} if spec.conversation else {},
    }


def claim(spec: SandboxSpec, site: Site) -> Json:
    return {
        "metadata": _metadata(spec.workspace_name, spec, site),
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": spec.kubernetes.storage_class,
            "resources": {"requests": {"storage": str(int(spec.limits.disk))}},
        },
    }


def _owner(user: str | None) -> tuple[int, int]:
    name, _, group = (user or str(accounts.DEFAULT_UID)).partition(":")
    numbers = ["0" if part == "root" else part for part in (name, group or name)]
    if not all(number.isdecimal() for number in numbers):
        raise SandboxFailed(
            f"Kubernetes takes a user by number, not as {user!r}. Set the profile's `user` to UID:GID."
        )
    return int(numbers[0]), int(numbers[1])


def _places(workdir: str, home: str) -> dict[str, str]:
    """Path -> its folder on the claim. One that is inside the other needs no mount of its own."""
    if accounts.within(home, workdir):
        return {workdir: "workdir"}
    return {home: "home"} if accounts.within(workdir, home) else {workdir: "workdir", home: "home"}


def _on_claim(path: str, places: dict[str, str]) -> str:
    top = next(top for top in places if accounts.within(path, top))
    return posixpath.normpath(f"{places[top]}/{posixpath.relpath(path, top)}")


def _resources(spec: SandboxSpec) -> Json:
    limits = {
        "cpu": f"{round(spec.limits.cpus * 1000)}m",
        "memory": str(int(spec.limits.memory)),
        "ephemeral-storage": str(int(spec.limits.disk)),
    }
    # A limit with no request would be the request too.
    requests = {"cpu": "50m", "memory": "64Mi", "ephemeral-storage": "32Mi"} | spec.kubernetes.requests
    for name, amount in requests.items():
        try:
            requests[name] = min(amount, limits.setdefault(name, amount), key=parse_quantity)
        except ValueError:
            raise SandboxFailed(
                f"The profile's request for {name}, {amount!r}, is no Kubernetes quantity."
            ) from None
    return {"requests": requests, "limits": limits}


def _literal(text: str) -> str:
    return text.replace("$", "$$")


def _mount(volume: str, path: str, part: str = "", *, writable: bool = True) -> Json:
    return {"name": volume, "mountPath": path, "subPath": part, "readOnly": not writable}


def _container(name: str, image: str, arguments: list[str], mounts: list[Json], resources: Json) -> Json:
    return {
        "name": name,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": list(bundle.LAUNCH),
        "args": arguments,
        "workingDir": "/",
        "volumeMounts": mounts,
        "resources": resources,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }


def pod(spec: SandboxSpec, site: Site) -> Json:
    """Raises SandboxFailed for a spec that no pod can meet."""
    (uid, gid), workdir = _owner(spec.user), accounts.clean(spec.workdir)
    # An image's /root is closed to other users, unless the claim covers it.
    home = "/root" if not uid or accounts.within(workdir, "/root") else f"/home/{accounts.DEFAULT_NAME}"
    accounts.check_places(workdir, home, [accounts.clean(mount.target) for mount in spec.mounts], [])
    if spec.mounts:
        raise SandboxFailed(
            f"A pod cannot mount {spec.mounts[0].source} from this machine. Upload the files instead."
        )
    places, image, resources = _places(workdir, home), spec.image_digest or spec.image, _resources(spec)
    whole_claim = _mount("workspace", POD_CLAIM_DIR)

    prepare = _container(
        PREPARE,
        site.executor_image,
        ["pod-prepare", spec.workspace_id, "new" if spec.new_workspace else "old"],
        [_mount("bundle", POD_STAGE_DIR), whole_claim],
        resources,
    )
    # Not a second init container, as the kubelet takes a second to notice the end of each.
    paths = (workdir, home, _on_claim(workdir, places), _on_claim(home, places))
    populate = _container(
        POPULATE,
        image,
        ["pod-populate", spec.workspace_id, *map(_literal, paths)],
        [_mount("bundle", BUNDLE_DIR), whole_claim],
        {"requests": {"cpu": "1m", "memory": "8Mi"}, "limits": {"cpu": "1", "memory": "256Mi"}},
    )
    sandbox = _container(
        SANDBOX,
        image,
        ["pod-serve", spec.token_sha256, str(PORT), *site.unreachable],
        [
            _mount("bundle", BUNDLE_DIR, writable=False),
            _mount("shm", "/dev/shm"),
            *([] if "/tmp" in places else [_mount("tmp", "/tmp")]),
            *(_mount("workspace", path, part) for path, part in places.items()),
            *(
                _mount("workspace", f"/etc/{table}", table, writable=False)
                for table in ("passwd", "group")
                if uid
            ),
        ],
        resources,
    )
    sandbox["env"] = [
        {"name": "HOME", "value": home},
        {"name": "SANDBOX_NODE_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}},
    ]
    if not uid:
        for container in (sandbox, populate):
            container["securityContext"]["capabilities"]["add"] = accounts.ROOT_CAPABILITIES

    metadata, options = _metadata(spec.name, spec, site), spec.kubernetes
    metadata["labels"][NETWORK_LABEL] = "direct" if spec.direct_network else "proxy"
    metadata["annotations"] |= {WORKDIR_ANNOTATION: workdir, DIGEST_ANNOTATION: spec.image_digest or ""}
    # Behind the policy a look-up would hang, where this fails at once.
    no_dns = {"dnsPolicy": "None", "dnsConfig": {"nameservers": ["127.0.0.1"]}}
    return {
        "metadata": metadata | {"finalizers": [FINALIZER]},
        "spec": {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "hostname": "sandbox",
            **({} if spec.direct_network else no_dns),
            "securityContext": {
                "runAsNonRoot": bool(uid),
                "runAsUser": uid,
                "runAsGroup": gid,
                "fsGroup": gid,
                # Otherwise each new pod would change the mode of every file.
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "runtimeClassName": spec.runtime,
            "nodeSelector": options.node_selector,
            "tolerations": [
                {
                    **one.model_dump(exclude={"toleration_seconds"}),
                    "tolerationSeconds": one.toleration_seconds,
                }
                for one in options.tolerations
            ],
            "imagePullSecrets": [{"name": name} for name in options.pull_secrets],
            "initContainers": [prepare],
            "containers": [sandbox, populate] if spec.new_workspace else [sandbox],
            "volumes": [
                {"name": "workspace", "persistentVolumeClaim": {"claimName": spec.workspace_name}},
                {"name": "bundle", "emptyDir": {}},
                {"name": "tmp", "emptyDir": {}},
                {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": str(spec.limits.memory // 2)}},
            ],
        },
    }


def network_policies() -> list[Json]:
    """For a namespace that the chart did not set up. A port-forward passes no policy."""
    closed = {
        "podSelector": {"matchExpressions": [{"key": NETWORK_LABEL, "operator": "Exists"}]},
        "policyTypes": ["Ingress", "Egress"],
    }
    dns = {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "kube-system"}},
        "podSelector": {"matchLabels": {"k8s-app": "kube-dns"}},
    }
    direct = {
        "podSelector": {"matchLabels": {NETWORK_LABEL: "direct"}},
        "policyTypes": ["Egress"],
        "egress": [
            {"to": [{"ipBlock": {"cidr": cidr, "except": but}} for cidr, but in _NOT_PUBLIC.items()]},
            {"to": [dns], "ports": [{"protocol": protocol, "port": 53} for protocol in ("UDP", "TCP")]},
        ],
    }
    return [
        {"metadata": {"name": name}, "spec": spec}
        for name, spec in (("sandboxes-closed", closed), ("sandboxes-direct", direct))
    ]
