"""Clients that use a service at any URL through the SDK, and hand the checker all that they are told."""

import asyncio
import itertools
import math
import random
import traceback
from contextlib import suppress

from orchestrator import AsyncClient
from orchestrator.errors import (
    ConversationEnded,
    ConversationNotFound,
    EngineUnavailable,
    IdentityMismatch,
    SandboxFailed,
)
from tests.faults.checker import TRACE, Checker, Story

# A conversation that has not ended this long after the faults have is stuck.
PATIENCE = 120
_WARM_PROFILE = "faults-warm"
_MOST_KEPT = 10
# Whether a conversation had reason to end is for the checker to say.
_ENDED = (ConversationEnded, SandboxFailed, IdentityMismatch)
_SHELL = 'kill -0 "$job" 2>/dev/null || {{ shell={id}; sleep 9999 >/dev/null 2>&1 & job=$!; }}'


async def drive(url, api_key, checker: Checker, *, seed, stop, clients=6, warm=1, linger=60):
    """Works until the event `stop` is set, deletes all that it made, and has the checker look for leaks."""
    async with AsyncClient(url, api_key=api_key, patience=math.inf) as client:
        stories, kept = [], []

        async def work(number):
            for count in itertools.count():
                if count and stop.is_set():
                    return
                name = f"s{seed}-{number}-{count}"
                user = _User(client, checker, Story(name), random.Random(name))
                await _guarded(checker, name, user.live(kept), stop)
                stories.append(Story(name, user.story.workspace_id, receipt_at=user.story.receipt_at))

        await client.profiles.put(_WARM_PROFILE, warm=warm)
        await asyncio.gather(*map(work, range(clients)))
        await client.profiles.put(_WARM_PROFILE, warm=0)
        await asyncio.gather(*(_guarded(checker, user.story.id, user.delete_kept(), stop) for user in kept))
    await asyncio.to_thread(checker.nothing_left, linger)
    for story in stories:
        checker.late_arrivals(story)


async def _guarded(checker, name, work, stop):
    task = asyncio.create_task(work)
    while not (task.done() or stop.is_set()):
        await asyncio.wait([task], timeout=0.5)
    try:
        await asyncio.wait_for(task, PATIENCE)
    except Exception:
        checker.report("error", name, traceback.format_exc(limit=-4))


