"""Background processes and terminals, which actions know by name."""

from __future__ import annotations

import os

from action_executor import loop
from action_executor.jobs import Stopped
from action_executor.journal import Journal
from action_executor.launching import Outlet, feed
from action_executor.loop import Flag, Wait
from action_executor.wire import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from action_executor.jobs import Job
    from action_executor.launching import Program

MAX_PROCESSES = 64
_SCAN = 1 << 20
# A flood is searched this often, since a terminal delivers it a few lines at a time.
_FLOOD_BYTES, _FLOOD_SECONDS = 64 << 10, 0.005

everyone: dict[str, Process] = {}


class Process:
    def __init__(self, name: str, program: Program, input: int, output: int, capacity: int) -> None:
        """It takes over both descriptors."""
        self.name, self.program = name, program
        self.input: int | None = input
        self.journal = Journal(capacity)
        self.news = Flag()
        # For a terminal: its rows and columns, and where the output since the last keys begins.
        self.size: tuple[int, int] | None = None
        self.typed_at = 0
        self.outlet = Outlet(output, self._take)
        loop.spawn(self.outlet.pump())
        everyone[name] = self

    def _take(self, data: bytes) -> None:
        self.journal.add(data)
        self.news.set()

    @property
    def running(self) -> bool:
        return not self.program.exited.is_set

    def describe(self) -> dict[str, object]:
        child = self.program.child
        return {
            "name": self.name,
            "pid": child.pid,
            "terminal": self.size is not None,
            "running": self.running,
            "exit_code": None if self.running else child.exit_code,
        }

    async def send(self, job: Job, data: bytes) -> None:
        closed = Refusal(409, "input_closed", f"{self.name} has ended, or its input is closed.")
        if self.input is None or not self.running:
            raise closed
        try:
            left = await feed(self.input, data, job.interrupted, self.program.exited, deadline=job.deadline)
        except OSError:
            raise closed from None
        if left:
            raise Stopped if self.running else closed

    def close_input(self) -> None:
        if self.input is not None:
            os.close(self.input)
            self.input = None

    async def wait_for_output(self, job: Job, deadline: float) -> None:
        self.news.clear()
        await Wait(self.news, self.program.exited, job.interrupted, deadline=min(deadline, job.deadline))

    async def await_text(
        self, job: Job, start: int, clean: Callable[[bytes], bytes] = bytes
    ) -> dict[str, object]:
        """Waits for the action's `until` from that offset on. Gives fields only if it does not come."""
        wanted, seen = job.action["until"].encode(), start
        overlap = 32 * len(wanted) + 256  # With room for escape sequences between its characters.
        while True:
            if not self.running:
                self.outlet.collect()
            while seen < self.journal.end and not job.must_stop():
                first = max(seen - overlap, start, self.journal.start)
                seen = min(first + _SCAN, self.journal.end)
                if wanted in clean(self.journal.read(first, seen)):
                    return {}
                await loop.sleep()
            if job.must_stop():
                return {"status": job.why_stopped()}
            if self.running:
                await self.wait_for_output(job, job.deadline)
                if seen - start > _FLOOD_BYTES:
                    await loop.sleep(_FLOOD_SECONDS)
            else:
                self.outlet.collect()
                if seen >= self.journal.end:
                    message = f"{self.name} ended without printing that text."
                    return {"status": "error", "error": {"code": "process_ended", "message": message}}

    async def remove(self) -> None:
        await self.program.kill()
        self.outlet.close()
        self.close_input()
        self.journal.close()
        del everyone[self.name]


def find(job: Job, terminal: bool | None = None) -> Process:
    name = job.action["name"]
    if not (process := everyone.get(name)):
        message = f"There is no process {name}. `process_list` shows those that there are."
        raise Refusal(404, "process_not_found", message)
    if terminal not in (None, process.size is not None):
        what = (
            "no terminal. Use the process_ actions" if terminal else "a terminal. Use the terminal_ actions"
        )
        raise Refusal(400, "wrong_kind", f"{name} is {what}.")
    return process


async def claim(name: str) -> None:
    """Frees the name, if its process has ended."""
    if earlier := everyone.get(name):
        if earlier.running:
            raise Refusal(409, "process_exists", f"{name} is running. Stop it, or choose another name.")
        await earlier.remove()
    if len(everyone) >= MAX_PROCESSES:
        message = (
            f"There are {MAX_PROCESSES} named processes, running or not. Remove one with `process_stop`."
        )
        raise Refusal(429, "too_many_processes", message)
