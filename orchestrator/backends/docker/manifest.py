"""What we ask the engine for, and how we read its answers. No I/O."""

import re
from typing import Literal

from action_executor.protocol import BUNDLE_DIR
from orchestrator.backends import bundle, host, processes
from orchestrator.backends.accounts import ROOT_CAPABILITIES, clean, within
from orchestrator.backends.base import (
    CONVERSATION_LABEL,
    HOST_IMAGE,
    INSTALLATION_LABEL,
    WORKSPACE_LABEL,
    Observed,
    SandboxSpec,
)
from orchestrator.backends.docker.engine import Json
from orchestrator.backends.docker.layout import Layout

IMAGE_LABEL = "sandbox-orchestrator/image"
HOME_LABEL = "sandbox-orchestrator/home"
# On a volume that the engine made up because the real one had just been removed.
IMPOSTOR_LABEL = "sandbox-orchestrator/impostor"
HOME_SUFFIX = "-home"
BOOT_DIR = "/.sandbox/boot"
BOOT_SOCKET = "socket"
HOSTS_FILE = "/etc/hosts"
BOOT_HOSTS = "hosts"
ABSTRACT_SOCKET = "sandbox-executor"


def network_name(installation: str) -> str:
    return f"sandbox-{installation}"


def volumes(spec: SandboxSpec, home: str | None) -> dict[str, str]:
    """Path -> name. `home` is None where HOME is inside the workdir."""
    return {clean(spec.workdir): spec.workspace_name} | (
        {home: spec.workspace_name + HOME_SUFFIX} if home else {}
    )


def bind(source: str, target: str, writable: bool = False) -> Json:
    # Before Docker 25, what is mounted below a read-only folder would be writable.
    options = {"NonRecursive": not writable}
    return {
        "Type": "bind",
        "Source": source,
        "Target": target,
        "ReadOnly": not writable,
        "BindOptions": options,
    }


def volume(name: str, target: str, labels: dict[str, str], copy: bool = False, writable: bool = True) -> Json:
    options = {"NoCopy": not copy, "Labels": labels}
    return {
        "Type": "volume",
        "Source": name,
        "Target": target,
        "ReadOnly": not writable,
        "VolumeOptions": options,
    }


def container(
    spec: SandboxSpec,
    installation: str,
    image_id: str,
    layout: Layout,
    bundle_mount: Json,
    boot_folder: str | None,
    engine_info: Json,
) -> Json:
    """Without a `boot_folder`, the executor is reached through the engine."""
    account, limits, workdir = layout.account, spec.limits, clean(spec.workdir)
    home = next((path for path in layout.engine_copies if path != workdir), None)
    ours = {INSTALLATION_LABEL: installation}
    volume_labels = ours | {WORKSPACE_LABEL if spec.new_workspace else IMPOSTOR_LABEL: spec.workspace_id}
    people = {CONVERSATION_LABEL: spec.conversation} if spec.conversation else {}
    mounts = [
        bundle_mount,
        *(
            # A copy also resets the owner of an empty volume, so only a new one gets it.
            volume(name, path, volume_labels | people, copy=spec.new_workspace and layout.engine_copies[path])
            for path, name in volumes(spec, home).items()
        ),
        *(bind(clean(mount.source), clean(mount.target), mount.writable) for mount in spec.mounts),
        *(bind(path, path) for path in (host.host_files().binds if spec.image == HOST_IMAGE else ())),
        *([bind(boot_folder, BOOT_DIR)] if boot_folder else ()),
    ]
    # Even for the network "none", the engine's own set-up is a large part of a start. Without it there is
    # still a namespace with a loopback, but no hosts file. Ours is read-only, which root would notice.
    hosts_mounted = any(within(HOSTS_FILE, mount["Target"]) for mount in mounts)
    if skip_network := bool(boot_folder and account.uid and not (spec.direct_network or hosts_mounted)):
        mounts.append(bind(f"{boot_folder}/{BOOT_HOSTS}", HOSTS_FILE))
    listen = f"boot:{BOOT_DIR}/{BOOT_SOCKET}" if boot_folder else f"abstract:{ABSTRACT_SOCKET}"
    cpus = min(limits.cpus, engine_info["NCPU"]) if engine_info.get("CpuCfsQuota") else 0
    return {
        "Image": image_id,
        "Entrypoint": list(bundle.LAUNCH),
        "Cmd": ["serve", "--token-sha256", spec.token_sha256, "--listen", listen],
        "Healthcheck": {"Test": ["NONE"]},
        "Hostname": "sandbox",
        "NetworkDisabled": skip_network,
        "User": f"{account.uid}:{account.gid}",
        "WorkingDir": workdir,
        "Env": [f"HOME={account.home}", f"USER={account.name}", f"LOGNAME={account.name}"],
        # The executor handles no signal, so a polite one would only hold up the engine's own shutdown.
        "StopSignal": "SIGKILL",
        "Labels": ours
        | people
        | {WORKSPACE_LABEL: spec.workspace_id, IMAGE_LABEL: spec.image, HOME_LABEL: home or ""},
        "HostConfig": {
            "Mounts": mounts,
            "NetworkMode": network_name(installation) if spec.direct_network else "none",
            "Runtime": spec.runtime or "",
            "Init": False,
            "IpcMode": "private",
            "CapDrop": ["ALL"],
            "CapAdd": [] if account.uid else ROOT_CAPABILITIES,
            "GroupAdd": [str(gid) for gid in account.other_groups],
            "SecurityOpt": ["no-new-privileges"],
            "Memory": limits.memory,
            "MemorySwap": limits.memory,
            "ShmSize": limits.memory // 2,
            "NanoCpus": round(cpus * 1e9),
            "PidsLimit": limits.processes,
            "Ulimits": [{"Name": "core", "Soft": 0, "Hard": 0}],
            "LogConfig": {"Type": "json-file", "Config": {"max-size": "256k", "max-file": "1"}},
        },
    }


