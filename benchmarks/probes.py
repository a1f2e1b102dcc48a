"""Memory and CPU time, as the kernel and the engine count them."""

import hashlib
import os
import re
import time
from functools import cache
from pathlib import Path

import docker


@cache
def engine() -> docker.APIClient:
    return docker.from_env().api


def container_memory(container: str) -> int:
    """All that its cgroup is charged for, the kernel's share included, less the page cache."""
    memory = engine().stats(container, stream=False, one_shot=True)["memory_stats"]
    return memory["usage"] - memory["stats"].get("total_cache", memory["stats"].get("file"))


def first_process(container: str) -> int:
    return engine().inspect_container(container)["State"]["Pid"]


def family(pid: int) -> list[int]:
    lists = (path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))
    return [pid, *(member for child in " ".join(lists).split() for member in family(int(child)))]


def cpu_seconds(*pids: int) -> float:
    threads = (path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def resident(pid: int, field: str = "VmRSS") -> int:
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10


def reset_peak(pid: int) -> None:
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def peak(pid: int) -> int:
    return resident(pid, "VmHWM")


def machine_cpu_seconds() -> float:
    """Of all processes and the kernel, to the nearest clock tick."""
    user, nice, system, _, _, irq, softirq, steal = map(int, Path("/proc/stat").read_text().split()[1:9])
    return (user + nice + system + irq + softirq + steal) / os.sysconf("SC_CLK_TCK")


def busy_share(seconds: float = 0.5) -> float:
    """How much of the machine is in use while this process sleeps."""
    before = machine_cpu_seconds()
    time.sleep(seconds)
    return (machine_cpu_seconds() - before) / seconds / os.cpu_count()


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
