"""Opens and replaces files for actions and routes.

The executor has the commands' uid, so the kernel's checks are the right ones, with one exception: it would
let the executor open its own /proc entries.
"""

from __future__ import annotations

import errno
import os
import stat

from action_executor import loop
from action_executor.wire import Refusal

_STEP = 4 << 20
_NEW_FILE = os.O_RDWR | os.O_CREAT | os.O_EXCL
_TYPES = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}


def explain(error: OSError, path: str) -> Refusal:
    message = f"{path}: {error.strerror}."
    match error.errno:
        case errno.ENOENT:
            return Refusal(404, "file_not_found", message)
        case errno.ENOTDIR:
            return Refusal(404, "file_not_found", f"{path}: a part of that path is not a folder.")
        case errno.EACCES | errno.EPERM | errno.EROFS | errno.ETXTBSY:
            return Refusal(403, "file_not_permitted", message)
        case errno.ENOSPC | errno.EDQUOT | errno.EFBIG:
            return Refusal(507, "disk_full", message)
    return Refusal(400, "not_a_file", message)


def check_size(size: int, limit: int, path: str) -> None:
    if size > limit:
        raise Refusal(507, "disk_full", f"{path} would be over this sandbox's limit of {limit} bytes a file.")


def _refuse_own(real: str, path: str) -> None:
    _, top, task, *_ = f"{real}//".split("/")
    if top.startswith("memfd:") or (top == "proc" and task and os.path.exists(f"/proc/self/task/{task}")):
        message = f"{path} belongs to the sandbox's executor. For /proc/self, use a command, such as cat."
        raise Refusal(403, "file_not_permitted", message)


def open_checked(path: str, flags: int) -> int:
    """Opens a regular file, or with O_DIRECTORY a folder. Nothing else is ever opened, so nothing blocks."""
    handle = os.open(path, os.O_PATH | flags & os.O_NOFOLLOW)
    try:
        link = f"/proc/self/fd/{handle}"
        _refuse_own(os.readlink(link), path)
        mode = os.fstat(handle).st_mode
        if flags & os.O_DIRECTORY:
            if not stat.S_ISDIR(mode):
                raise Refusal(400, "not_a_file", f"{path} is not a folder.")
        elif not stat.S_ISREG(mode):
            what = "a folder" if stat.S_ISDIR(mode) else "a device, pipe or socket"
            raise Refusal(400, "not_a_file", f"{path} is {what}, not a regular file.")
        return os.open(link, flags & ~os.O_NOFOLLOW | os.O_NONBLOCK)
    finally:
        os.close(handle)


def describe(shown: str, path: str) -> dict[str, object]:
    info = os.lstat(path)
    entry: dict[str, object] = {
        "path": shown,
        "type": _TYPES.get(stat.S_IFMT(info.st_mode), "other"),
        "size": info.st_size,
        "mode": stat.S_IMODE(info.st_mode),
        "modified": info.st_mtime,
    }
    if stat.S_ISLNK(info.st_mode):
        entry["target"] = os.readlink(path)
    return entry


def write_all(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(fd, rest) :]


class Source:
    """A file to read. Within its block, an OSError becomes a Refusal."""

    def __init__(self, path: str) -> None:
        self._path = path
        try:
            self.fd = open_checked(path, os.O_RDONLY)
        except OSError as error:
            raise explain(error, path) from None

    def __enter__(self) -> Source:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        os.close(self.fd)
        if isinstance(error, OSError):
            raise explain(error, self._path) from None

    def read(self, offset: int, size: int) -> bytes:
        """Fewer than `size` bytes only at the end of the file, whatever size the file claims."""
        pieces: list[bytes] = []
        while size and (piece := os.pread(self.fd, min(size, 120 << 10), offset)):
            pieces.append(piece)
            offset += len(piece)
            size -= len(piece)
        return b"".join(pieces)


class Draft:
    """A file's next contents, which take its place at `commit`. Within its block, OSError becomes Refusal.

    That is a rename where possible. A file that a rename would change in another way (hard links, owner,
    attributes), or whose folder permits none, is overwritten, after the space for it has been reserved.
    """

    def __init__(self, path: str, limit: int, mode: int | None = None) -> None:
        self.size = 0
        self._path = path
        self._limit = limit
        self._mode = mode
        self._fd = self._existing = -1
        self._name = ""

    def __enter__(self) -> Draft:
        try:
            self._open()
        except BaseException as error:
            self.__exit__(None, error, None)
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        for fd in (self._fd, self._existing):
            if fd >= 0:
                os.close(fd)
        if self._name and os.path.lexists(self._name):
            os.unlink(self._name)
        if isinstance(error, OSError):
            raise explain(error, self._path) from None

    def _open(self) -> None:
        if self._path.endswith("/"):
            raise Refusal(400, "not_a_file", f"{self._path} names a folder. Add the file's name.")
        self._target = os.path.realpath(self._path)
        _refuse_own(self._target, self._path)
        folder = os.path.dirname(self._target)
        try:
            self._existing = open_checked(self._target, os.O_WRONLY)
        except (FileNotFoundError, NotADirectoryError):
            make_folders(folder)
        except OSError as error:
            if error.errno != errno.ETXTBSY:  # A running program can still be replaced by a rename.
                raise
            self._mode = stat.S_IMODE(os.stat(self._target).st_mode) if self._mode is None else self._mode
        if self._existing >= 0 and not os.access(folder, os.W_OK):
            folder = "/tmp"
        name = f"{folder}/.sandbox-{os.urandom(8).hex()}.tmp"
        self._fd = os.open(name, _NEW_FILE, 0o666 if self._existing < 0 and self._mode is None else 0o600)
        self._name = name

    def write(self, data: bytes) -> None:
        self.size += len(data)
        check_size(self.size, self._limit, self._path)
        write_all(self._fd, data)

    async def commit(self) -> None:
        if self._existing < 0 or self._can_stand_in():
            if self._mode is not None:
                os.fchmod(self._fd, self._mode)
            try:
                os.rename(self._name, self._target)
                self._name = ""
                return
            except OSError:
                if self._existing < 0:
                    raise
        await self._overwrite()

    def _can_stand_in(self) -> bool:
        old, new = os.fstat(self._existing), os.fstat(self._fd)
        if old.st_nlink > 1:
            return False
        try:
            if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
                os.fchown(self._fd, old.st_uid, old.st_gid)
            os.fchmod(self._fd, stat.S_IMODE(old.st_mode))
            return set(os.listxattr(self._existing)) <= set(os.listxattr(self._fd))
        except OSError as error:
            return error.errno == errno.ENOTSUP

    async def _overwrite(self) -> None:
        old_size = os.fstat(self._existing).st_size
        if self._mode is not None:
            os.fchmod(self._existing, self._mode)
        try:
            if self.size:
                os.posix_fallocate(self._existing, 0, self.size)
        except OSError as error:
            os.ftruncate(self._existing, old_size)
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
        for offset in range(0, self.size, _STEP):
            write_all(self._existing, os.pread(self._fd, _STEP, offset))
            await loop.sleep()
        os.ftruncate(self._existing, self.size)


def make_folders(path: str) -> None:
    try:
        os.makedirs(path, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise Refusal(400, "not_a_file", f"Cannot make the folder {path}: a file is in the way.") from None


async def replace(path: str, data: bytes, limit: int) -> None:
    with Draft(path, limit) as draft:
        draft.write(data)
        await draft.commit()
