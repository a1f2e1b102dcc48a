"""The service's core in this process, with a clock and an engine that move only when a test says so."""

import asyncio
import itertools
import selectors
from collections import Counter
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass, field, replace
from unittest import mock

from action_executor.protocol import REVISION, VERSION
from orchestrator import app
from orchestrator.backends.base import Inventory, NoAnswer, Observed
from orchestrator.config import Settings
from orchestrator.conversations import provisioning
from orchestrator.errors import EngineUnavailable, IdentityMismatch, SandboxFailed, StoreUnavailable
from orchestrator.executor_client.connection import Lost, NotSent
from orchestrator.executor_client.replies import Hello, Outcome, Usage
from orchestrator.models.conversations import Check
from orchestrator.store import database
from orchestrator.telemetry import Telemetry


class Loop(asyncio.SelectorEventLoop):
    """Time passes only in `run_for`, and takes none."""

    def __init__(self):
        self._now, self._until = 1e6, None
        selector = selectors.DefaultSelector()
        self._select, selector.select = selector.select, self._skip
        super().__init__(selector)

    def time(self):
        return self._now

    def _skip(self, timeout):
        if self._until is None:
            return self._select(timeout)
        if timeout is None or self._now + timeout > self._until:
            self.stop()
        else:
            self._now += timeout
        return []

    def run_for(self, seconds):
        """Returns when all tasks wait for something later."""
        self._until = self._now + seconds
        with mock.patch("time.time", self.time), mock.patch("time.monotonic", self.time):
            self.run_forever()
        self._now, self._until = self._until, None


@dataclass
class Call:
    name: str
    effect: Callable[[], object]
    reply: asyncio.Future

    def land(self):
        try:
            result = self.effect()
        except (EngineUnavailable, IdentityMismatch, SandboxFailed) as error:
            self.fail(error)
        else:
            if not self.reply.done():
                self.reply.set_result(result)

    def fail(self, error):
        if not self.reply.done():
            self.reply.set_exception(error)


@dataclass
class Boot:
    id: str
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    results: dict[str, asyncio.Future] = field(default_factory=dict)


class Engine:
    """A Backend. Unless it is `prompt`, each call waits in `calls` for the test to decide its fate."""

    name, has_host_image, urls = "docker", False, ()

    def __init__(self, stop_keeps_files):
        self.stop_keeps_files, self.prompt = stop_keeps_files, False
        self.calls, self.sandboxes, self.workspaces, self.boots = [], {}, {}, {}
        self.runs = Counter()
        self._numbers = itertools.count()

    async def _call(self, name, effect):
        call = Call(name, effect, asyncio.get_running_loop().create_future())
        call.land() if self.prompt else self.calls.append(call)
        return await call.reply

    def waiting(self):
        """A create goes on when its caller has gone. Other calls end with their caller."""
        self.calls = [call for call in self.calls if call.name == "create" or not call.reply.done()]
        return self.calls

    def decide(self, call, fate):
        if fate == "refused":
            call.fail(EngineUnavailable("refused"))
        elif fate != "answered":
            call.fail(NoAnswer("no answer"))
        if fate != "late":
            self.calls.remove(call)
        if fate in ("answered", "reply lost"):
            call.land()

    def end(self, id, *, remove):
        if boot := self.boots.pop(id, None):
            boot.ended.set()
        if remove:
            self.sandboxes.pop(id, None)
        elif boot:
            self.sandboxes[id] = replace(self.sandboxes[id], phase="exited", process=None)

    async def identity(self):
        return "simulated"

    async def find_image(self, image):
        return "sha256:0"

    async def create(self, spec):
        def create():
            if spec.new_workspace:
                self.workspaces[spec.workspace_id] = spec.workspace_name
            id = f"id{next(self._numbers)}"
            self.sandboxes[id] = Observed(id, spec.name, spec.workspace_id, "created")
            return self.sandboxes[id]

        return await self._call("create", create)

    async def start(self, spec, sandbox, progress):
        def start():
            if sandbox.id not in self.sandboxes:
                raise EngineUnavailable("it has just been removed")
            boot = self.boots.setdefault(sandbox.id, Boot(f"boot{next(self._numbers)}"))
            self.sandboxes[sandbox.id] = replace(sandbox, phase="running", process=boot.id)
            return self.sandboxes[sandbox.id]

        return await self._call("start", start)

    async def check(self, spec, sandbox):
        await self._call("check", lambda: None)

    async def observe(self, name):
        return await self._call(
            "observe", lambda: next((box for box in self.sandboxes.values() if box.name == name), None)
        )

    async def inventory(self):
        return await self._call(
            "inventory", lambda: Inventory(list(self.sandboxes.values()), dict(self.workspaces))
        )

    async def dial(self, spec, sandbox):
        return self.boots.get(sandbox.id)

    async def stop(self, sandbox):
        await self._call("stop", lambda: self.end(sandbox.id, remove=False))

    async def remove_sandbox(self, sandbox):
        await self._call("remove", lambda: self.end(sandbox.id, remove=True))
        return [Check(name=name, ok=True, detail="gone") for name in ("sandbox_absent", "processes_gone")]

    async def remove_workspace(self, workspace_id, name):
        await self._call("remove_workspace", lambda: self.workspaces.pop(workspace_id, None))

    async def close(self):
        pass


