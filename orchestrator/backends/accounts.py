"""Who a sandbox runs as, worked out from its image's /etc/passwd and /etc/group."""

import posixpath
from dataclasses import dataclass
from pathlib import PurePosixPath

from orchestrator.errors import SandboxFailed

DEFAULT_UID = 1000
DEFAULT_NAME = "sandbox"
# What dpkg, rpm, apk and pip use, and KILL so that a timeout reaches what changed its user.
ROOT_CAPABILITIES = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID"]
# Service accounts name these as their home, but a workspace cannot take their place.
_NOT_HOMES = {"/", "/bin", "/sbin", "/usr", "/usr/bin", "/usr/sbin", "/etc", "/tmp", "/nonexistent"}
_NOT_IN = ("/dev", "/proc", "/sys", "/run", "/var/run", "/.sandbox")


@dataclass(frozen=True)
class Account:
    uid: int
    gid: int
    other_groups: tuple[int, ...]
    name: str
    home: str
    passwd: str
    """The image's file, with a line added if the uid had none. Likewise `group`."""
    group: str


def within(path: str, folder: str) -> bool:
    return PurePosixPath(path).is_relative_to(folder)


def clean(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))


def resolve(wanted: str | None, image_user: str, passwd: str, group: str, home: str | None = None) -> Account:
    """`wanted` is the profile's USER[:GROUP], and `home` the HOME in the image's environment."""
    users, groups = _rows(passwd, 7), _rows(group, 4)
    user_name, _, group_name = (wanted or image_user or "0").partition(":")
    uid = _number(user_name or "0", users, "user")
    if uid == 0 and not wanted:
        uid, group_name = DEFAULT_UID, ""
    matches = [row for row in users if int(row[2]) == uid]
    row = next((row for row in matches if row[0] == user_name), matches[0] if matches else None)
    if group_name:
        gid = _number(group_name, groups, "group")
    else:
        gid = int(row[3]) if row and row[3].isdecimal() else uid
    name = row[0] if row else _free_name(uid, users)
    homes = (clean(path) for path in (home, row and row[5]) if path)
    home = next(filter(_is_home, homes), "/root" if uid == 0 else f"/home/{name}")
    if not row:
        passwd = _append(passwd, f"{name}:x:{uid}:{gid}::{home}:/bin/sh")
    if all(int(row[2]) != gid for row in groups):
        group = _append(group, f"{_free_name(gid, groups)}:x:{gid}:")
    others = () if group_name else tuple(int(row[2]) for row in groups if name in row[3].split(","))
    return Account(uid, gid, others, name, home, passwd, group)


def _rows(text: str, width: int) -> list[list[str]]:
    rows = (line.split(":") for line in text.split("\n"))
    return [row for row in rows if len(row) == width and row[2].isdecimal()]


def _number(name: str, rows: list[list[str]], kind: str) -> int:
    known = {"root": 0} | {row[0]: int(row[2]) for row in reversed(rows)}
    number = int(name) if name.isdecimal() else known.get(name)
    if number is None or number >= 1 << 31:
        raise SandboxFailed(
            f"The image has no {kind} {name!r}. As the profile's `user`, name one that it has, or a number."
        )
    return number


def _free_name(number: int, rows: list[list[str]]) -> str:
    name = DEFAULT_NAME if number else "root"
    return f"{name}{number}" if any(row[0] == name for row in rows) else name


def _is_home(path: str) -> bool:
    return path not in _NOT_HOMES and not any(within(path, folder) for folder in _NOT_IN)


def _append(text: str, line: str) -> str:
    return f"{text.rstrip()}\n{line}\n".lstrip()


def check_places(workdir: str, home: str, mount_targets: list[str], read_only: list[str]) -> None:
    """Refuse a layout in which the workspace would be hidden, or would hide what a sandbox runs on."""
    reserved = ["/dev", "/proc", "/sys", "/.sandbox", *read_only]
    for path in (workdir, *mount_targets):
        if clash := next((r for r in reserved if within(path, r) or within(r, path)), None):
            raise SandboxFailed(f"{path} cannot be a workdir or a mount: the sandbox needs {clash}.")
    for target in mount_targets:
        if hidden := next((path for path in (workdir, home) if within(path, target)), None):
            raise SandboxFailed(
                f"A mount at {target} would hide the workspace at {hidden}. Mount it beside or below that."
            )
