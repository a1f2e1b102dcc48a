"""Names for this machine's processes that stay true when a pid is used again, or after a reboot."""

import signal
from functools import cache
from pathlib import Path

from orchestrator.models.conversations import Check


@cache
def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def identify(pid: int) -> str | None:
    """PID:START:BOOT, or None if it has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    state, threads, started = fields[0], int(fields[17]), int(fields[19])
    # A first thread shows as a zombie while the others still run.
    return None if state in b"ZX" and threads <= 1 else f"{pid}:{started}:{_boot_id()}"


def pid_of(process: str) -> int:
    return int(process.partition(":")[0])


def is_alive(process: str) -> bool:
    return identify(pid_of(process)) == process


def gone_check(process: str) -> Check:
    """The first process of a PID namespace ends only after all the others, so it answers for them."""
    gone = not is_alive(process)
    seen = "has ended, and its PID namespace with it" if gone else "is still running"
    return Check(name="processes_gone", ok=gone, detail=f"/proc shows that process {pid_of(process)} {seen}")


def describe_exit(code: int, out_of_memory: bool = False) -> str:
    # The flag is also set when the victim was an earlier command, so it is not given as the cause.
    if code == 128 + signal.SIGKILL:
        return f"killed{' after it ran out of memory' if out_of_memory else ''} (exit code {code})"
    return f"exited with code {code}"