class _Executor:
    """Stands for the client and the executor both. An action runs until the test resolves its result."""

    def __init__(self, engine, dial, token, fence):
        self._engine, self._dial, self._closed, self.boot_id = engine, dial, asyncio.Event(), ""

    def close(self):
        self._closed.set()

    async def _boot(self):
        boot = await self._dial()
        if self._closed.is_set() or not boot or self.boot_id not in ("", boot.id):
            raise NotSent("nothing listens")
        return boot

    async def _unless_lost(self, boot, result):
        ends = [asyncio.create_task(event.wait()) for event in (boot.ended, self._closed)]
        try:
            await asyncio.wait([result, *ends], return_when=asyncio.FIRST_COMPLETED)
        finally:
            for end in ends:
                end.cancel()
        if not result.done():
            raise Lost("the connection ended")
        return result.result()

    async def activate(self, activation):
        self.boot_id = (await self._boot()).id
        return Hello(revision=REVISION, version=VERSION, boot_id=self.boot_id)

    async def act(self, run_id, request, on_output):
        boot = await self._boot()
        if run_id not in boot.results:
            boot.results[run_id] = asyncio.Future()
            self._engine.runs[request["action"]["id"]] += 1
        return Outcome({"status": await self._unless_lost(boot, boot.results[run_id])}, {})

    async def interrupt(self, run_id):
        if not (result := (await self._boot()).results.setdefault(run_id, asyncio.Future())).done():
            result.set_result("cancelled")

    async def usage(self):
        return Usage(disk_bytes=0, processes=0, volatile_files=False)

    async def tunnel(self, target):
        await self._unless_lost(await self._boot(), asyncio.Future())


class Simulation:
    def __init__(self, state_dir, stop_keeps_files):
        self.loop, self.engine, self._patches = Loop(), Engine(stop_keeps_files), ExitStack()
        self._settings = Settings(state_dir=state_dir, backend="docker", image="any", api_key="any")
        opened = mock.AsyncMock(return_value=(self.engine, "simulated"))
        self._patches.enter_context(mock.patch.object(app, "open_backend", opened))
        executor = lambda *arguments: _Executor(self.engine, *arguments)  # noqa: E731
        self._patches.enter_context(mock.patch.object(provisioning, "Executor", executor))
        self.start()

    def start(self):
        self.store = database.connect(None, self._settings.state_dir)
        assembly = app._assemble(
            self._settings, self.store, "http://127.0.0.1:1", Telemetry(), AsyncExitStack()
        )
        self.services = self.loop.run_until_complete(assembly)[0]
        self.loop.run_until_complete(self.services.context.lease.acquire())
        chores = self.services.registry.keep_adopting(), self.services.sweeper.keep_sweeping()
        self._chores = list(map(self.loop.create_task, chores))
        self.loop.run_for(0)

    def call(self, request):
        """For a request that does not wait for the engine."""
        task = self.loop.create_task(request)
        self.loop.run_for(0)
        return task.result()

    def crash(self):
        """What its tasks do as they unwind never reaches the store."""
        assert not any(chore.done() for chore in self._chores)
        self.store.write = mock.Mock(side_effect=StoreUnavailable("The process is dead."))
        while tasks := asyncio.all_tasks(self.loop):
            for task in tasks:
                task.cancel()
            self.loop.run_for(0)
        self.store.close()

    def close(self):
        with self._patches:
            self.crash()
            self.loop.close()
