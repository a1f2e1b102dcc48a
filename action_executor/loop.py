"""A small scheduler for coroutines, since importing asyncio would double a sandbox's start time and memory.

Everything runs on one thread, so the executor keeps answering when no process or thread can be made.
Nothing is cancelled from outside: a coroutine that must be stoppable waits on a Flag as well.
"""

from __future__ import annotations

import select
import sys
from time import monotonic

from action_executor.wire import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Coroutine, Generator, Sequence
    from typing import Any

    Task = Coroutine[Any, None, None]

_poller = select.poll()
_runnable: list[Task] = []
_deferred: list[Task] = []
_watchers: dict[int, dict[Wait, int]] = {}
_timed: dict[Wait, float] = {}


class Flag:
    __slots__ = ("is_set", "waits")

    def __init__(self, is_set: bool = False) -> None:
        self.is_set = is_set
        self.waits: list[Wait] = []

    def set(self) -> None:
        self.is_set = True
        while self.waits:
            self.waits[0].wake()

    def clear(self) -> None:
        self.is_set = False


class Wait:
    """Awaiting it returns once a descriptor is ready, a flag is set or the deadline has passed."""

    __slots__ = ("deadline", "events", "flags", "task")
    task: Task

    def __init__(
        self,
        *flags: Flag,
        read: Sequence[int] = (),
        write: Sequence[int] = (),
        hangup: Sequence[int] = (),
        deadline: float | None = None,
    ) -> None:
        self.flags = flags
        self.deadline = deadline
        self.events = dict.fromkeys(hangup, select.POLLHUP)
        for fd in read:
            self.events[fd] = select.POLLIN
        for fd in write:
            self.events[fd] = self.events.get(fd, 0) | select.POLLOUT

    def __await__(self) -> Generator[Wait, None, None]:
        for flag in self.flags:
            if flag.is_set:
                return
        yield self

    def park(self, task: Task) -> None:
        self.task = task
        for flag in self.flags:
            flag.waits.append(self)
        for fd, events in self.events.items():
            _watchers.setdefault(fd, {})[self] = events
            _update(fd)
        if self.deadline is not None:
            _timed[self] = self.deadline

    def wake(self) -> None:
        for flag in self.flags:
            flag.waits.remove(self)
        for fd in self.events:
            del _watchers[fd][self]
            _update(fd)
        _timed.pop(self, None)
        _runnable.append(self.task)


def _update(fd: int) -> None:
    wanted = 0
    for events in _watchers[fd].values():
        wanted |= events
    if wanted:
        _poller.register(fd, wanted)
    else:
        _poller.unregister(fd)
        del _watchers[fd]


def sleep(seconds: float = 0) -> Wait:
    """With no time, it only gives the others a turn."""
    return Wait(deadline=monotonic() + seconds)


def spawn(task: Task) -> None:
    _runnable.append(task)


def defer(task: Task) -> None:
    """Spawns it behind all that can run now, such as the sending of a reply."""
    _deferred.append(task)


def fault(error: Exception) -> Refusal:
    """Logs an unforeseen error, without its message, which could hold a secret."""
    trace = error.__traceback__
    places = []
    while trace:
        places.append(f"{trace.tb_frame.f_code.co_filename}:{trace.tb_lineno}")
        trace = trace.tb_next
    print(type(error).__name__, "at", *places, file=sys.stderr)
    cause = error.strerror if isinstance(error, OSError) else type(error).__name__
    return Refusal(500, "executor_fault", f"The sandbox's executor could not do that: {cause}.")


def run() -> None:
    """Runs the spawned tasks, for ever."""
    always = select.POLLHUP | select.POLLERR | select.POLLNVAL
    while True:
        while queue := _runnable or _deferred:
            _step(queue.pop(0))
        timeout = min(max(min(_timed.values()) - monotonic(), 0), 86400) * 1000 if _timed else None
        for fd, happened in _poller.poll(timeout):
            for wait, events in list(_watchers.get(fd, {}).items()):
                if happened & (events | always):
                    wait.wake()
        if _timed:
            now = monotonic()
            for wait in [wait for wait, deadline in _timed.items() if deadline <= now]:
                wait.wake()


def _step(task: Task) -> None:
    try:
        task.send(None).park(task)
    except StopIteration:
        pass
    except Exception as error:
        fault(error)
