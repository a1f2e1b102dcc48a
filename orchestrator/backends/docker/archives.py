"""Files into and out of containers, which the engine moves as tar streams."""

import asyncio
import base64
import hashlib
import io
import json
import os
import secrets
import socket
import tarfile
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import IO

from orchestrator.backends.base import INSTALLATION_LABEL
from orchestrator.backends.docker.engine import Engine, Json, unless
from orchestrator.errors import EngineUnavailable

READER_LABEL = "sandbox-orchestrator/reader"
_CHUNK = 1 << 20


def add(
    archive: tarfile.TarFile,
    path: str,
    content: bytes | None = None,
    *,
    link: str | None = None,
    mode: int | None = None,
    owner: tuple[int, int] = (0, 0),
    mtime: int = 0,
) -> None:
    """Add a file, a link or else a folder."""
    entry = tarfile.TarInfo(path.lstrip("/"))
    entry.uid, entry.gid = owner
    entry.mtime = mtime
    entry.mode = mode or (0o755 if content is None else 0o644)
    if link:
        entry.type, entry.linkname = tarfile.SYMTYPE, link
    elif content is None:
        entry.type = tarfile.DIRTYPE
    else:
        entry.size = len(content)
    archive.addfile(entry, None if content is None else io.BytesIO(content))


async def chunks(file: IO[bytes]) -> AsyncIterator[bytes]:
    """The whole file, without moving its position, so that many can read it at once."""
    offset = 0
    while chunk := await asyncio.to_thread(os.pread, file.fileno(), _CHUNK, offset):
        offset += len(chunk)
        yield chunk


async def put(engine: Engine, container: str, folder: str, archive: IO[bytes]) -> None:
    path = f"/containers/{container}/archive"
    async with engine.stream("PUT", path, params={"path": folder}, content=chunks(archive)) as response:
        await response.aread()


class Reader:
    """A container that is never started, through which an image or a volume is read."""

    def __init__(self, engine: Engine, container: str) -> None:
        self._engine, self.id = engine, container
        self._path = f"/containers/{container}/archive"

    async def stat(self, path: str) -> Json | None:
        with unless(404):
            async with self._engine.stream("HEAD", self._path, params={"path": path}) as response:
                await response.aread()
                found: Json = json.loads(base64.b64decode(response.headers["X-Docker-Container-Path-Stat"]))
                return found
        return None

    @asynccontextmanager
    async def download(self, path: str) -> AsyncIterator[IO[bytes]]:
        with tempfile.TemporaryFile() as file:
            async with self._engine.stream("GET", self._path, params={"path": path}) as response:
                async for chunk in response.aiter_bytes(_CHUNK):
                    await asyncio.to_thread(file.write, chunk)
            file.seek(0)
            yield file

    async def text(self, path: str) -> str:
        """The start of a file, or nothing if there is none."""
        with unless(404):
            async with self.download(path) as file:
                with tarfile.open(fileobj=file) as archive:
                    entry = archive.next()
                    if entry and entry.isreg() and (content := archive.extractfile(entry)):
                        return content.read(_CHUNK).decode(errors="surrogateescape")
            if entry and entry.issym() and (found := await self.stat(path)):
                return await self.text(found["linkTarget"])
        return ""


class Readers:
    """Makes readers, and removes those that a crash left."""

    def __init__(self, engine: Engine, installation: str, state_dir: Path) -> None:
        self._engine, self._installation = engine, installation
        self._owner = hashlib.sha256(f"{socket.gethostname()}:{state_dir}".encode()).hexdigest()[:16]
        self._in_use: set[str] = set()

    @asynccontextmanager
    async def open(self, image: str, mounts: list[Json] | None = None) -> AsyncIterator[Reader]:
        name = f"sandbox-reader-{secrets.token_hex(8)}"
        body = {
            "Image": image,
            "Entrypoint": ["/never-started"],
            "WorkingDir": "/",
            "Labels": {INSTALLATION_LABEL: self._installation, READER_LABEL: self._owner},
            "HostConfig": {"NetworkMode": "none", "Mounts": mounts or []},
        }
        self._in_use.add(name)
        try:
            await self._engine.call("POST", "/containers/create", params={"name": name}, json=body)
            yield Reader(self._engine, name)
        finally:
            self._in_use.discard(name)
            await self._remove(name)

    async def _remove(self, name: str) -> None:
        with suppress(EngineUnavailable):  # The next sweep tries again.
            await self._engine.call("DELETE", f"/containers/{name}", params={"v": 1, "force": 1})

    async def sweep(self, containers: list[Json]) -> None:
        for container in containers:
            if owner := container["Labels"].get(READER_LABEL):
                abandoned = owner == self._owner or container["Created"] < time.time() - 3600
                if abandoned and container["Names"][0].lstrip("/") not in self._in_use:
                    await self._remove(container["Id"])
