"""What the executor does to its own process."""

from __future__ import annotations

import _ctypes
import errno
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PR_SET_DUMPABLE = 4
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MFD_CLOEXEC = 1
_ffi: Any = _ctypes


class Suppress:
    """As in contextlib, which imports `collections` and `functools`."""

    def __init__(self, *kinds: type[Exception]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        return isinstance(error, self._kinds)


def _libc(function: str, *arguments: int | bytes) -> int:
    result: int = _ffi.call_function(_ffi.dlsym(_ffi.dlopen(None), function), arguments)
    return result


def hide() -> None:
    """Denies this process's memory, environment and descriptors to others of the same user."""
    if _libc("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0):
        raise OSError("prctl(PR_SET_DUMPABLE) was refused")


def return_freed_memory() -> None:
    """Left alone, glibc raises these thresholds after one large buffer, and then keeps what is freed."""
    with Suppress(OSError):  # Other C libraries have no mallopt.
        _libc("mallopt", _M_MMAP_THRESHOLD, 512 << 10)
        _libc("mallopt", _M_TRIM_THRESHOLD, 512 << 10)


def memory_file() -> int:
    """A memfd. Portable builds of Python, such as conda's, have no os.memfd_create."""
    if (fd := _libc("memfd_create", b"executor", _MFD_CLOEXEC)) < 0:
        raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))
    return fd


def signal_file(number: int) -> int:
    """A signalfd, for a signal that is blocked."""
    return _libc("signalfd", -1, (1 << number - 1).to_bytes(128, "little"), os.O_CLOEXEC)


def read_file(path: str) -> bytes:
    """A small file's bytes, or none if it cannot be read. A FIFO in its place does not block."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError:
        return b""
    data = b""
    try:
        while len(data) < 4 << 20 and (piece := os.read(fd, 64 << 10)):
            data += piece
    except OSError:
        return b""
    finally:
        os.close(fd)
    return data


def original_environment() -> dict[str, str]:
    """As the engine gave it: Python adds a locale to its own. Call this before `hide`."""
    pairs = (os.fsdecode(entry).partition("=") for entry in read_file("/proc/self/environ").split(b"\0"))
    return {name: value for name, _, value in pairs if name}


def keep_descriptors_from_children() -> None:
    for name in os.listdir("/proc/self/fd"):
        if int(name) > 2 and os.path.lexists(f"/proc/self/fd/{name}"):
            os.set_inheritable(int(name), False)
