"""The docker backend."""

import asyncio
import shutil
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from orchestrator.backends import accounts, host, processes, sockets
from orchestrator.backends.base import (
    HOST_IMAGE,
    INSTALLATION_LABEL,
    WORKSPACE_LABEL,
    Inventory,
    NoAnswer,
    Observed,
    SandboxSpec,
)
from orchestrator.backends.docker import archives, images, layout, manifest
from orchestrator.backends.docker.bundles import Bundles
from orchestrator.backends.docker.engine import Engine, Json, Refused, filters, unless
from orchestrator.backends.docker.handover import SocketFolder
from orchestrator.backends.docker.network import DirectNetwork
from orchestrator.backends.docker.once import Once
from orchestrator.backends.docker.relay import Relays
from orchestrator.backends.docker.site import Site, survey
from orchestrator.backends.docker.volumes import Workspaces
from orchestrator.config import Settings
from orchestrator.errors import EngineUnavailable, IdentityMismatch, ImageUnavailable, SandboxFailed
from orchestrator.models.conversations import Check

_CONCURRENT_CREATES = 16
_GREETING_SECONDS = 10
_REMEMBERED = 512
# Other runtimes, such as gVisor and Kata, pass no Unix socket of the host's into a container.
_PLAIN_RUNTIMES = ("runc", "crun", "io.containerd.runc.v2", "nvidia")


