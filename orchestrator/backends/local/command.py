"""The command line that makes a sandbox."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from orchestrator.backends import host
from orchestrator.backends.base import Limits
from orchestrator.errors import ConfigError

# What a sandbox is on the host when we are root. Distributions give this number to no account.
UNPRIVILEGED_ID = 65533
# The first process waits here until it is on record and under its limits. If we die first, it ends.
GATE = ("/bin/sh", "-c", 'echo && read go && exec "$@" </dev/null >/dev/null', "gate")


@dataclass(frozen=True)
class Bind:
    source: Path | str
    target: str
    writable: bool = False


@dataclass(frozen=True)
class Bubblewrap:
    path: str
    options: frozenset[str]
    version: str

    @classmethod
    def find(cls) -> "Bubblewrap":
        """Raises ConfigError unless it can make a sandbox here."""
        if sys.platform != "linux":
            raise ConfigError("The local backend needs Linux.")
        if not (path := shutil.which("bwrap")):
            raise ConfigError("The local backend needs `bwrap`: install the package bubblewrap.")
        usage, version = (_run([path, option]).stdout for option in ("--help", "--version"))
        found = cls(os.path.realpath(path), frozenset(usage.split()), version.strip())
        limited = rlimits(Limits(1 << 30, 1, 1 << 10, 0), set())
        trial = _run(found.command([], ["--uid", "1000"], [*limited, "true"], 1 << 20))
        if trial.returncode:
            raise ConfigError(
                f"bubblewrap cannot make a sandbox here: {trial.stderr.strip()}. "
                "It needs util-linux, and unprivileged user namespaces to be allowed."
            )
        return found

    def command(
        self, binds: list[Bind], options: list[str], program: list[str], shared_memory: int
    ) -> list[str]:
        prefix: list[str] = []
        files, system = host.host_files(), []
        for path in files.binds:
            system += ["--ro-bind-try", path, path]
        for path, target in files.links.items():
            system += ["--symlink", target, path]
        if os.geteuid() == 0:
            # An outer bwrap shows the sources where the unprivileged inner one can reach them. It binds
            # no more than that, since it fails if any mount under what it binds goes away meanwhile.
            parents = sorted({str(up) for path in files.binds for up in Path(path).parents[:-1]})
            prefix = [self.path, *(word for parent in parents for word in ("--dir", parent))]
            prefix += [*system, "--bind", "/proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
            if (installed := Path(self.path).parents[1]) != Path("/usr"):
                prefix += ["--ro-bind", str(installed), str(installed)]
            prefix += ["--chdir", "/"]
            for index, bind in enumerate(binds):
                prefix += ["--bind", str(bind.source), f"/tmp/{index}"]
            prefix += [
                "setpriv",
                f"--reuid={UNPRIVILEGED_ID}",
                f"--regid={UNPRIVILEGED_ID}",
                "--clear-groups",
            ]
            binds = [Bind(f"/tmp/{index}", bind.target, bind.writable) for index, bind in enumerate(binds)]
        words = [*prefix, self.path, "--unshare-all", "--unshare-user", "--as-pid-1", "--new-session"]
        words += ["--disable-userns"] if "--disable-userns" in self.options else []
        words += ["--cap-drop", "ALL", "--hostname", "sandbox", "--proc", "/proc", "--dev", "/dev"]
        words += ["--size", str(shared_memory)] if "--size" in self.options else []
        words += ["--tmpfs", "/dev/shm", *system]
        for bind in sorted(binds, key=lambda bind: bind.target):
            words += ["--bind" if bind.writable else "--ro-bind", str(bind.source), bind.target]
        # Both are in memory, so a stop would lose what was written there.
        words += ["--remount-ro", "/dev", "--remount-ro", "/"]
        return [*words, *options, "--", *program]


def rlimits(limits: Limits, by_cgroup: set[str]) -> list[str]:
    """Set inside the user namespace, where the kernel counts only this sandbox's processes."""
    words = ["prlimit", "--core=0"]
    words += [] if "pids" in by_cgroup else [f"--nproc={limits.processes}"]
    words += [] if "memory" in by_cgroup else [f"--data={limits.memory}"]
    return [*words, "--"]


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, capture_output=True, text=True, stdin=subprocess.DEVNULL, env=host.ENVIRONMENT
    )
