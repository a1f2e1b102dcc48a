"""The local backend's engine is the file system: a folder for each workspace, and one for each sandbox."""

import json
import os
import re
import subprocess
from dataclasses import asdict, dataclass, field
from pathlib import Path

from orchestrator.backends import accounts, host
from orchestrator.backends.base import SandboxSpec
from orchestrator.backends.local.command import UNPRIVILEGED_ID
from orchestrator.errors import EngineUnavailable, IdentityMismatch


@dataclass
class Record:
    workspace_id: str
    places: list[str]
    """Its workdir, HOME and mounts, as `describe_places` gives them."""
    bundle: str = ""
    process: str | None = None
    cgroups: list[str] = field(default_factory=list)
    stopped: bool = False


def account_of(spec: SandboxSpec) -> accounts.Account:
    default = accounts.resolve(None, "", host.PASSWD, host.GROUP)
    return accounts.resolve(spec.user, "", default.passwd, default.group)


def describe_places(spec: SandboxSpec) -> list[str]:
    return [
        f"the workspace at {accounts.clean(spec.workdir)}",
        *sorted(f"a mount of {m.source} at {m.target}{', writable' * m.writable}" for m in spec.mounts),
    ]


def make_for_sandbox(path: Path, mode: int = 0o755) -> None:
    """A folder that the sandbox's user owns."""
    path.mkdir(exist_ok=True)
    path.chmod(mode)
    if os.geteuid() == 0:
        os.chown(path, UNPRIVILEGED_ID, UNPRIVILEGED_ID)


def remove_tree(path: Path) -> None:
    """By coreutils, which cope with any depth. A sandbox may also have taken away our permissions."""
    remove = ["rm", "-rf", "--one-file-system", "--", str(path)]
    if subprocess.run(remove, capture_output=True).returncode:
        subprocess.run(["chmod", "-R", "u+rwX", "--", str(path)], capture_output=True)
        if (again := subprocess.run(remove, capture_output=True)).returncode:
            raise EngineUnavailable(f"Cannot remove {path}: {again.stderr[:300].decode(errors='replace')}")


def disk_used(path: Path) -> int:
    total = subprocess.run(["du", "-skx", "--", str(path)], capture_output=True).stdout.split()
    return int(total[0]) << 10 if total else 0


class WorkspaceFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.workdir, self.home = path / "workdir", path / "home"
        self._label = path / "name"

    def name(self) -> str | None:
        try:
            return self._label.read_text()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def is_ours(self) -> bool:
        """It is labelled before anything else goes in, and the label is the last to go."""
        return self.name() is not None or (self.path.is_dir() and not any(self.path.iterdir()))

    def make(self, spec: SandboxSpec, home: str) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        if not self.is_ours():
            self.check(spec)
        with self._label.open("w") as label:
            label.write(spec.workspace_name)
            label.flush()
            os.fsync(label.fileno())
        make_for_sandbox(self.workdir)
        make_for_sandbox(self.home)
        if accounts.within(home, workdir := accounts.clean(spec.workdir)):
            inside = Path(home).relative_to(workdir)
            for folder in (*reversed(inside.parents), inside):
                make_for_sandbox(self.workdir / folder)

    def check(self, spec: SandboxSpec) -> None:
        if self.path.exists() and self.name() != spec.workspace_name:
            raise IdentityMismatch(f"The workspace was replaced: {self.path} is not {spec.workspace_name}.")
        for part in (self.workdir, self.home):
            if not part.is_dir():
                raise IdentityMismatch(
                    f"The workspace {spec.workspace_name} is missing: {part} has been removed."
                )

    def remove(self) -> None:
        if self.is_ours():
            for part in (self.workdir, self.home, self.path):
                remove_tree(part)


class SandboxFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.socket, self.log, self.status = path / "executor", path / "log", path / "status"
        self.files, self.etc = path / "files", path / "etc"
        self._record = path / "record.json"

    def make(self, account: accounts.Account, record: Record) -> None:
        self.etc.mkdir(parents=True)
        self.files.mkdir()
        for name in ("tmp", "var-tmp"):
            make_for_sandbox(self.files / name, 0o1777)
        hosts = "127.0.0.1 localhost sandbox\n::1 localhost\n"
        texts = {
            "passwd": account.passwd,
            "group": account.group,
            "hosts": hosts,
            "nsswitch.conf": host.NSSWITCH,
        }
        for name, text in texts.items():
            (self.etc / name).write_text(text)
            (self.etc / name).chmod(0o644)
        self.save(record)

    def save(self, record: Record) -> None:
        draft = self._record.with_suffix(".draft")
        with draft.open("w") as file:
            json.dump(asdict(record), file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._record)

    def load(self) -> Record | None:
        try:
            return Record(**json.loads(self._record.read_bytes()))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def exit_code(self) -> int | None:
        """As bwrap reported it, if bwrap was still there to see it."""
        found = re.search(r'"exit-code": (\d+)', self.status.read_text()) if self.status.exists() else None
        return int(found[1]) if found else None

    def remove(self) -> None:
        # The record goes last, so that a removal that is cut short is still listed.
        remove_tree(self.files)
        remove_tree(self.path)
