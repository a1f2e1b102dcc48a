"""Starts a program beside the shell, with the folder, variables and functions that the shell has now."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import fcntl
import os
import resource
import termios
from time import monotonic

from action_executor import files, processes
from action_executor.loop import Flag, Wait
from action_executor.processes import Brood, Child
from action_executor.shell import driver
from action_executor.system import Suppress, memory_file
from action_executor.wire import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn

    from action_executor.protocol import Request
    from action_executor.sandbox import Sandbox

PIPE_BYTES = 64 << 10
_SCRIPT = 9
_PROLOGUE = b"exec 9<&-; { echo 1000 >/proc/self/oom_score_adj; } 2>/dev/null\n"
# Bash runs a trap only once its foreground program has ended, and `exit` then gives that program's status.
_RUN = '. /proc/self/fd/9; trap exit HUP INT QUIT TERM USR1 USR2; eval -- "$__sb_command"'
_PROMPT = b"PS1='\\w\\$ '; unset PAGER GIT_PAGER\n"


class Program:
    """A process in a session of its own, and all that it starts."""

    def __init__(self, pid: int, tag: int) -> None:
        self.child = Child(pid)
        self.exited = self.child.exited
        self._brood = Brood(self.child, tag)

    def signal(self, number: int) -> None:
        with Suppress(OSError):
            os.killpg(self.child.pid, number)

    async def kill(self) -> None:
        await self._brood.kill(lambda: Wait(Flag(True)))


def fork(become: Callable[[], object]) -> int:
    """The child runs `become`, and never returns."""
    try:
        pid = os.fork()
    except OSError as error:
        message = f"No process could be started: {error.strerror}. End some first."
        raise Refusal(503, "busy", message) from None
    if not pid:
        _be_child(become)
    return pid


def _be_child(become: Callable[[], object]) -> NoReturn:
    try:
        become()
        os._exit(0)
    finally:
        os._exit(126)


async def launch(sandbox: Sandbox, request: Request, command: str | None, streams: list[int]) -> Program:
    """`streams` become its descriptors, from 0 on. With no command, it is an interactive shell."""
    action = request["action"]
    cwd = sandbox.folder(action["cwd"]) if action.get("cwd") else None
    if sandbox.trust:
        await sandbox.trust.keep()
    bash, environment, state = await sandbox.session.heritage()
    given = request["environment"] | request["secrets"]
    changed = {name: value for name, value in given.items() if state.environment.get(name) != value}
    lines = [
        _PROLOGUE,
        state.script(sandbox.workdir),
        driver.unset([name for name in state.environment | state.secrets if name not in given]),
        driver.export(changed | (action.get("env") or {})),
        driver.enter(cwd) + b" || exit" if cwd else b"",
        _PROMPT if command is None else b"__sb_command=" + driver.quote(command),
    ]
    options = ["--rcfile", "/proc/self/fd/9", "-i"] if command is None else ["--norc", "-c", _RUN, "bash"]
    tag, script = processes.new_tag(), memory_file()

    def become() -> None:
        os.setsid()
        processes.take_tag(tag)
        with Suppress(OSError, ValueError):  # It has a lower limit already.
            resource.setrlimit(resource.RLIMIT_FSIZE, (sandbox.file_size_limit,) * 2)
        for number in (_signal.SIGPIPE, _signal.SIGXFSZ, _signal.SIGHUP, _signal.SIGQUIT):
            _signal.signal(number, _signal.SIG_DFL)
        _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
        moves = (*enumerate(streams), (_SCRIPT, script))
        for low, high in [(low, fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 10)) for low, fd in moves]:
            os.dup2(high, low)
        if os.isatty(0):
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        os.execve(bash[0], [*bash, *options], environment)

    try:
        files.write_all(script, b"\n".join(lines))
        return Program(fork(become), tag)
    finally:
        os.close(script)


def pipe(ours: int) -> tuple[int, int]:
    """The read end and the write end. The one at index `ours` never blocks."""
    ends = os.pipe()
    os.set_blocking(ends[ours], False)
    return ends


class Outlet:
    """Reads a descriptor, which it takes over, until its end or until `close`."""

    def __init__(self, fd: int, take: Callable[[bytes], object]) -> None:
        self._fd, self._take = fd, take
        self.ended = Flag()

    async def pump(self, lagging: Callable[[], Flag | None] = lambda: None) -> None:
        while not self.ended.is_set:
            await Wait(self.ended, read=(self._fd,))
            self.collect(6)
            if behind := lagging():
                await Wait(self.ended, behind)
        os.close(self._fd)

    def collect(self, reads: int = 32) -> None:
        """Takes what is there now, within bounds, since a background job may write for ever."""
        pieces: list[bytes] = []
        while len(pieces) < reads and not self.ended.is_set:
            try:
                pieces.append(os.read(self._fd, PIPE_BYTES))
            except BlockingIOError:
                break
            except OSError:  # A terminal ends with EIO.
                pieces.append(b"")
            if not pieces[-1]:
                self.ended.set()
        if data := b"".join(pieces):
            self._take(data)

    def close(self) -> None:
        self.ended.set()


async def feed(fd: int, data: bytes, *stops: Flag, deadline: float | None = None) -> int:
    """Gives how many bytes were left when a flag or the deadline stopped it. Raises OSError."""
    rest = memoryview(data)
    while rest and not any(stop.is_set for stop in stops) and monotonic() < (deadline or float("inf")):
        with Suppress(BlockingIOError):
            rest = rest[os.write(fd, rest) :]
        if rest:
            await Wait(*stops, write=(fd,), deadline=deadline)
    return len(rest)
