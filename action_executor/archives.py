"""PUT and GET /archive.

`tarfile` blocks, so it gets a thread, and a pipe to the coroutine that has the connection.
"""

from __future__ import annotations

import _thread
import os
import stat
import tarfile
from collections.abc import Callable
from contextlib import suppress

from action_executor import files, loop
from action_executor.http import READ_BYTES, Connection
from action_executor.sandbox import Sandbox
from action_executor.wire import Refusal

_FOLDER = os.O_RDONLY | os.O_DIRECTORY


class _Worker:
    """Runs `work` in a thread. It takes over `end`, one end of a pipe, and closes it."""

    def __init__(self, work: Callable[[], None], end: int, path: str) -> None:
        self._error: Exception | None = None
        self._path = path
        self._finished, running = os.pipe()

        def run() -> None:
            try:
                work()
            except Exception as error:
                self._error = error
            os.close(end)
            os.close(running)

        try:
            _thread.start_new_thread(run, ())
        except RuntimeError:
            self._error = Refusal(503, "busy", "The sandbox is at its limit of processes. End some first.")
            os.close(end)
            os.close(running)

    async def join(self) -> Exception | None:
        await loop.Wait(read=(self._finished,))
        os.close(self._finished)
        return files.explain(self._error, self._path) if isinstance(self._error, OSError) else self._error


def _open_folder(path: str, make: bool) -> int:
    try:
        if make:
            files.make_folders(path)
        return files.open_checked(path, _FOLDER)
    except OSError as error:
        raise files.explain(error, path) from None


async def upload(connection: Connection, sandbox: Sandbox) -> None:
    path = sandbox.resolve(connection.request.query("path"))
    unpacker = _Unpacker(_open_folder(path, make=True), sandbox.file_size_limit)
    source, sink = os.pipe()
    os.set_blocking(sink, False)
    worker = _Worker(lambda: unpacker.unpack(source), source, path)
    try:
        with suppress(BrokenPipeError):  # The worker has seen the archive's end, or a fault.
            while rest := memoryview(await connection.read()):
                while rest:
                    await loop.Wait(write=(sink,))
                    rest = rest[os.write(sink, rest) :]
    finally:
        os.close(sink)
        error = await worker.join()
        os.close(unpacker.root)
    if error:
        raise error
    await connection.reply({"size": unpacker.size})


async def download(connection: Connection, sandbox: Sandbox) -> None:
    path = sandbox.resolve(connection.request.query("path"))
    root = _open_folder(path, make=False)
    source, sink = os.pipe()
    worker = _Worker(lambda: _pack(root, sink, path), sink, path)
    try:
        while True:
            await loop.Wait(read=(source,))
            if not (piece := os.read(source, READ_BYTES)):
                break
            if not connection.replied:
                await connection.send(connection.head(200, None))
            await connection.send_chunk(piece)
    finally:
        os.close(source)
        error = await worker.join()
        os.close(root)
    if error:  # Once the reply has begun, this cuts it short, so it cannot pass for a whole archive.
        raise error
    await connection.send_chunk(last=True)


def _pack(root: int, sink: int, path: str) -> None:
    """Writes the tar stream. Sockets, pipes and devices are left out; what cannot be read is a fault."""
    linked: dict[tuple[int, int], str] = {}
    pending, proc = bytearray(), os.stat("/proc/self").st_dev

    def put(data: bytes) -> None:
        pending.extend(data)
        if len(pending) >= READ_BYTES:
            files.write_all(sink, bytes(pending))
            pending.clear()

    def header(name: str, info: os.stat_result, kind: bytes, link: str = "") -> None:
        member = tarfile.TarInfo(name)
        member.type, member.linkname = kind, link
        member.mode, member.mtime = stat.S_IMODE(info.st_mode), int(info.st_mtime)
        member.size = info.st_size if kind == tarfile.REGTYPE else 0
        put(member.tobuf(tarfile.PAX_FORMAT, "utf-8"))

    def add_file(name: str, fd: int) -> None:
        info = os.fstat(fd)
        if info.st_nlink > 1 and (first := linked.setdefault((info.st_dev, info.st_ino), name)) != name:
            return header(name, info, tarfile.LNKTYPE, first)
        header(name, info, tarfile.REGTYPE)
        for offset in range(0, info.st_size, READ_BYTES):
            wanted = min(READ_BYTES, info.st_size - offset)
            if len(data := os.pread(fd, wanted, offset)) < wanted:
                raise Refusal(400, "not_a_file", f"{path}/{name} shrank while it was read. Try again.")
            put(data)
        put(bytes(-info.st_size % tarfile.BLOCKSIZE))

    def add_contents(folder: int, prefix: str) -> None:
        for entry in sorted(os.listdir(folder)):
            name = prefix + entry
            try:
                info = os.lstat(entry, dir_fd=folder)
                if stat.S_ISLNK(info.st_mode):
                    header(name, info, tarfile.SYMTYPE, os.readlink(entry, dir_fd=folder))
                if not (is_folder := stat.S_ISDIR(info.st_mode)) and not stat.S_ISREG(info.st_mode):
                    continue
                flags = os.O_NOFOLLOW | (_FOLDER if is_folder else os.O_RDONLY)
                # With no link followed, only what lies in /proc can be the executor's own.
                if info.st_dev == proc:
                    fd = files.open_checked(f"/proc/self/fd/{folder}/{entry}", flags)
                else:
                    fd = os.open(entry, flags | os.O_NONBLOCK, dir_fd=folder)
            except FileNotFoundError:
                continue
            except PermissionError as error:
                raise files.explain(error, f"{path}/{name}") from None
            try:
                if is_folder:
                    header(name, info, tarfile.DIRTYPE)
                    add_contents(fd, f"{name}/")
                else:
                    add_file(name, fd)
            finally:
                os.close(fd)

    add_contents(root, "")
    files.write_all(sink, bytes(pending) + bytes(2 * tarfile.BLOCKSIZE))


