"""One command's stdin, stdout and stderr.

A running bash cannot be handed a descriptor, so they are FIFOs, whose names go once it has opened them.
"""

from __future__ import annotations

import os

from action_executor import loop
from action_executor.system import Suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from action_executor.jobs import Job

PREFIX = ".sandbox-pipe-"
_PIPE_BYTES = 64 << 10
# The most that Linux grants by default.
_WIDE_PIPE_BYTES = 1 << 20
_F_SETPIPE_SZ = 1031


class Streams:
    def __init__(self, job: Job, workdir: str) -> None:
        self._job = job
        self._folders = ("/dev/shm", "/tmp", workdir)
        self._names: list[str] = []
        self._input = memoryview((job.action.get("stdin") or "").encode())
        self.outputs: dict[int, str] = {}
        self.inputs: list[int] = []
        self._collected = 0
        self._wide = False
        self.paths = ["/dev/null"]
        try:
            if self._input:
                # Also for reading, or it could not be opened before the shell has.
                self.inputs.append(self._make(os.O_RDWR))
                self.paths.clear()
            for name in ("stdout", "stderr"):
                self.outputs[self._make(os.O_RDONLY)] = name
        except OSError:
            loop.defer(self.close())
            raise
        self.paths += self._names

    def _make(self, access: int) -> int:
        for folder in self._folders:
            path = f"{folder}/{PREFIX}{os.urandom(8).hex()}"
            try:
                os.mkfifo(path, 0o600)
                break
            except OSError:
                if folder is self._folders[-1]:
                    raise
        self._names.append(path)
        return os.open(path, access | os.O_NONBLOCK)

    def unlink(self) -> None:
        while self._names:
            with Suppress(OSError):
                os.unlink(self._names.pop())

    def feed(self) -> None:
        if self.inputs:
            with Suppress(BlockingIOError):
                self._input = self._input[os.write(self.inputs[0], self._input) :]
            if not self._input:
                os.close(self.inputs.pop())

    def collect(self) -> int:
        """Takes what the pipes hold now, and no more, since a background job may write for ever."""
        size = 0
        for fd, name in list(self.outputs.items()):
            try:
                for _ in range(_WIDE_PIPE_BYTES // _PIPE_BYTES):
                    if not (data := os.read(fd, _PIPE_BYTES)):
                        del self.outputs[fd]
                        os.close(fd)
                        break
                    self._job.emit(name, data)
                    size += len(data)
                    if len(data) < _PIPE_BYTES:
                        break
            except BlockingIOError:
                pass
        return size

    def gather(self) -> bool:
        """Collects, and tells whether more is likely and can be left to pile up for a moment.

        Waking for each small write of a long output would cost more than the command does.
        """
        before, size = self._collected, self.collect()
        self._collected += size
        if before < _PIPE_BYTES <= self._collected:
            import fcntl

            with Suppress(OSError):  # The user has too many pipes.
                for fd in self.outputs:
                    fcntl.fcntl(fd, _F_SETPIPE_SZ, _WIDE_PIPE_BYTES)
                self._wide = True
        return self._wide and 0 < size < _WIDE_PIPE_BYTES // 2 and not self.inputs

    async def close(self) -> None:
        self.unlink()
        while self.inputs:
            os.close(self.inputs.pop())
        while self.outputs:
            loop.spawn(_discard(self.outputs.popitem()[0]))


async def _discard(fd: int) -> None:
    """Reads on for the background jobs that hold the pipe, which would otherwise block or die."""
    while True:
        try:
            if not os.read(fd, _PIPE_BYTES):
                return os.close(fd)
        except BlockingIOError:
            pass
        await loop.Wait(read=(fd,))