class _User:
    """One conversation, from its create to its audit."""

    def __init__(self, client, checker, story, rng):
        self._client, self._checker, self.story, self._rng = client, checker, story, rng
        self._ids = (f"a{number}" for number in itertools.count())
        self._handle = self._files = None

    async def live(self, kept):
        rng, story = self._rng, self.story
        async with asyncio.TaskGroup() as group:
            creating = group.create_task(self._create(rng.choice([None, None, _WARM_PROFILE])))
            if rng.random() < 0.2:
                await self._find(creating)
                group.create_task(self._subscribe())
                await asyncio.sleep(rng.uniform(0, 0.3))
                await self._end(rng.choice([self._handle.cancel, self._handle.delete]))
            else:
                await creating
                await self._find(creating)
                group.create_task(self._subscribe())
                await self._work()
                await self._finish()
        if self._files is not None and len(kept) < _MOST_KEPT and not self._handle.info.workspace.deleted:
            kept.append(self)
        else:
            await self._end(self._handle.delete)
        await asyncio.to_thread(self._checker.audit, story, self._files)

    async def delete_kept(self):
        await asyncio.to_thread(self._checker.still_kept, self.story, self._files)
        await self._end(self._handle.delete)

    async def _create(self, profile):
        with suppress(*_ENDED):
            while True:
                with suppress(EngineUnavailable):
                    return await self._client.create(id=self.story.id, profile=profile)
                await asyncio.sleep(0.2)

    async def _find(self, creating):
        while not self._handle:
            created = creating.done()
            try:
                self._handle = await self._client.attach(self.story.id)
            except ConversationNotFound:
                if created:
                    raise
                await asyncio.sleep(0.02)
        workspace = self._handle.info.workspace
        self.story.workspace_id, self.story.workspace_name = workspace.id, workspace.name

    async def _work(self):
        steps = {
            self._run: 6,
            self._run_several: 2,
            self._queue: 2,
            self._upload: 2,
            self._write: 1,
            self._time_out: 0.5,
            self._interrupt: 0.5,
            self._pause: 0.7,
        }
        for step in self._rng.choices(list(steps), list(steps.values()), k=self._rng.randint(2, 12)):
            await _unless_ended(step())

    async def _finish(self):
        if self._rng.random() < 0.25:
            await self._read_files()
            await self._end(self._handle.delete)
            return
        under_way = [self._run_several, self._queue, self._upload][: self._rng.randint(0, 3)]
        cancel = _after(self._rng.uniform(0, 0.5), self._end(self._handle.cancel))
        await asyncio.gather(cancel, *(_unless_ended(step()) for step in under_way))
        await self._read_files()

    async def _read_files(self):
        self._files = await asyncio.to_thread(self._checker.engine.files, self.story.workspace_name)

    async def _end(self, how):
        await self._told(await how())

    async def _told(self, info):
        self.story.last_seq = max(self.story.last_seq, info.last_seq)
        verified = bool(info.teardown and info.teardown.verified)
        await asyncio.to_thread(self._checker.told, self.story, info.state, verified, info.workspace.deleted)

    async def _subscribe(self):
        async for event in self._handle.events(follow=True):
            self.story.events.append(event.model_dump(include={"seq", "id", "kind", "data"}))
            if event.kind == "state" and (receipt := event.data.get("teardown")):
                told = event.data["state"], receipt["verified"], event.data["workspace_deleted"]
                await asyncio.to_thread(self._checker.told, self.story, *told)

    def _command(self, endless=None):
        id, code = next(self._ids), self._rng.choice([0, 0, 0, 3])
        seconds = 9999 if endless else self._rng.choice([0, 0, 0.05, 0.3, 1])
        self.story.exit_codes[id] = code
        if endless:
            self.story.endless[id] = endless
        lines = [
            f"echo begin {id} >>{TRACE}",
            ":" if endless else _SHELL.format(id=id),
            f"printf '{id} '",
            f"sleep {seconds}",
            f"echo end {id} >>{TRACE}",
            f"echo $shell; (exit {code})",
        ]
        return {"kind": "run", "id": id, "command": "; ".join(lines)}

    def _observed(self, observation):
        self.story.accepted.add(observation.action_id)
        self.story.observations.append(observation.model_dump(exclude_unset=True))
        return observation

    async def _submit(self, action):
        self.story.accepted.add(await self._handle.submit(action))
        return action["id"]

    async def _run(self, action=None):
        on_output = self._rng.choice([None, None, lambda output: None])
        self._observed(await self._handle.act(action or self._command(), on_output=on_output))

    async def _run_several(self):
        """At once, and one of them from two callers."""
        actions = [self._command() for _ in range(self._rng.randint(2, 3))]
        await asyncio.gather(*(_unless_ended(self._run(action)) for action in [*actions, actions[0]]))

    async def _queue(self):
        for id in [await self._submit(self._command()) for _ in range(self._rng.randint(2, 4))]:
            self._observed(await self._handle.observe(id))

    async def _time_out(self):
        await self._run(self._command(endless="timeout") | {"timeout": 0.5})

    async def _interrupt(self):
        id = await self._submit(self._command(endless="cancelled"))
        await asyncio.sleep(self._rng.uniform(0, 0.3))
        self._observed(await self._handle.interrupt(id))

    async def _upload(self):
        path = f"uploads/{next(self._ids)}"
        content = self.story.sent_files[path] = self._rng.randbytes(self._rng.choice([1, 5000, 400_000]))
        with suppress(EngineUnavailable):
            await self._handle.upload(content, path)
            self.story.stored_files.add(path)

    async def _write(self):
        id, content = next(self._ids), self._rng.randbytes(100).hex()
        self.story.sent_files[id] = content.encode()
        if self._observed(await self._handle.write(id, content, id=id)).status == "ok":
            self.story.stored_files.add(id)

    async def _pause(self):
        """Without a resume, the next step wakes it."""
        self.story.pauses += 1
        await self._told(await self._handle.pause())
        if self._rng.random() < 0.5:
            await self._told(await self._handle.resume())


async def _unless_ended(step):
    with suppress(*_ENDED):
        await step


async def _after(seconds, work):
    await asyncio.sleep(seconds)
    await work
