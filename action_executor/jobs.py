"""Runs actions one at a time and at most once, and keeps each result until it is acknowledged."""

from __future__ import annotations

from time import monotonic

from action_executor import kinds, loop
from action_executor.loop import Flag, Wait
from action_executor.output import Text
from action_executor.protocol import (
    FRAME,
    LIVE_FRAME_BYTES,
    MAX_FILE_TEXT,
    OFFSET,
    RESULT,
    STDERR,
    STDOUT,
    TEXT,
)
from action_executor.wire import Refusal, dumps, well_formed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from action_executor.http import Connection
    from action_executor.protocol import Request
    from action_executor.sandbox import Sandbox

_STREAMS = {"stdout": STDOUT, "stderr": STDERR}


class Stopped(Exception):
    """The action was interrupted, or ran out of time."""


class _Follower:
    """A live reader, with the frames that it has yet to get."""

    def __init__(self) -> None:
        self.frames: list[bytes] = []
        self.news = Flag()
        self.caught_up = Flag(True)

    def add(self, name: str, offset: int, data: bytes | bytearray) -> None:
        step = LIVE_FRAME_BYTES - OFFSET.size
        for start in range(0, len(data), step):
            piece = data[start : start + step]
            header = FRAME.pack(_STREAMS[name], OFFSET.size + len(piece))
            self.frames.append(header + OFFSET.pack(offset + start) + piece)
            self.caught_up.clear()
            self.news.set()


def _encode(result: dict[str, Any], texts: dict[str, list[int]]) -> bytes:
    try:
        data = dumps(result | {"texts": texts})
        data = dumps(well_formed(result) | {"texts": texts}) if b"\\ud" in data else data
        if len(data) <= MAX_FILE_TEXT:
            return data
        error = {
            "code": "too_large",
            "message": f"The result is over {MAX_FILE_TEXT >> 20} MiB. Ask for less.",
        }
    except (ValueError, RecursionError):
        error = {"code": "bad_reply", "message": "The result is not valid JSON."}
    return dumps({"status": "error", "error": error, "texts": texts})


class Job:
    """One action, as its kind sees it."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.action = request["action"]
        self.interrupted = Flag()
        self.deadline = 0.0
        self.done = Flag()
        self._texts: dict[str, Text] = {}
        self._result = b""
        self._followers: list[_Follower] = []

    def start_clock(self) -> None:
        self.deadline = monotonic() + self.action["timeout"]

    def must_stop(self) -> bool:
        return self.interrupted.is_set or monotonic() >= self.deadline

    async def checkpoint(self) -> None:
        """For long work: lets other requests be served, and raises Stopped when it is time."""
        await loop.sleep()
        if self.must_stop():
            raise Stopped

    def why_stopped(self) -> str:
        return "cancelled" if self.interrupted.is_set else "timeout"

    def open_text(self, name: str) -> Text:
        """Adds a text that is cut at `max_output`."""
        size, margin = self.action["max_output"], self.request["margin"]
        text = self._texts[name] = Text(size + 2 * margin, size // 2 + margin)
        return text

    def open_stream(self, name: str) -> None:
        self.open_text(name)

    def attach_ends(self, name: str, data: bytes | bytearray) -> None:
        self.open_text(name).add(data)

    def emit(self, name: str, data: bytes) -> None:
        text = self._texts[name]
        for follower in self._followers:
            follower.add(name, text.produced, data)
        text.add(data)

    def lagging(self) -> Flag | None:
        """What to wait for before emitting more, if a live reader is behind."""
        for follower in self._followers:
            if not follower.caught_up.is_set:
                return follower.caught_up
        return None

    def attach(self, name: str, data: bytes | bytearray) -> None:
        """Adds a text that is never cut."""
        self._texts[name] = Text(len(data), 0)
        self._texts[name].add(data)

    async def perform(self, sandbox: Sandbox) -> None:
        result: dict[str, Any]
        try:
            if self.interrupted.is_set:
                raise Stopped
            self.start_clock()
            result = {"status": "ok"} | await kinds.load(self.action["kind"])(self, sandbox)
        except Stopped:
            result = {"status": self.why_stopped()}
        except Refusal as refusal:
            result = {"status": "error", "error": refusal.body}
        except Exception as error:
            result = {"status": "error", "error": loop.fault(error).body}
        self._result = _encode(result, {name: text.sizes() for name, text in self._texts.items()})
        del self.request, self.action
        self.done.set()

    async def reply(self, connection: Connection, live: bool) -> None:
        if live:
            await self._follow(connection)
        await Wait(self.done)
        parts: list[bytes | memoryview] = [FRAME.pack(RESULT, len(self._result)), self._result]
        for text in self._texts.values():
            size = len(text.head) + len(text.tail)
            parts += (FRAME.pack(TEXT, size), memoryview(text.head), memoryview(text.tail))
        if live:
            await connection.send_chunk(*parts, last=True)
        else:
            await connection.send(connection.head(200, sum(map(len, parts))), *parts)

    async def _follow(self, connection: Connection) -> None:
        follower = _Follower()
        for name in _STREAMS:
            if text := self._texts.get(name):
                follower.add(name, 0, text.head)
                follower.add(name, text.produced - len(text.tail), text.tail)
        self._followers.append(follower)
        try:
            await connection.send(connection.head(200, None))
            while follower.frames or not self.done.is_set:
                await Wait(follower.news, self.done)
                follower.news.clear()
                while frames := follower.frames:
                    follower.frames = []
                    await connection.send_chunk(*frames)
                follower.caught_up.set()
        finally:
            self._followers.remove(follower)
            follower.caught_up.set()


class _Ids:
    """A set that only grows, at 8 bytes an id."""

    def __init__(self) -> None:
        self._buckets: dict[int, bytearray] = {}

    def add(self, id: str) -> None:
        mark = hash(id).to_bytes(8, signed=True)
        self._buckets.setdefault(mark[-1], bytearray()).extend(mark)

    def __contains__(self, id: str) -> bool:
        mark = hash(id).to_bytes(8, signed=True)
        return mark in self._buckets.get(mark[-1], b"")


class Jobs:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._jobs: dict[str, Job] = {}
        self._acknowledged = _Ids()
        self._forestalled = _Ids()
        self._last_done = Flag(True)

    def submit(self, id: str, request: Request) -> Job:
        if job := self._jobs.get(id):
            return job
        if id in self._acknowledged:
            raise Refusal(410, "acknowledged", f"Action {id} has run, and its result was acknowledged.")
        for ended in [other for other, job in self._jobs.items() if job.done.is_set]:
            self.acknowledge(ended)
        job = self._jobs[id] = Job(request)
        if id in self._forestalled:
            job.interrupted.set()
        turn, self._last_done = self._last_done, Flag()
        loop.spawn(self._perform(job, turn, self._last_done))
        return job

    async def _perform(self, job: Job, turn: Flag, next_turn: Flag) -> None:
        await Wait(turn, job.interrupted)
        await job.perform(self._sandbox)
        await Wait(turn)
        next_turn.set()

    def acknowledge(self, id: str) -> None:
        """An action that has not ended has no result to free, and stays as it is."""
        if id in self._jobs and self._jobs[id].done.is_set:
            del self._jobs[id]
            self._acknowledged.add(id)

    async def interrupt(self, id: str) -> None:
        if job := self._jobs.get(id):
            job.interrupted.set()
            await Wait(job.done)
        else:
            self._forestalled.add(id)
