"""Exact bytes up and down, streamed. Paths in the sandbox are relative to its workdir."""

import io
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from orchestrator.client.connections import CHUNK, Body, WholeFile
from orchestrator.client.lifecycle import Handle
from orchestrator.client.session import Retry, new_id, parse, target
from orchestrator.client.twins import operation
from orchestrator.errors import OrchestratorError
from orchestrator.models.conversations import Transfer

LocalPath = str | os.PathLike[str]
BINARY = ((b"Content-Type", b"application/octet-stream"),)


@contextmanager
def _replacing(dest: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `dest` only if the block succeeds."""
    if dest.exists() and not dest.is_file():
        with dest.open("wb") as device:
            yield device
        return
    dest = dest.resolve()
    dest.parent.mkdir(parents=True, exist_ok=True)
    partial_file = dest.with_name(f".download-{new_id()}")
    try:
        with partial_file.open("xb") as file:
            if dest.exists():
                partial_file.chmod(stat.S_IMODE(dest.stat().st_mode))
            yield file
        partial_file.replace(dest)
    finally:
        partial_file.unlink(missing_ok=True)


class Files(Handle):
    @operation
    async def upload(
        self, source: bytes | LocalPath | IO[bytes], path: str, *, mode: int | None = None
    ) -> Transfer:
        """Writes bytes, a local file or an open binary file to `path`. An executable file stays one."""
        with ExitStack() as stack:
            whole = None
            if isinstance(source, str | os.PathLike):
                source = stack.enter_context(open(source, "rb"))
                own = os.fstat(source.fileno())
                if mode is None and own.st_mode & stat.S_IXUSR:
                    mode = own.st_mode & 0o777
                # A small size may be made up, as in /proc and /sys.
                if stat.S_ISREG(own.st_mode) and own.st_size > CHUNK:
                    whole = WholeFile(source, own.st_size)
            route = target(self._path + "/files", path=path, mode=None if mode is None else f"{mode:o}")
            if whole:
                return await self._put(route, lambda: whole)
            if isinstance(source, bytes | bytearray | memoryview):
                content = bytes(source)
                if len(content) <= CHUNK:
                    return await self._put(route, lambda: content)
                source = io.BytesIO(content)
            if isinstance(source, io.TextIOBase):
                raise TypeError("upload takes bytes: open the file with mode 'rb'.")
            file, start = source, source.tell() if source.seekable() else None

            def pieces() -> Body:
                if start is not None:
                    file.seek(start)
                return iter(partial(file.read, CHUNK), b"")

            return await self._put(route, pieces, repeatable=start is not None)

    @operation
    async def download(self, path: str, dest: LocalPath | IO[bytes] | None = None) -> bytes:
        """Returns the file's bytes, or, given `dest`, writes them there and returns none.

        A file at a `dest` path is replaced only once the new one is whole.
        """
        route = target(self._path + "/files", path=path)
        if dest is None:
            buffer = io.BytesIO()
            await self._get(route, buffer, ours=True)
            return buffer.getvalue()
        if isinstance(dest, str | os.PathLike):
            with _replacing(Path(dest)) as file:
                await self._get(route, file, ours=Path(file.name).is_file())
        else:
            await self._get(route, dest, ours=False)
        return b""

    @operation
    async def upload_dir(self, source: LocalPath, path: str = ".") -> Transfer:
        """Copies a local folder's contents into the folder `path`, with modes, links and empty folders."""
        from orchestrator.client import archives

        os.scandir(source).close()  # Fails before anything is sent.
        return await self._put(
            target(self._path + "/archive", path=path), lambda: archives.pack(Path(source))
        )

    @operation
    async def download_dir(self, path: str, dest: LocalPath) -> None:
        """Copies the contents of the folder `path` into `dest`, and writes nothing outside it."""
        from tempfile import TemporaryFile

        from orchestrator.client import archives

        folder = Path(dest).absolute()
        with TemporaryFile(dir=archives.nearest_folder(folder)) as archive:
            await self._get(target(self._path + "/archive", path=path), archive, ours=True)
            archive.seek(0)
            left_out = await self._session.runtime.offload(archives.unpack, archive, folder)
        if left_out:
            self._session.on_notice(
                f"Left out {len(left_out)} links that lead outside {dest}: {left_out[:10]}"
            )

    async def _put(self, route: str, body: Callable[[], Body], repeatable: bool = True) -> Transfer:
        retry = Retry(self._session)
        while True:
            try:
                async with await self._session.pool.send("PUT", route, BINARY, body()) as reply:
                    return parse(Transfer, await reply.read_all())
            except OrchestratorError as error:
                if not repeatable:
                    raise
                await retry.after(error)

    async def _get(self, route: str, sink: IO[bytes], ours: bool) -> None:
        """Only a sink of our own is emptied for another attempt."""
        retry, written = Retry(self._session), False
        while True:
            try:
                async with await self._session.pool.send("GET", route) as reply:
                    while (piece := await reply.read()) is not None:
                        written = True
                        if isinstance(sink, io.BytesIO):
                            sink.write(piece)
                        else:
                            await self._session.runtime.offload(sink.write, piece)
                    return
            except OrchestratorError as error:
                if written and not ours:
                    raise
                await retry.after(error)
                if written:
                    sink.seek(0)
                    sink.truncate()
