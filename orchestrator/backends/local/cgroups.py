"""Limits by control group, where we may make one. Both versions are handled."""

import errno
import glob
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.backends.base import Limits

_ROOT = Path("/sys/fs/cgroup")
_PERIOD = 100_000
CONTROLLERS = ("memory", "pids", "cpu")


@dataclass(frozen=True)
class Cgroups:
    parents: dict[str, Path]
    """Controller -> where its groups are made. One that we cannot use is absent."""
    unified: bool
    installation: str

    @classmethod
    def find(
        cls, installation: str, root: Path = _ROOT, membership: Path = Path("/proc/self/cgroup")
    ) -> "Cgroups":
        own = {
            controller: path.lstrip("/")
            for _, names, path in (line.split(":", 2) for line in membership.read_text().splitlines())
            for controller in names.split(",")
        }
        unified = (root / "cgroup.controllers").exists()
        if unified:
            # A group with processes in it cannot limit its children, so ours go beside us.
            parent = root / Path(own.get("", "")).parent
            offered = _read(parent / "cgroup.subtree_control").split()
            parents = {name: parent for name in CONTROLLERS if name in offered}
        else:
            parents = {name: root / name / own[name] for name in CONTROLLERS if name in own}
        usable = {
            name: parent
            for name, parent in parents.items()
            if os.access(parent, os.W_OK) and os.access(parent / "cgroup.procs", os.W_OK)
        }
        return cls(usable, unified, installation)

    def folders(self, name: str) -> list[str]:
        return sorted({str(parent / f"{self.installation}-{name}") for parent in self.parents.values()})

    def of_workspace(self, workspace_id: str) -> list[str]:
        return [found for pattern in self.folders(f"*{workspace_id}*") for found in glob.glob(pattern)]

    def confine(self, name: str, pid: int, limits: Limits) -> None:
        quota = round(limits.cpus * _PERIOD)
        # The first file of each must exist. Those for swap do only where the kernel accounts for it.
        settings: dict[str, dict[str, object]] = {
            "memory": {"memory.max": limits.memory, "memory.swap.max": 0}
            if self.unified
            else {"memory.limit_in_bytes": limits.memory, "memory.memsw.limit_in_bytes": limits.memory},
            "pids": {"pids.max": limits.processes},
            "cpu": {"cpu.max": f"{quota} {_PERIOD}"} if self.unified else {"cpu.cfs_quota_us": quota},
        }
        for controller, parent in self.parents.items():
            (folder := parent / f"{self.installation}-{name}").mkdir(exist_ok=True)
            for index, (file, value) in enumerate(settings[controller].items()):
                if index == 0 or (folder / file).exists():
                    _write(folder / file, value)
        for path in self.folders(name):
            Path(path, "cgroup.procs").write_text(str(pid))


def _write(file: Path, value: object) -> None:
    try:
        file.write_text(str(value))
    except OSError as error:
        # Version 1 refuses a quota above the parent's, which then is the tighter limit anyway.
        if not (file.name == "cpu.cfs_quota_us" and error.errno == errno.EINVAL):
            raise


def _read(file: Path) -> str:
    with suppress(OSError):
        return file.read_text()
    return ""


def ran_out_of_memory(folders: list[str]) -> bool:
    counters = (_read(Path(f, name)) for f in folders for name in ("memory.events", "memory.oom_control"))
    return any(re.search(r"^oom_kill [1-9]", text, re.MULTILINE) for text in counters)


def remove(folders: list[str]) -> None:
    for folder in folders:
        with suppress(FileNotFoundError):
            os.rmdir(folder)