def _bad_archive(why: str) -> Refusal:
    return Refusal(400, "bad_archive", f"The archive was refused: {why}.")


class _Member(tarfile.TarInfo):
    """`tarfile` takes a damaged or missing header for the end of the archive, unless told otherwise."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> _Member:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise _bad_archive(f"it is damaged, cut short or not a tar ({error})") from None


class _Unpacker:
    """Reaches each member from the root one folder at a time, and follows no link on the way."""

    def __init__(self, root: int, limit: int) -> None:
        self.root = root
        self.size = 0
        self._limit = limit
        self._folders: list[tuple[str, int, float]] = []

    def unpack(self, source: int) -> None:
        try:
            with (
                open(source, "rb", closefd=False) as stream,
                tarfile.open(fileobj=stream, mode="r|*", tarinfo=_Member, encoding="utf-8") as archive,
            ):
                while member := archive.next():
                    archive.members.clear()  # type: ignore[attr-defined]
                    self._add(archive, member)
        except (tarfile.TarError, ValueError, OverflowError) as error:
            raise _bad_archive(str(error)) from None
        # Last and deepest first, because a folder's mode may forbid making its contents.
        for name, mode, mtime in sorted(self._folders, reverse=True):
            fd = self._descend(name, self._parts(name))
            with suppress(PermissionError):  # It was already there, and is another user's.
                os.chmod(fd, mode)
                os.utime(fd, (mtime, mtime))
            os.close(fd)

    def _parts(self, name: str) -> list[str]:
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if name.startswith("/") or ".." in parts:
            raise _bad_archive(f"{name} is outside the target folder")
        return parts

    def _descend(self, name: str, parts: list[str]) -> int:
        fd = os.dup(self.root)
        for part in parts:
            parent = fd
            try:
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=parent)
                fd = os.open(part, _FOLDER | os.O_NOFOLLOW, dir_fd=parent)
            except NotADirectoryError:
                raise _bad_archive(f"{name} lies behind a link or a file") from None
            finally:
                os.close(parent)
        return fd

    def _add(self, archive: tarfile.TarFile, member: tarfile.TarInfo) -> None:
        if not (parts := self._parts(member.name)):
            return
        if member.isdir():
            os.close(self._descend(member.name, parts))
            self._folders.append(("/".join(parts), member.mode & 0o1777, member.mtime))
            return
        folder = self._descend(member.name, parts[:-1])
        draft = f".sandbox-{os.urandom(8).hex()}.tmp"
        try:
            self._make(archive, member, folder, draft)
            os.rename(draft, parts[-1], src_dir_fd=folder, dst_dir_fd=folder)
        except OSError as error:
            raise files.explain(error, member.name) from None
        finally:
            with suppress(OSError):
                os.unlink(draft, dir_fd=folder)
            os.close(folder)

    def _make(self, archive: tarfile.TarFile, member: tarfile.TarInfo, folder: int, name: str) -> None:
        if member.issym():
            os.symlink(member.linkname, name, dir_fd=folder)
        elif member.islnk():
            *parents, last = self._parts(member.linkname)
            origin = self._descend(member.linkname, parents)
            try:
                os.link(last, name, src_dir_fd=origin, dst_dir_fd=folder, follow_symlinks=False)
            finally:
                os.close(origin)
        elif member.isreg() and (contents := archive.extractfile(member)):
            files.check_size(member.size, self._limit, member.name)
            fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
            try:
                while data := contents.read(READ_BYTES):
                    files.write_all(fd, data)
                os.chmod(fd, member.mode & 0o777)
                os.utime(fd, (member.mtime, member.mtime))
            finally:
                os.close(fd)
            self.size += member.size
        else:
            raise _bad_archive(f"{member.name} is a device or a pipe")
