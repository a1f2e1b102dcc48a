"""Reaps children and orphans, and finds and kills the processes of one action.

An action's processes are known by a tag that they inherit and nothing uses: the soft RLIMIT_LOCKS.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import resource
import time

from action_executor import loop
from action_executor.system import Suppress, read_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

_RLIMIT_LOCKS = 10
_TAGS = range(1 << 30, 1 << 31)
_tags = iter(_TAGS)
_children: dict[int, Child] = {}


class Child:
    """A process that the executor started. If something stops it, it is continued."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.exited = loop.Flag()
        # As a shell reports it: 128 plus the signal, for one that was killed.
        self.exit_code = 0
        _children[pid] = self

    def signal(self, number: int) -> None:
        if not self.exited.is_set:
            _send(self.pid, number)


def _send(pid: int, number: int) -> None:
    with Suppress(OSError):
        os.kill(pid, number)


def start_reaping() -> None:
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    _signal.signal(_signal.SIGCHLD, lambda *_: None)
    _signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    loop.spawn(_reap(woken))


async def _reap(woken: int) -> None:
    while True:
        await loop.Wait(read=(woken,))
        os.read(woken, 4096)
        with Suppress(ChildProcessError):
            while (found := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                pid, status = found
                if pid not in _children:
                    continue
                if os.WIFSTOPPED(status):
                    _send(pid, _signal.SIGCONT)
                else:
                    child, code = _children.pop(pid), os.waitstatus_to_exitcode(status)
                    child.exit_code = code if code >= 0 else 128 - code
                    child.exited.set()


def others() -> list[int]:
    own = os.getpid()
    return [pid for name in os.listdir("/proc") if name.isdigit() and (pid := int(name)) != own]


def _tag_of(pid: int) -> int | None:
    try:
        tag = resource.prlimit(pid, _RLIMIT_LOCKS)[0]
    except OSError:  # It is gone, or has changed its user.
        fields = read_file(f"/proc/{pid}/limits").partition(b"Max file locks")[2].split(None, 1)
        tag = int(fields[0]) if fields and fields[0].isdigit() else 0
    return tag if tag in _TAGS else None


def new_tag() -> int:
    return next(_tags)


def take_tag(tag: int, pid: int = 0) -> None:
    with Suppress(OSError, ValueError):  # Descent then has to do.
        resource.prlimit(pid, _RLIMIT_LOCKS, (tag, resource.prlimit(pid, _RLIMIT_LOCKS)[1]))


class Brood:
    """All that `parent` starts from now on, until it gets another Brood."""

    def __init__(self, parent: Child, tag: int | None = None) -> None:
        """`tag` is one that the parent was born with."""
        self._parent = parent
        self._tag = tag or new_tag()
        self._since = time.clock_gettime(time.CLOCK_BOOTTIME)
        take_tag(self._tag, parent.pid)

    def _includes(self, pid: int, known: set[int]) -> bool:
        if tag := _tag_of(pid):
            return tag == self._tag
        # `su` and some runtimes lose the tag.
        fields = read_file(f"/proc/{pid}/stat").rpartition(b")")[2].split()
        if not fields:
            return False
        ticks = os.sysconf("SC_CLK_TCK")
        related = int(fields[1]) in known or int(fields[2]) == self._parent.pid
        return related and int(fields[19]) >= int(self._since * ticks)

    async def kill(self, grace: Callable[[], Awaitable[object]]) -> None:
        """Kills the parent too, but only after `grace`, during which the others are held still."""
        known = {self._parent.pid}
        await _freeze(lambda pid: self._includes(pid, known), known)
        await grace()
        self._parent.signal(_signal.SIGKILL)
        await _freeze(lambda pid: self._includes(pid, known), known)
        await _kill(known - {self._parent.pid})
        await loop.Wait(self._parent.exited, deadline=time.monotonic() + 2)


async def kill_largest_brood() -> None:
    """The way out when the process table is so full that no shell can be started to clear it."""
    tags = [tag for pid in others() if (tag := _tag_of(pid))]
    if tags:
        largest = max(set(tags), key=tags.count)
        known: set[int] = set()
        await _freeze(lambda pid: _tag_of(pid) == largest, known)
        await _kill(known)


async def _freeze(belongs: Callable[[int], bool], known: set[int]) -> None:
    """Stops processes until no new one appears. Killing them one by one would make room for a fork bomb."""
    deadline = time.monotonic() + 30
    size = -1
    while size != len(known) and time.monotonic() < deadline:
        size = len(known)
        for pid in others():
            if pid not in known and belongs(pid):
                _send(pid, _signal.SIGSTOP)
                known.add(pid)
        await loop.sleep()


async def _kill(pids: set[int]) -> None:
    for pid in pids:
        _send(pid, _signal.SIGKILL)
    deadline = time.monotonic() + 2
    while not pids.isdisjoint(others()) and time.monotonic() < deadline:
        await loop.sleep(0.002)