class DockerBackend:
    name = "docker"
    stop_keeps_files = True

    def __init__(self, engine: Engine, settings: Settings, installation: str) -> None:
        self.has_host_image = False
        self.urls = (engine.address,) if engine.address.startswith("http") else ()
        self._engine, self._installation, self._timeout = engine, installation, settings.engine_timeout
        self._folder = settings.state_dir / "docker" / installation
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._label = f"{INSTALLATION_LABEL}={installation}"
        self._readers = archives.Readers(engine, installation, settings.state_dir)
        self._bundles = Bundles(
            engine, self._readers, installation, self._folder / "bundles", settings.executor_image
        )
        self._workspaces = Workspaces(engine, installation)
        self._network = DirectNetwork(engine, installation)
        self._relays = Relays(engine)
        self._sites: Once[Site] = Once()
        self._images: Once[Json] = Once()
        self._layouts: Once[layout.Layout] = Once()
        self._creates = asyncio.Semaphore(_CONCURRENT_CREATES)
        # A container's image, labels and mounts never change, so `check` can use what `observe` fetched.
        self._just_seen: dict[str, Json] = {}

    @classmethod
    async def open(cls, settings: Settings, installation: str) -> Self:
        """Raises EngineUnavailable if no engine answers, unless the settings name this backend."""
        backend = cls(await asyncio.to_thread(Engine, settings.engine_timeout), settings, installation)
        try:
            async with asyncio.timeout(_GREETING_SECONDS):
                await backend._site()
        except (EngineUnavailable, TimeoutError) as error:
            if settings.backend != cls.name:
                await backend.close()
                raise EngineUnavailable(str(error) or "The Docker engine does not answer.") from None
        return backend

    async def _site(self) -> Site:
        """Every call starts here, since the engine may have been down until now."""
        try:
            site = await self._sites.get(None, lambda: survey(self._engine, self._folder))
        except NoAnswer as error:  # The caller's own request has not been sent.
            raise EngineUnavailable(str(error)) from None
        self.has_host_image = site.same_machine
        return site

    async def identity(self) -> str:
        return str((await self._site()).info["ID"])

    async def find_image(self, image: str) -> str | None:
        await self._site()
        if image == HOST_IMAGE:
            await self._image(image)
            return HOST_IMAGE
        found = await images.inspect(self._engine, image)
        return found["Id"] if found and await self._bundles.is_at_hand(found["Architecture"]) else None

    async def pull_image(self, image: str, progress: Callable[[str], None]) -> str | None:
        if digest := await self.find_image(image):
            return digest
        found = await images.inspect(self._engine, image) or await images.pull(self._engine, image, progress)
        await self._bundles.fetch(found["Architecture"], progress)
        return str(found["Id"])

    async def _image(self, digest: str) -> Json:
        async def look() -> Json:
            site = await self._site()
            if digest != HOST_IMAGE:
                if found := await images.inspect(self._engine, digest):
                    return found
                raise ImageUnavailable(f"The engine no longer has the image {digest}. Pull or load it again.")
            if not site.same_machine:
                raise ImageUnavailable(
                    "The image `host` needs an engine on this machine. Name another image."
                )
            return await images.load_host(self._engine, site.info["Arch"])

        return await self._images.get(digest, look)

    async def _layout(self, spec: SandboxSpec, image: Json) -> layout.Layout:
        workdir, targets = accounts.clean(spec.workdir), [accounts.clean(m.target) for m in spec.mounts]

        async def examine() -> layout.Layout:
            async with self._readers.open(image["Id"]) as reader:
                return await layout.examine(reader, image["Config"] or {}, spec.user, workdir, targets)

        found = await self._layouts.get((image["Id"], spec.user, workdir, *targets), examine)
        read_only = host.host_files().binds if spec.image == HOST_IMAGE else []
        accounts.check_places(workdir, found.account.home, targets, read_only)
        return found

    def _sockets(self, workspace_id: str, name: str) -> SocketFolder:
        return SocketFolder(self._folder / "sockets" / workspace_id / name)

    async def create(self, spec: SandboxSpec) -> Observed:
        folder = self._sockets(spec.workspace_id, spec.name)
        try:
            body = await self._take_turn(spec, folder)
            try:
                made = await self._engine.call(
                    "POST", "/containers/create", params={"name": spec.name}, json=body
                )
            finally:
                self._creates.release()
        except NoAnswer:
            raise
        except Exception as error:
            folder.remove()
            if isinstance(error, Refused) and "no such image" in error.reason.lower():
                self._images.forget(spec.image_digest or spec.image)
                if spec.image != HOST_IMAGE:  # Ours is loaded again by the next attempt.
                    raise ImageUnavailable(f"The engine no longer has {spec.image}: {error.reason}") from None
            elif isinstance(error, Refused) and (
                error.status in (400, 403, 404, 409) or "runtime" in error.reason.lower()
            ):
                raise SandboxFailed(
                    f"The Docker engine does not accept this sandbox: {error.reason}"
                ) from None
            raise
        digest = HOST_IMAGE if spec.image == HOST_IMAGE else body["Image"]
        sandbox = Observed(made["Id"], spec.name, spec.workspace_id, "created", image_digest=digest)
        if not spec.new_workspace:
            try:
                await self._workspaces.check(spec, body["Labels"][manifest.HOME_LABEL])
            except IdentityMismatch:
                await self.remove_sandbox(sandbox)
                raise
        return sandbox

    async def _take_turn(self, spec: SandboxSpec, folder: SocketFolder) -> Json:
        """The create's body, with a place in `_creates` taken. Fails rather than have it sent late."""
        try:
            async with asyncio.timeout(self._timeout):
                site = await self._site()
                image = await self._image(spec.image_digest or spec.image)
                plan, bundle_mount = await asyncio.gather(
                    self._layout(spec, image),
                    self._bundles.mount(image["Architecture"], site.info["Arch"], site.shared),
                )
                direct = site.shared and (spec.runtime or site.info["DefaultRuntime"]) in _PLAIN_RUNTIMES
                boot = str(folder.boot) if direct else None
                body = manifest.container(
                    spec, self._installation, image["Id"], plan, bundle_mount, boot, site.info
                )
                if not spec.new_workspace:
                    await self._workspaces.check(spec, body["Labels"][manifest.HOME_LABEL])
                if spec.direct_network:
                    await self._network.ensure()
                if direct:
                    folder.make()
                await self._creates.acquire()
                return body
        except (TimeoutError, NoAnswer) as error:
            why = str(error) or f"It was not ready within {self._timeout:g} s."
            raise EngineUnavailable(f"The sandbox was not created. {why}") from None

    async def start(self, spec: SandboxSpec, sandbox: Observed, progress: Callable[[str], None]) -> Observed:
        site = await self._site()
        inspected = await self._checked(spec, sandbox)
        status, folder = inspected["State"]["Status"], self._sockets(spec.workspace_id, spec.name)
        relayed, path = manifest.is_relayed(inspected), f"/containers/{sandbox.id}"
        seed = None
        if spec.new_workspace or status == "created":
            plan = await self._layout(spec, await self._image(inspected["Image"]))
            seed = plan.for_workspace if spec.new_workspace else plan.for_sandbox
        # A new workspace's archive is sent again after any crash, so it can go in while the executor boots.
        if seed and not spec.new_workspace:
            await archives.put(self._engine, sandbox.id, "/", seed)
        if spec.direct_network:
            await self._network.ensure()
        if not relayed:
            folder.make()
        listening = asyncio.create_task(self._until_listening(inspected, folder, started := asyncio.Event()))
        try:
            try:
                await self._engine.call("POST", f"{path}/{'unpause' if status == 'paused' else 'start'}")
            except Refused as refusal:
                if refusal.status == 400 or "OCI runtime" in refusal.reason:
                    raise SandboxFailed(f"The sandbox cannot start: {refusal.reason}") from None
                raise
            started.set()
            inspected = await self._still_running(sandbox)
            if seed and spec.new_workspace:
                await archives.put(self._engine, sandbox.id, "/", seed)
            deadline = time.monotonic() + self._timeout
            while not (await asyncio.wait([listening], timeout=0.5))[0]:
                await self._still_running(sandbox)
                if time.monotonic() > deadline:
                    raise SandboxFailed(f"The sandbox's executor did not listen within {self._timeout:g} s.")
            listening.result()
        finally:
            listening.cancel()
            await asyncio.gather(listening, return_exceptions=True)
        return manifest.from_inspection(inspected, site.process(inspected))

    async def _until_listening(self, inspected: Json, folder: SocketFolder, started: asyncio.Event) -> None:
        if manifest.is_relayed(inspected):
            await started.wait()
            while not await self._relays.answers(inspected):
                await asyncio.sleep(0.05)
        elif not await folder.is_served(self._timeout):
            await folder.hand_over()

    async def _still_running(self, sandbox: Observed) -> Json:
        if not (inspected := await self._inspect(sandbox.id)):
            raise EngineUnavailable(f"The sandbox {sandbox.name} was removed while it started.")
        if inspected["State"]["Running"]:
            return inspected
        said = await self._engine.last_words(sandbox.id)
        detail = manifest.from_inspection(inspected, None).detail
        raise SandboxFailed(f"The sandbox ended as it started: {detail}. {said}".strip())

    async def _inspect(self, reference: str, **params: int) -> Json | None:
        found = await self._engine.find(f"/containers/{reference}/json", **params)
        labels = (found and found["Config"]["Labels"]) or {}
        return (
            found
            if labels.get(INSTALLATION_LABEL) == self._installation and WORKSPACE_LABEL in labels
            else None
        )

    async def _checked(self, spec: SandboxSpec, sandbox: Observed, known: Json | None = None) -> Json:
        if not (inspected := known or await self._inspect(sandbox.id)):
            await self._workspaces.check(spec, None)
            raise EngineUnavailable(f"The sandbox {sandbox.name} has just been removed.")
        if difference := manifest.mismatch(spec, inspected):
            raise IdentityMismatch(f"The sandbox {sandbox.name} is not the one on record: {difference}.")
        await self._workspaces.check(spec, inspected["Config"]["Labels"].get(manifest.HOME_LABEL))
        return inspected

    async def check(self, spec: SandboxSpec, sandbox: Observed | None) -> None:
        await self._site()
        if sandbox:
            await self._checked(spec, sandbox, self._just_seen.pop(sandbox.id, None))
        else:
            await self._workspaces.check(spec, None)

    async def observe(self, name: str) -> Observed | None:
        site = await self._site()
        if not (inspected := await self._inspect(name)):
            return None
        self._just_seen[inspected["Id"]] = inspected
        if len(self._just_seen) > _REMEMBERED:
            del self._just_seen[next(iter(self._just_seen))]
        return manifest.from_inspection(inspected, site.process(inspected))

    async def inventory(self) -> Inventory:
        await self._site()
        listed = await self._engine.call(
            "GET", "/containers/json", params={"all": 1} | filters(label=[self._label])
        )
        await self._readers.sweep(listed)
        await self._bundles.prune(listed)
        sandboxes = [manifest.from_listing(one) for one in listed if WORKSPACE_LABEL in one["Labels"]]
        return Inventory(sandboxes, await self._workspaces.names())

    async def watch(self, changed: Callable[[str], None]) -> None:
        wanted = filters(type=["container"], event=["die", "destroy"], label=[self._label])
        while True:
            with suppress(EngineUnavailable, ValueError):
                await self._site()
                async for event in self._engine.follow("GET", "/events", params=wanted, patient=True):
                    wanted["since"] = str(event["time"])
                    if workspace_id := event["Actor"]["Attributes"].get(WORKSPACE_LABEL):
                        changed(workspace_id)
            self._sites.forget(None)  # The engine that comes back may be another version.
            await asyncio.sleep(1)

    async def dial(self, spec: SandboxSpec, sandbox: Observed) -> socket.socket:
        with suppress(FileNotFoundError):
            return await sockets.dial(self._sockets(spec.workspace_id, spec.name).listener, self._timeout)
        await self._site()
        inspected = await self._inspect(sandbox.id)
        if not (inspected and manifest.is_relayed(inspected)):
            raise ConnectionRefusedError(f"no executor listens in {sandbox.name}")
        return await self._relays.dial(inspected)

    async def disk_outside_workspace(self, sandbox: Observed) -> int:
        await self._site()
        if not (inspected := await self._inspect(sandbox.id, size=1)):
            return 0
        return max(0, int(inspected.get("SizeRw") or 0)) + await self._workspaces.anonymous_bytes(inspected)

    async def stop(self, sandbox: Observed) -> None:
        await self._site()
        if await self._inspect(sandbox.id):
            with unless(404):
                await self._engine.call("POST", f"/containers/{sandbox.id}/stop", params={"t": 0})
                await self._engine.call("POST", f"/containers/{sandbox.id}/wait")

    async def remove_sandbox(self, sandbox: Observed) -> list[Check]:
        site = await self._site()
        process, trouble = sandbox.process, "its removal is under way"
        if inspected := await self._inspect(sandbox.id):
            process = site.process(inspected) or process
            try:
                await self._engine.call("DELETE", f"/containers/{sandbox.id}", params={"force": 1, "v": 1})
            except (Refused, NoAnswer) as error:
                trouble = str(error)
            await self._workspaces.remove_impostors(inspected)
            inspected = await self._inspect(sandbox.id)
        if inspected:
            detail = f"container {sandbox.id[:12]} is still there ({inspected['State']['Status']}): {trouble}"
        else:
            detail = f"the engine has no container {sandbox.id[:12]}"
            self._sockets(sandbox.workspace_id, sandbox.name).remove()
        absent = Check(name="sandbox_absent", ok=not inspected, detail=detail)
        if process and site.same_kernel:
            return [absent, processes.gone_check(process)]
        running = bool(inspected and inspected["State"]["Running"])
        detail = (
            f"on the engine's word, as none could be looked up here: {'some run' if running else 'none runs'}"
        )
        return [absent, Check(name="processes_gone", ok=not running, detail=detail)]

    async def remove_workspace(self, workspace_id: str, name: str) -> None:
        await self._site()
        await self._workspaces.remove(workspace_id, name)
        shutil.rmtree(self._folder / "sockets" / workspace_id, ignore_errors=True)

    async def diagnose(self) -> list[Check]:
        self._sites.forget(None)
        try:
            return (await self._site()).checks(self._engine.address)
        except EngineUnavailable as error:
            return [Check(name="engine", ok=False, detail=str(error))]

    async def close(self) -> None:
        for part in (self._relays, self._layouts, self._images, self._bundles, self._sites, self._network):
            await part.close()
        await self._engine.close()
