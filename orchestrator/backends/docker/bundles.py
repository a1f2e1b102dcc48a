"""Gets the executor's bundle to where the engine can mount it: our own folder, or else a volume."""

import asyncio
import hashlib
import io
import platform
import sys
import tarfile
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import action_executor
import orchestrator
from action_executor.protocol import BUNDLE_DIR
from orchestrator.backends import bundle_cache
from orchestrator.backends.base import INSTALLATION_LABEL
from orchestrator.backends.docker import archives, images, manifest
from orchestrator.backends.docker.engine import Engine, Json, Refused, filters, unless
from orchestrator.backends.docker.once import Once
from orchestrator.errors import ImageUnavailable

ARCHITECTURE_LABEL = "sandbox-orchestrator/bundle"
OWN_ARCHITECTURE = sys.platform == "linux" and {"x86_64": "amd64", "aarch64": "arm64"}.get(
    platform.machine(), platform.machine()
)
BUILD_ARGUMENTS = "{}"
_COMPLETE = ".complete"


@dataclass(frozen=True)
class _Source:
    digest: str
    folder: Path | None = None
    image: str | None = None


class Bundles:
    def __init__(
        self,
        engine: Engine,
        readers: archives.Readers,
        installation: str,
        cache: Path,
        executor_image: str | None,
    ) -> None:
        self._engine, self._readers, self._installation = engine, readers, installation
        self._cache, self._executor_image = cache, executor_image
        self._sources: Once[_Source] = Once()
        self._volumes: Once[None] = Once()

    async def is_at_hand(self, architecture: str) -> bool:
        """Whether it can be had with no pull and no build."""
        return architecture == OWN_ARCHITECTURE or bool(await self._find_image(architecture))

    async def fetch(self, architecture: str, progress: Callable[[str], None] = lambda _: None) -> _Source:
        return await self._sources.get(architecture, lambda: self._make(architecture, progress))

    async def mount(self, architecture: str, engine_architecture: str, shared: bool) -> Json:
        source = await self.fetch(architecture)
        if source.folder and not source.folder.exists():
            self._sources.forget(architecture)
            source = await self.fetch(architecture)
        if shared and source.folder:
            return manifest.bind(str(source.folder), BUNDLE_DIR)
        name = f"sandbox-bundle-{self._installation}-{architecture}-{source.digest[-16:]}"
        labels = {INSTALLATION_LABEL: self._installation, ARCHITECTURE_LABEL: architecture}
        if not await self._engine.find(f"/volumes/{name}"):
            self._volumes.forget(name)
        await self._volumes.get(name, lambda: self._fill(name, labels, source, engine_architecture))
        return manifest.volume(name, BUNDLE_DIR, labels, writable=False)

    async def _make(self, architecture: str, progress: Callable[[str], None]) -> _Source:
        if architecture == OWN_ARCHITECTURE:
            built = await asyncio.to_thread(bundle_cache.current, self._cache)
            return _Source(built.digest, folder=built.path)
        if not (found := await self._find_image(architecture)):
            if self._executor_image:
                await images.pull(self._engine, self._executor_image, progress, f"linux/{architecture}")
            else:
                await self._build(architecture, progress)
            found = await self._find_image(architecture)
        if not found:
            raise ImageUnavailable(
                f"The executor's image is not for {architecture}. Set `executor_image` to one that is."
            )
        return _Source(found["Id"], image=found["Id"])

    async def _find_image(self, architecture: str) -> Json | None:
        name = self._executor_image or (await asyncio.to_thread(_build_context, architecture))[0]
        found = await images.inspect(self._engine, name)
        return found if found and found["Architecture"] == architecture else None

    async def _build(self, architecture: str, progress: Callable[[str], None]) -> None:
        tag, context = await asyncio.to_thread(_build_context, architecture)
        params = {"t": tag, "platform": f"linux/{architecture}", "buildargs": BUILD_ARGUMENTS, "forcerm": 1}
        failure = None
        try:
            async for event in self._engine.follow(
                "POST", "/build", params=params, content=context, patient=True
            ):
                failure = event.get("error", failure)
                if event.get("stream", "").startswith("Step"):
                    progress(f"building the executor, once: {event['stream'].strip()}")
        except Refused as refusal:
            failure = refusal.reason
        if failure:
            raise ImageUnavailable(
                f"The engine could not build the executor for {architecture}: {failure}. "
                "Make its image with images/build, and set `executor_image` to it."
            )

    async def _fill(
        self, name: str, labels: dict[str, str], source: _Source, engine_architecture: str
    ) -> None:
        image = source.image or (await images.load_empty(self._engine, engine_architecture))["Id"]
        # From an image, the engine's own copy into an empty volume does the work.
        async with self._readers.open(
            image, [manifest.volume(name, BUNDLE_DIR, labels, copy=True)]
        ) as reader:
            if source.folder and not await reader.stat(f"{BUNDLE_DIR}/{_COMPLETE}"):
                with tempfile.TemporaryFile() as file:
                    await asyncio.to_thread(_pack, source.folder, file)
                    await archives.put(self._engine, reader.id, BUNDLE_DIR, file)
        older = filters(label=[f"{key}={value}" for key, value in labels.items()], dangling=["true"])
        for volume in (await self._engine.call("GET", "/volumes", params=older))["Volumes"] or []:
            if volume["Name"] != name:
                with unless(404, 409):
                    await self._engine.call("DELETE", f"/volumes/{volume['Name']}")

    async def prune(self, containers: list[Json]) -> None:
        """Remove the folders of earlier releases that none of these containers mounts."""
        if OWN_ARCHITECTURE and self._cache.exists():
            used = {Path(mount["Source"]).name for found in containers for mount in found.get("Mounts") or []}
            used.add(Path((await self.fetch(OWN_ARCHITECTURE)).folder or "").name)
            await asyncio.to_thread(bundle_cache.remove_unused, self._cache, used)

    async def close(self) -> None:
        await self._volumes.close()
        await self._sources.close()


def _pack(folder: Path, file: IO[bytes]) -> None:
    def as_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        entry.uid = entry.gid = 0
        return entry

    with tarfile.open(fileobj=file, mode="w") as archive:
        for path in sorted(folder.iterdir()):
            archive.add(path, path.name, filter=as_root)
        archives.add(archive, _COMPLETE, b"")
    file.flush()


def _build_context(architecture: str) -> tuple[str, bytes]:
    """A tag that changes with the sources, and what images/executor.Dockerfile copies."""
    package, executor = Path(orchestrator.__file__).parent, Path(action_executor.__file__).parent
    # In a wheel images/ is inside the package, and in a checkout beside it.
    recipes = package / "images" if (package / "images").is_dir() else package.parent / "images"
    files = {"Dockerfile": recipes / "executor.Dockerfile", "images/pip-install": recipes / "pip-install"}
    files["orchestrator/backends/bundle.py"] = package / "backends/bundle.py"
    for path in sorted(executor.rglob("*")):
        if path.is_file() and "__pycache__" not in path.parts:
            files[f"action_executor/{path.relative_to(executor)}"] = path
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, path in files.items():
            archives.add(archive, name, path.read_bytes())
    context = buffer.getvalue()
    return f"sandbox-orchestrator/executor:{hashlib.sha256(context).hexdigest()[:12]}-{architecture}", context
