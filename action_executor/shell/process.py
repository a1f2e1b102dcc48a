"""One bash process that runs the driver."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import resource
from time import monotonic

from action_executor.loop import Wait
from action_executor.processes import Brood, Child
from action_executor.shell import driver
from action_executor.system import Suppress, memory_file

# How long a shell gets for a script that runs no command.
PATIENCE = 20
MAX_REPORT = 64 << 20
_GRACE = 1.5
_ALL_SIGNALS = _signal.valid_signals() - {_signal.SIGKILL, _signal.SIGSTOP}


class Shell:
    def __init__(self, program: list[str], environment: dict[str, str]) -> None:
        """Raises OSError if it cannot be started."""
        # Kind -> payload, since the last script was sent.
        self.said: dict[bytes, bytes] = {}
        self._unparsed = bytearray()
        woken, self._wake = os.pipe()
        self._reports, reporting = os.pipe()
        self._script = memory_file()
        self._open = [self._wake, self._reports, self._script]
        # What to wait on for news.
        self.news = [self._reports]
        # By way of 0 to 2, which none of ours can be.
        moves: list[tuple[int | str, ...]] = [
            *((os.POSIX_SPAWN_DUP2, fd, low) for low, fd in enumerate((woken, reporting, self._script))),
            *((os.POSIX_SPAWN_DUP2, low % 3, driver.INHERITED + low) for low in range(4)),
            *((os.POSIX_SPAWN_OPEN, low, "/dev/null", os.O_RDWR, 0) for low in range(3)),
        ]
        try:
            pid = os.posix_spawn(
                program[0],
                [*program, "-c", 'eval "$__sb_program"', "bash"],
                environment | {"__sb_program": driver.PROGRAM},
                file_actions=moves,
                setpgroup=0,
                setsigmask=(),
                setsigdef=_ALL_SIGNALS,
            )
        except OSError:
            self._close()
            raise
        finally:
            os.close(woken)
            os.close(reporting)
        os.set_blocking(self._reports, False)
        self.child = Child(pid)
        self.exited = self.child.exited

    def confine(self, file_size_limit: int) -> None:
        with Suppress(OSError, ValueError):  # It has died, or has a lower limit already.
            resource.prlimit(self.child.pid, resource.RLIMIT_FSIZE, (file_size_limit, file_size_limit))

    def offer_to_oom_killer(self) -> None:
        """It must have answered once: until its exec is complete, its /proc entries are hidden like ours."""
        with Suppress(OSError), open(f"/proc/{self.child.pid}/oom_score_adj", "wb", buffering=0) as score:
            score.write(b"1000")

    def send(self, script: bytes) -> None:
        self.said = {}
        os.pwrite(self._script, script, 0)
        os.ftruncate(self._script, len(script))
        os.lseek(self._script, 0, os.SEEK_SET)
        with Suppress(BrokenPipeError):
            os.write(self._wake, b"\n")

    def has_begun(self) -> bool:
        """Whether it has opened the streams of the command that was sent last, and gone on to run it."""
        return os.lseek(self._script, 0, os.SEEK_CUR) > 0

    def listen(self) -> None:
        """Adds to `said` what has been reported meanwhile."""
        while self.news:
            try:
                data = os.read(self._reports, 64 << 10)
            except BlockingIOError:
                return
            if not data:
                self.news = []
            self._unparsed += data
            if b"\0" in data:
                *reports, self._unparsed = self._unparsed.split(b"\0")
                for report in reports:
                    if report.startswith(driver.MARK):
                        kind, _, payload = bytes(report[len(driver.MARK) :]).partition(b" ")
                        self.said[kind] = payload
            elif len(self._unparsed) > MAX_REPORT:
                self._unparsed.clear()
            if not self.exited.is_set:
                return

    async def hear(self, kind: bytes, patience: float = PATIENCE) -> bool:
        """False if the shell exited or took too long."""
        deadline = monotonic() + patience
        while kind not in self.said and monotonic() < deadline:
            await Wait(self.exited, read=self.news, deadline=deadline)
            self.listen()
            if self.exited.is_set:
                break
        return kind in self.said

    async def call(self, script: bytes) -> bool:
        """Has it source a script that runs no command."""
        self.send(script + driver.DONE)
        return await self.hear(b"done")

    async def stop(self, brood: Brood) -> None:
        """Kills it with all of `brood`. It first saves its state, as it does on any fatal signal."""
        self.child.signal(_signal.SIGVTALRM)
        await brood.kill(lambda: self.hear(b"saved", _GRACE))
        self.listen()

    def descriptors(self) -> set[int]:
        with Suppress(OSError):
            return set(map(int, os.listdir(f"/proc/{self.child.pid}/fd")))
        return set()

    def discard(self) -> None:
        """Its background jobs live on."""
        self.child.signal(_signal.SIGKILL)
        self._close()

    def _close(self) -> None:
        self.news = []
        while self._open:
            os.close(self._open.pop())