def is_relayed(inspected: Json) -> bool:
    return all(mount["Destination"] != BOOT_DIR for mount in inspected["Mounts"])


def mismatch(spec: SandboxSpec, inspected: Json) -> str | None:
    """How the container differs from the spec, if it does."""
    labels = inspected["Config"]["Labels"]
    if labels.get(WORKSPACE_LABEL) != spec.workspace_id:
        return f"it belongs to workspace {labels.get(WORKSPACE_LABEL)}, not {spec.workspace_id}"
    if spec.image_digest not in (None, digest := _digest(labels, inspected["Image"])):
        return f"its image is {digest}, not {spec.image_digest}"
    wanted = {path: (name, True) for path, name in volumes(spec, labels.get(HOME_LABEL)).items()}
    wanted |= {clean(mount.target): (clean(mount.source), mount.writable) for mount in spec.mounts}
    found = {
        m["Target"]: (m.get("Source"), not m.get("ReadOnly"))
        for m in inspected["HostConfig"].get("Mounts") or []
    }
    found |= {text.split(":")[1]: (text, True) for text in inspected["HostConfig"].get("Binds") or []}
    if BOOT_DIR in found and found.get(HOSTS_FILE) == (f"{found[BOOT_DIR][0]}/{BOOT_HOSTS}", False):
        del found[HOSTS_FILE]
    for path in sorted(wanted.keys() | found.keys() - {BUNDLE_DIR, BOOT_DIR}):
        of_host = spec.image == HOST_IMAGE and host.may_bind(path) and found.get(path) == (path, False)
        if wanted.get(path) != found.get(path) and not of_host:
            return f"its mount at {path} is {_describe(found.get(path))}, not {_describe(wanted.get(path))}"
    return None


def _describe(mount: tuple[str, bool] | None) -> str:
    return f"{mount[0]} ({'writable' if mount[1] else 'read-only'})" if mount else "absent"


def _digest(labels: dict[str, str], image_id: str) -> str:
    return HOST_IMAGE if labels.get(IMAGE_LABEL) == HOST_IMAGE else image_id


def _phase(status: str) -> Literal["created", "running", "exited"]:
    return "created" if status == "created" else "exited" if status in ("exited", "dead") else "running"


def from_inspection(inspected: Json, process: str | None) -> Observed:
    state, labels = inspected["State"], inspected["Config"]["Labels"]
    phase = _phase(state["Status"])
    detail = state.get("Error", "") if state["Status"] in ("created", "running") else state["Status"]
    if phase == "exited":
        detail = state.get("Error") or processes.describe_exit(state["ExitCode"], state["OOMKilled"])
    name, digest = inspected["Name"].lstrip("/"), _digest(labels, inspected["Image"])
    return Observed(inspected["Id"], name, labels[WORKSPACE_LABEL], phase, detail, digest, process)


def from_listing(listed: Json) -> Observed:
    labels, code = listed["Labels"], re.match(r"Exited \((\d+)\)", listed["Status"])
    return Observed(
        id=listed["Id"],
        name=(listed["Names"] or [""])[0].lstrip("/"),
        workspace_id=labels[WORKSPACE_LABEL],
        phase=_phase(listed["State"]),
        detail=processes.describe_exit(int(code[1])) if code else "",
        image_digest=_digest(labels, listed["ImageID"]),
    )
