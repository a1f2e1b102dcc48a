"""The shell as actions see it: always there, with the state that the last action left."""

from __future__ import annotations

import errno
from time import monotonic

from action_executor import loop, processes
from action_executor.jobs import Stopped
from action_executor.loop import Flag, Wait
from action_executor.processes import Brood
from action_executor.shell import driver, startup
from action_executor.shell.process import Shell
from action_executor.shell.state import EVERYTHING, NOTHING, Loan, State, words_of
from action_executor.shell.streams import Streams
from action_executor.system import Suppress
from action_executor.wire import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from action_executor.jobs import Job

# After this long with no action, all of the state is saved.
_SETTLE = 0.1
_GLANCE = 0.001


class _Unusable(Exception):
    """The shell failed before the command began, so another may run it."""


class Session:
    def __init__(self, image: dict[str, str]) -> None:
        self._bash = startup.find_bash(image)
        self._environment = startup.command_environment(image, self._bash)
        try:
            self._startup = startup.Startup(self._bash, self._environment)
            self._spare: Shell | None = self._spawn()
        except OSError:  # The image's bash is not a program that runs here.
            self._bash = startup.BUNDLED_BASH
            self._startup = startup.Startup(self._bash, self._environment)
            self._spare = self._spawn()
        self._shell: Shell | None = None
        self._state = State()
        self._workdir = ""
        self._file_size_limit = 0
        # Whoever clears it has the shell to itself.
        self._free = Flag()
        self._running = False
        # When to save, if the shell may have state that `_state` lacks.
        self._save_at: float | None = None
        self._settling = False

    def activate(self, workdir: str, file_size_limit: int) -> None:
        if not self._workdir:
            loop.spawn(self._begin())
        self._workdir, self._file_size_limit = workdir, file_size_limit
        if self._shell:
            self._shell.confine(file_size_limit)

    def idle_pids(self) -> set[int]:
        shells = (self._spare, self._startup.shell, None if self._running else self._shell)
        return {shell.child.pid for shell in shells if shell}

    async def heritage(self) -> tuple[list[str], dict[str, str], State]:
        """For another bash: the program, its environment, and the state that the last action left."""
        while not (self._free.is_set or self._running):
            await Wait(self._free, deadline=monotonic() + 0.01)
        return self._bash, startup.inherited(self._environment), self._state

    async def run(self, job: Job, cwd: str | None) -> int:
        """The command's exit code. Raises Stopped, once all that it started is dead."""
        while not self._free.is_set:
            await Wait(self._free, job.interrupted)
            if job.interrupted.is_set:
                raise Stopped
        self._free.clear()
        job.start_clock()
        if self._startup.warning:
            job.emit("stderr", self._startup.warning)
            self._startup.warning = b""
        turn = _Turn(job, cwd)
        try:
            for attempt in range(4):
                try:
                    return await self._attempt(turn, attempt)
                except _Unusable:
                    self._drop_shell()
            raise Refusal(500, "shell_failed", "No shell would start: the sandbox may be out of memory.")
        finally:
            self._running = False
            loop.defer(self._tidy(turn))

    async def _attempt(self, turn: _Turn, attempt: int) -> int:
        job = turn.job
        if attempt == 2:  # Even a new shell failed, so the state is at fault, or else the image's bash.
            self._state = self._startup.plain_state()
            job.emit("stderr", b"sandbox: the shell's state could not be restored, and was reset.\n")
        if attempt == 3:
            self._bash = startup.BUNDLED_BASH
        shell = await self._live_shell()
        await self._export(shell, job, insist=attempt == 0)

        script = driver.export(job.request["secrets"]) + b"\n"
        env = job.action.get("env") or {}
        if env or turn.cwd:
            if self._save_at is not None:
                await self._call(shell, driver.save(everything=False))
            turn.loan = Loan(self._state, list(env), folder=bool(turn.cwd))
            script += driver.export(env) + driver.REFUSED
            script += driver.enter(turn.cwd) + driver.REFUSED if turn.cwd else b""
        if job.must_stop():
            raise Stopped
        streams = Streams(job, self._workdir)
        try:
            brood = Brood(shell.child)
            self._running = True
            stdin, stdout, stderr = streams.paths
            command = driver.in_subshell(turn.command) if job.action.get("subshell") else turn.command
            shell.send(script + driver.run(command, stdin, stdout, stderr, turn.watch))
            turn.at_risk = self._state.at_risk(turn.command, turn.words)
            return await self._attend(shell, job, streams, brood)
        finally:
            loop.defer(streams.close())
            if self._state.absorb(shell.said) and turn.loan:
                turn.loan.repay(self._state)

    async def _attend(self, shell: Shell, job: Job, streams: Streams, brood: Brood) -> int:
        said, begun = shell.said, False
        # A quick command is over by then, and has woken the executor only once.
        await shell.hear(b"ended", _GLANCE)
        while b"ended" not in said and b"done" not in said and not shell.exited.is_set:
            if job.must_stop():
                await shell.stop(brood)
                streams.collect()
                raise Stopped
            if begun := begun or shell.has_begun():
                streams.unlink()
                streams.feed()
                if not job.lagging() and streams.gather():
                    await shell.hear(b"ended", _GLANCE)
                    continue
                lagging = job.lagging()
                flags, read = ([lagging], shell.news) if lagging else ([], [*shell.news, *streams.outputs])
                await Wait(
                    job.interrupted,
                    shell.exited,
                    *flags,
                    read=read,
                    write=streams.inputs,
                    deadline=job.deadline,
                )
            else:
                await shell.hear(b"ended", _GLANCE)
            shell.listen()
        if shell.exited.is_set:
            shell.listen()
        if b"refused" in said:
            raise Refusal(400, "bad_environment", "`env` names a read-only variable, or `cwd` has just gone.")
        if not shell.has_begun():
            raise _Unusable
        streams.collect()
        return int(said[b"ended"]) if b"ended" in said else shell.child.exit_code

    async def _export(self, shell: Shell, job: Job, insist: bool) -> None:
        """Brings the shell's variables in line with the request, and the saved state with them."""
        state, environment, secrets = self._state, job.request["environment"], job.request["secrets"]
        if environment == state.environment and secrets == state.secrets:
            return
        given, before = environment | secrets, state.environment | state.secrets
        changed = {name: value for name, value in given.items() if before.get(name) != value}
        names = [*changed, *(before.keys() - given.keys())]
        # Unsetting first drops attributes, such as -i or -u, which would alter the value.
        script = driver.unset(names) + (driver.REFUSED if insist else b"\n") + driver.export(changed)
        await self._call(shell, script + driver.save(everything=False))
        if b"refused" in shell.said:  # One was made read-only, which only a new shell can undo.
            await self._call(shell, driver.save(everything=True))
            state.set_variables({name.encode(): b"" for name in names})
            state.environment = {name: v for name, v in state.environment.items() if name not in names}
            state.secrets = {name: v for name, v in state.secrets.items() if name not in names}
            raise _Unusable
        state.environment, state.secrets = environment, secrets

    async def _call(self, shell: Shell, script: bytes) -> None:
        if not await shell.call(script):
            raise _Unusable
        self._state.absorb(shell.said)

    def _spawn(self) -> Shell:
        return Shell([*self._bash, "--norc"], startup.inherited(self._environment))

    async def _live_shell(self, make_room: bool = True) -> Shell:
        if self._shell and not self._shell.exited.is_set:
            return self._shell
        self._drop_shell()
        try:
            shell, self._spare = self._spare or self._spawn(), None
        except OSError as error:
            if make_room and isinstance(error, BlockingIOError):
                await processes.kill_largest_brood()
                return await self._live_shell(make_room=False)
            if isinstance(error, BlockingIOError) or error.errno == errno.ENOMEM:
                raise Refusal(503, "shell_failed", f"No shell would start: {error.strerror}.") from None
            raise _Unusable from None
        self._shell = shell
        # The state from the image's ENV alone has no folder yet.
        learn = b"" if self._state.cwd() else driver.save(everything=False)
        await self._call(shell, self._state.script(self._workdir) + learn)
        shell.offer_to_oom_killer()
        shell.confine(self._file_size_limit)
        return shell

    def _drop_shell(self) -> None:
        if self._shell:
            self._shell.discard()
        self._shell = None

    async def _begin(self) -> None:
        try:
            self._state = await self._startup.run(self._workdir, self._file_size_limit)
            await self._maintain(b"")
        finally:
            self._free.set()

    async def _maintain(self, script: bytes) -> None:
        """Runs a script between actions, or else replaces a dead shell ahead of the next."""
        try:
            shell = self._shell
            if shell is await self._live_shell(make_room=False) and shell and script:
                await self._call(shell, script)
        except (_Unusable, Refusal):
            self._drop_shell()

    async def _tidy(self, turn: _Turn) -> None:
        """Follows each action, while its result is on its way."""
        try:
            script = turn.loan.script() if turn.loan else b""
            if self._shell and turn.at_risk == EVERYTHING:
                script += driver.reset(self._shell.descriptors() - driver.OWN_DESCRIPTORS)
            if turn.at_risk != NOTHING:
                script += driver.save(everything=turn.at_risk == EVERYTHING)
            await self._maintain(script)
        finally:
            self._free.set()
        self._save_at = None if turn.at_risk == EVERYTHING else monotonic() + _SETTLE
        if not self._settling:
            self._settling = True
            loop.spawn(self._settle())

    async def _settle(self) -> None:
        with Suppress(OSError):
            # An action that takes the shell meanwhile starts this again when it ends.
            while self._save_at is not None and self._free.is_set:
                if monotonic() < self._save_at:
                    await Wait(deadline=self._save_at)
                    continue
                self._save_at = None
                self._free.clear()
                try:
                    await self._maintain(driver.save(everything=True))
                finally:
                    self._free.set()
        self._settling = False


class _Turn:
    """One action's use of the shell."""

    def __init__(self, job: Job, cwd: str | None) -> None:
        self.job = job
        self.cwd = cwd
        self.command: bytes = job.action["command"].encode()
        self.words = words_of(self.command)
        self.watch = " ".join(word for word in ("trap", "builtin") if word.encode() in self.words)
        self.loan: Loan | None = None
        self.at_risk = NOTHING
