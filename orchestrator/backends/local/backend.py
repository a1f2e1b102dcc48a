"""The local backend."""

import asyncio
import hashlib
import os
import socket
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Self, TypeVar
from weakref import WeakValueDictionary

from orchestrator.backends import accounts, bundle_cache, host, processes, sockets
from orchestrator.backends.base import HOST_IMAGE, Inventory, NoAnswer, Observed, SandboxSpec
from orchestrator.backends.local import cgroups, folders, launch
from orchestrator.backends.local.command import Bubblewrap
from orchestrator.backends.local.folders import Record, SandboxFolder, WorkspaceFolder
from orchestrator.config import Settings
from orchestrator.errors import EngineUnavailable, IdentityMismatch, ImageUnavailable, SandboxFailed
from orchestrator.models.conversations import Check

T = TypeVar("T")
_MACHINE_ID = Path("/etc/machine-id")
_WITHOUT_CGROUP = {
    "memory": ("memory_limit", "no cgroup is writable, so it binds each process, not their sum"),
    "pids": ("process_limit", "no cgroup is writable, so it is an rlimit, exact only from Linux 5.14"),
    "cpu": ("cpu_limit", "not enforced: no cgroup is writable"),
}


class LocalBackend:
    name = "local"
    stop_keeps_files = True
    has_host_image = True
    urls: tuple[str, ...] = ()

    def __init__(self, bubblewrap: Bubblewrap, settings: Settings, installation: str) -> None:
        self._bubblewrap, self._cgroups = bubblewrap, cgroups.Cgroups.find(installation)
        self._timeout = settings.engine_timeout
        root = settings.state_dir / "local" / installation
        self._bundles, self._sandboxes, self._workspaces = (
            root / "bundles",
            root / "sandboxes",
            root / "workspaces",
        )
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in (self._bundles, self._sandboxes, self._workspaces):
            folder.mkdir(exist_ok=True)
        # Apart, so that a removal or a look never queues behind starts, nor behind large trees.
        self._starts, self._trees, self._quick = (ThreadPoolExecutor(n, "local-backend") for n in (8, 8, 32))
        self._locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._building = threading.Lock()
        self._watchers: list[Callable[[Observed], None]] = []
        machine = _MACHINE_ID.read_bytes() if _MACHINE_ID.exists() else b""
        self._identity = hashlib.sha256(machine + installation.encode()).hexdigest()[:16]
        self._tidy()

    @classmethod
    async def open(cls, settings: Settings, installation: str) -> Self:
        return await asyncio.to_thread(lambda: cls(Bubblewrap.find(), settings, installation))

    def _tidy(self) -> None:
        used = set()
        for path in self._sandboxes.iterdir():
            if record := SandboxFolder(path).load():
                used.add(record.bundle)
            else:  # A create that a crash cut short.
                folders.remove_tree(path)
        if any(self._bundles.iterdir()):
            bundle_cache.remove_unused(self._bundles, used | {bundle_cache.current(self._bundles).path.name})

    async def _run(self, pool: ThreadPoolExecutor, work: Callable[[], T], alone_on: str | None = None) -> T:
        """A thread outlives a cancelled call, so the lock makes the next call on that name wait for it."""
        lock = self._locks.setdefault(alone_on, threading.Lock()) if alone_on else threading.Lock()

        def locked() -> T:
            with lock:
                return work()

        try:
            async with asyncio.timeout(self._timeout):
                return await asyncio.get_running_loop().run_in_executor(pool, locked)
        except TimeoutError:
            raise NoAnswer(f"The local backend did not finish within {self._timeout:g} s.") from None
        except OSError as error:
            raise EngineUnavailable(f"The local backend failed: {error}") from None

    def _sandbox(self, name: str) -> SandboxFolder:
        return SandboxFolder(self._sandboxes / name)

    def _workspace(self, workspace_id: str) -> WorkspaceFolder:
        return WorkspaceFolder(self._workspaces / workspace_id)

    async def identity(self) -> str:
        return self._identity

    async def find_image(self, image: str) -> str | None:
        return HOST_IMAGE if image == HOST_IMAGE else None

    async def pull_image(self, image: str, progress: Callable[[str], None]) -> str | None:
        _require_host(image)
        return HOST_IMAGE

    async def create(self, spec: SandboxSpec) -> Observed:
        _require_host(spec.image)
        if spec.direct_network:
            raise SandboxFailed(
                "The local backend has no direct network, which would open this machine's loopback "
                "and other sandboxes. List hosts in `network.allow`, or use Docker."
            )
        if spec.runtime:
            raise SandboxFailed(f"The local backend has no OCI runtimes, such as {spec.runtime}. Use Docker.")
        account, targets = folders.account_of(spec), [accounts.clean(mount.target) for mount in spec.mounts]
        files = host.host_files()
        accounts.check_places(
            accounts.clean(spec.workdir), account.home, targets, [*files.binds, *files.links]
        )

        def create() -> Observed:
            if missing := [mount.source for mount in spec.mounts if not os.path.exists(mount.source)]:
                raise SandboxFailed(f"The source of a mount does not exist: {missing[0]}")
            workspace = self._workspace(spec.workspace_id)
            if spec.new_workspace:
                workspace.make(spec, account.home)
            workspace.check(spec)
            record = Record(spec.workspace_id, folders.describe_places(spec))
            self._sandbox(spec.name).make(account, record)
            return self._observed(spec.name, record)

        return await self._run(self._starts, create, spec.name)

    async def start(self, spec: SandboxSpec, sandbox: Observed, progress: Callable[[str], None]) -> Observed:
        def start() -> Observed:
            record = self._checked(spec, sandbox)
            if not (record.process and processes.is_alive(record.process)):
                with self._building:
                    built = bundle_cache.current(self._bundles)
                cgroups.remove(record.cgroups)
                folder, workspace = self._sandbox(spec.name), self._workspace(spec.workspace_id)
                launch.launch(
                    spec,
                    record,
                    folder,
                    workspace,
                    built.path,
                    self._bubblewrap,
                    self._cgroups,
                    self._timeout,
                )
            return self._observed(spec.name, record)

        started = await self._run(self._starts, start, spec.name)
        for watcher in self._watchers:
            watcher(started)
        return started

    def _checked(self, spec: SandboxSpec, sandbox: Observed) -> Record:
        self._workspace(spec.workspace_id).check(spec)
        if not (record := self._sandbox(sandbox.name).load()):
            raise EngineUnavailable(f"The sandbox {sandbox.name} has just been removed.")
        found = [f"workspace {record.workspace_id}", f"the image {HOST_IMAGE}", *record.places]
        wanted = [f"workspace {spec.workspace_id}", f"the image {spec.image_digest or spec.image}"]
        for has, should in zip_longest(
            found, wanted + folders.describe_places(spec), fillvalue="no such mount"
        ):
            if has != should:
                raise IdentityMismatch(
                    f"The sandbox {sandbox.name} is not the one on record: it has {has} in place of {should}."
                )
        return record

    async def check(self, spec: SandboxSpec, sandbox: Observed | None) -> None:
        if sandbox:
            await self._run(self._quick, lambda: self._checked(spec, sandbox))
        elif not spec.new_workspace:
            await self._run(self._quick, lambda: self._workspace(spec.workspace_id).check(spec))

    def _observed(self, name: str, record: Record) -> Observed:
        seen = Observed(name, name, record.workspace_id, "created", "", HOST_IMAGE, record.process)
        if not record.process:
            return seen
        if processes.is_alive(record.process):
            return replace(seen, phase="running")
        code, out_of_memory = self._sandbox(name).exit_code(), cgroups.ran_out_of_memory(record.cgroups)
        if record.stopped:
            detail = "stopped"
        elif code is None:
            detail = f"ended{' after it ran out of memory' * out_of_memory}, with no exit code on record"
        else:
            detail = processes.describe_exit(code, out_of_memory)
        return replace(seen, phase="exited", detail=detail)

    def _observe(self, name: str) -> Observed | None:
        record = self._sandbox(name).load()
        return self._observed(name, record) if record else None

    async def observe(self, name: str) -> Observed | None:
        seen = await self._run(self._quick, lambda: self._observe(name))
        if seen and seen.detail.endswith("on record"):  # bwrap writes the code a moment after the end.
            await asyncio.sleep(0.1)
            return await self._run(self._quick, lambda: self._observe(name))
        return seen

    async def inventory(self) -> Inventory:
        def inventory() -> Inventory:
            sandboxes = filter(None, map(self._observe, os.listdir(self._sandboxes)))
            workspaces = map(WorkspaceFolder, self._workspaces.iterdir())
            return Inventory(list(sandboxes), {w.path.name: name for w in workspaces if (name := w.name())})

        return await self._run(self._quick, inventory)

    async def watch(self, changed: Callable[[str], None]) -> None:
        loop = asyncio.get_running_loop()
        handles: dict[str, int] = {}

        def release(process: str) -> None:
            loop.remove_reader(handles[process])
            os.close(handles.pop(process))

        def ended(process: str, workspace_id: str) -> None:
            release(process)
            changed(workspace_id)

        def follow(sandbox: Observed) -> None:
            if sandbox.process and sandbox.process not in handles:
                if (handle := launch.open_process(sandbox.process)) is None:
                    changed(sandbox.workspace_id)
                else:
                    handles[sandbox.process] = handle
                    loop.add_reader(handle, ended, sandbox.process, sandbox.workspace_id)

        self._watchers.append(follow)
        try:
            for sandbox in (await self.inventory()).sandboxes:
                if sandbox.phase == "running":
                    follow(sandbox)
            await loop.create_future()
        finally:
            self._watchers.remove(follow)
            for process in list(handles):
                release(process)

    async def dial(self, spec: SandboxSpec, sandbox: Observed) -> socket.socket:
        return await sockets.dial(self._sandbox(sandbox.name).socket, self._timeout)

    async def disk_outside_workspace(self, sandbox: Observed) -> int:
        return await self._run(self._trees, lambda: folders.disk_used(self._sandbox(sandbox.name).files))

    async def stop(self, sandbox: Observed) -> None:
        def stop() -> None:
            folder = self._sandbox(sandbox.name)
            if (record := folder.load()) and record.process and processes.is_alive(record.process):
                launch.kill(record.process, self._timeout / 2)
                if processes.is_alive(record.process):
                    raise NoAnswer(f"The sandbox {sandbox.name} was killed, and has not ended yet.")
                folder.save(replace(record, stopped=True))

        await self._run(self._quick, stop, sandbox.name)

    async def remove_sandbox(self, sandbox: Observed) -> list[Check]:
        folder, process, trouble = (
            self._sandbox(sandbox.name),
            sandbox.process,
            "its processes have not ended",
        )

        def remove() -> None:
            nonlocal process
            record = folder.load()
            if process := (record and record.process) or process:
                launch.kill(process, self._timeout / 2)
            if not (process and processes.is_alive(process)):
                cgroups.remove(record.cgroups if record else self._cgroups.folders(sandbox.name))
                folder.remove()

        try:
            await self._run(self._quick, remove, sandbox.name)
        except EngineUnavailable as error:
            trouble = str(error)
        absent = not folder.path.exists()
        detail = f"{folder.path} {'is gone' if absent else f'is still there: {trouble}'}"
        never_ran = Check(
            name="processes_gone", ok=absent, detail="no process is on record, so none was let run"
        )
        return [
            Check(name="sandbox_absent", ok=absent, detail=detail),
            processes.gone_check(process) if process else never_ran,
        ]

    async def remove_workspace(self, workspace_id: str, name: str) -> None:
        def remove() -> None:
            for path in self._sandboxes.glob(f"*{workspace_id}*"):
                if SandboxFolder(path).load():
                    raise EngineUnavailable(f"The workspace {name} is in use by the sandbox {path.name}.")
            self._workspace(workspace_id).remove()
            # Those of a sandbox whose folder was removed by hand.
            cgroups.remove(self._cgroups.of_workspace(workspace_id))

        await self._run(self._trees, remove, workspace_id)

    async def diagnose(self) -> list[Check]:
        checks = [
            Check(name="engine", ok=True, detail=f"{self._bubblewrap.version}, with no system call filter")
        ]
        for controller, (name, weaker) in _WITHOUT_CGROUP.items():
            enforced = controller in self._cgroups.parents
            checks.append(
                Check(name=name, ok=enforced, detail="enforced by a cgroup" if enforced else weaker)
            )
        return checks

    async def close(self) -> None:
        for pool in (self._starts, self._trees, self._quick):
            pool.shutdown(wait=False, cancel_futures=True)


def _require_host(image: str) -> None:
    if image != HOST_IMAGE:
        raise ImageUnavailable(
            f"The local backend has only the image `host`, this machine's /usr. For {image}, use Docker."
        )
