"""Where the engine runs in relation to us, and what it can enforce. Found out, never configured."""

import os
import secrets
import socket
import sys
from dataclasses import dataclass
from pathlib import Path

from orchestrator.backends import processes
from orchestrator.backends.docker import manifest
from orchestrator.backends.docker.engine import Engine, Json, Refused
from orchestrator.errors import EngineUnavailable
from orchestrator.models.conversations import Check


@dataclass(frozen=True)
class Site:
    info: Json
    same_kernel: bool
    same_machine: bool
    """Its /usr is the one that we see."""
    shared: bool
    """A container can use our state folder, and Unix sockets in it."""

    def process(self, inspected: Json) -> str | None:
        """The container's first process, if our /proc shows it."""
        if not (self.same_kernel and (pid := inspected["State"]["Pid"])):
            return None
        process = processes.identify(pid)
        try:
            # In another PID namespace than the engine's, that pid is someone else's.
            seen = b"".join(Path(f"/proc/{pid}/{name}").read_bytes() for name in ("cgroup", "mountinfo"))
        except OSError:
            return None
        return process if inspected["Id"].encode() in seen else None

    def checks(self, address: str) -> list[Check]:
        info = self.info
        route = "over Unix sockets" if self.shared else "through the engine, which does not share our files"
        found = f"Docker {info['ServerVersion']} at {address}; sandboxes are reached {route}"
        limits = {"memory": "MemoryLimit", "swap": "SwapLimit", "cpu": "CpuCfsQuota", "process": "PidsLimit"}
        return [
            Check(name="engine", ok=True, detail=found),
            *(
                Check(name=f"{name}_limit", ok=True, detail="enforced by the engine")
                if info.get(key)
                else Check(
                    name=f"{name}_limit", ok=False, detail="not enforced: the engine lacks that cgroup"
                )
                for name, key in limits.items()
            ),
        ]


async def survey(engine: Engine, folder: Path) -> Site:
    info = await engine.greet()
    if info["OSType"] != "linux":
        raise EngineUnavailable("The Docker engine runs Windows containers. Switch it to Linux containers.")
    same_kernel = (
        sys.platform == "linux"
        and info["KernelVersion"] == os.uname().release
        and "Docker Desktop" not in info["OperatingSystem"]
    )
    # Under these a container may not open our files, although the engine sees them.
    confined = any(option in ("name=selinux", "name=userns") for option in info.get("SecurityOptions") or [])
    near = same_kernel and engine.is_unix
    shared = near and not confined and await _sees(engine, folder)
    return Site(info, same_kernel, near and info["Name"] == socket.gethostname(), shared)


async def _sees(engine: Engine, folder: Path) -> bool:
    """The engine names the first mount source that it lacks, so a create that must fail is the test."""
    present = folder / f"probe-{secrets.token_hex(8)}"
    absent = str(present / "absent")
    mounts = [manifest.bind(str(present), "/a"), manifest.bind(absent, "/b")]
    present.mkdir()
    try:
        body = {"Image": f"sandbox-orchestrator/{present.name}", "HostConfig": {"Mounts": mounts}}
        await engine.call("POST", "/containers/create", json=body)
    except Refused as refusal:
        return absent in refusal.reason
    finally:
        present.rmdir()
    return False
