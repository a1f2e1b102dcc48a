"""What an image needs before a given user can work in it. Worked out once, applied to each sandbox."""

import asyncio
import os
import tarfile
import tempfile
import time
import weakref
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO

from orchestrator.backends import accounts
from orchestrator.backends.accounts import Account, within
from orchestrator.backends.docker.archives import Reader, add
from orchestrator.backends.docker.engine import Json
from orchestrator.errors import SandboxFailed

_IS_FOLDER = 1 << 31  # In Go's file modes.


@dataclass(frozen=True)
class Layout:
    account: Account
    engine_copies: dict[str, bool]
    """For the path of each volume: whether the engine's own copy from the image has the right owner."""
    for_sandbox: IO[bytes] | None
    """An archive for the root of each new container: the user's name, and a way to the workspace."""
    for_workspace: IO[bytes] | None
    """The same, and what a new workspace needs."""


async def examine(reader: Reader, config: Json, user: str | None, workdir: str, mounts: list[str]) -> Layout:
    passwd, group = await reader.text("/etc/passwd"), await reader.text("/etc/group")
    environment = dict(entry.partition("=")[::2] for entry in config.get("Env") or [])
    account = accounts.resolve(user, config.get("User") or "", passwd, group, environment.get("HOME"))
    home, owner = account.home, (account.uid, account.gid)
    volumes = [workdir] if within(home, workdir) else [workdir, home]
    tops = [path for path in volumes if not any(path != other and within(path, other) for other in volumes)]
    copies = dict.fromkeys(volumes, True)

    shared = _Seed(mounts)
    for path, before, after in (
        ("/etc/passwd", passwd, account.passwd),
        ("/etc/group", group, account.group),
    ):
        if before != after:
            shared.add(path, after.encode(errors="surrogateescape"))
    if not await reader.stat("/tmp"):
        shared.add("/tmp", mode=0o1777)
    for parent in sorted({str(parent) for top in tops for parent in PurePosixPath(top).parents[:-1]}):
        found = await reader.stat(parent) if account.uid else None
        if found and not found["mode"] & 0o001:
            shared.add(parent, mode=found["mode"] & 0o777, owner=owner)

    seed = _Seed(mounts)
    inside = {str(p) for path in (workdir, home) for p in (path, *PurePosixPath(path).parents)}
    for path in sorted(p for p in inside if any(within(p, top) for top in tops)):
        found = await reader.stat(path)
        real = found and found["linkTarget"]
        if real:
            found = await reader.stat(real)
        if not found:
            if account.uid or path not in volumes:
                seed.add(real or path, owner=owner)
        elif not found["mode"] & _IS_FOLDER:
            raise SandboxFailed(f"In this image {path} is a file, so it cannot be the workdir or HOME.")
        elif account.uid and path in tops:
            async with reader.download(real or path) as tree:
                if await asyncio.to_thread(seed.adopt, tree, real or path, owner):
                    copies |= {volume: False for volume in volumes if within(volume, path)}

    for_sandbox = shared.finish()
    if for_sandbox:
        seed.extend(for_sandbox)
    return Layout(account, copies, for_sandbox, seed.finish())


class _Seed:
    """An archive in a nameless file. It never has a path under `mounts`, which are the host's."""

    def __init__(self, mounts: list[str]) -> None:
        self._mounts = mounts
        descriptor, name = tempfile.mkstemp()
        os.unlink(name)
        self._file = os.fdopen(descriptor, "w+b", closefd=False)
        weakref.finalize(self._file, os.close, descriptor)
        self._archive = tarfile.TarFile(fileobj=self._file, mode="w")

    def _is_ours(self, path: str) -> bool:
        return not any(within(path, mount) for mount in self._mounts)

    def add(
        self,
        path: str,
        content: bytes | None = None,
        mode: int | None = None,
        owner: tuple[int, int] = (0, 0),
    ) -> None:
        if self._is_ours(path):
            add(self._archive, path, content, mode=mode, owner=owner, mtime=int(time.time()))

    def adopt(self, tree: IO[bytes], path: str, owner: tuple[int, int]) -> bool:
        """Take in the image's folder at `path` under a new owner, unless that owner has all of it already."""

        def moved(name: str) -> str:
            return str(PurePosixPath(path.lstrip("/"), *PurePosixPath(name).parts[1:]))

        with tarfile.open(fileobj=tree) as source:
            if all(entry.uid == owner[0] for entry in source):
                return False
            for entry in source:
                content = source.extractfile(entry) if entry.isreg() else None
                entry.name = moved(entry.name)
                if entry.islnk():
                    entry.linkname = moved(entry.linkname)
                (entry.uid, entry.gid), entry.uname, entry.gname = owner, "", ""
                entry.pax_headers = {k: v for k, v in entry.pax_headers.items() if k.startswith("SCHILY.")}
                if self._is_ours("/" + entry.name):
                    self._archive.addfile(entry, content)
        return True

    def extend(self, other: IO[bytes]) -> None:
        other.seek(0)
        with tarfile.open(fileobj=other) as source:
            for entry in source:
                self._archive.addfile(entry, source.extractfile(entry))

    def finish(self) -> IO[bytes] | None:
        is_empty = not self._file.tell()
        self._archive.close()
        self._file.flush()
        return None if is_empty else self._file
