"""What a contestant must do, and how each piece of work is timed and checked: the same way for all.

Each contestant is a process of its own, in its own environment, so this uses the standard library only.
It takes one JSON line `[method of Trials, arguments...]` at a time, and answers with one.
"""

import asyncio
import json
import os
import sys
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import Any, Protocol

ECHO, ECHOED = "echo hi", "hi"
TEXT = "0123456789abcde\n" * 256
SEQ, SEQ_BYTES = "seq 1 1000000", 6_888_896
FILE = "/workspace/file"


class Sandbox(Protocol):
    """One sandbox, driven through its product's public client. Work that it does not offer is left out."""

    container: str

    async def start(self) -> None: ...
    async def stop(self) -> None: ...
    async def run(self, command: str) -> str:
        """By the fastest way that it has."""

    async def run_in_shell(self, command: str) -> str: ...
    async def write(self, path: str, text: str) -> None: ...
    async def read(self, path: str) -> str: ...
    async def upload(self, source: str, path: str) -> None: ...
    async def download(self, path: str, dest: str) -> None: ...
    async def tidy(self) -> None:
        """Drops what would slow its later calls. Not timed."""


async def _seconds(work: Awaitable[Any], check: Callable[[Any], bool] = lambda _: True) -> float:
    began = perf_counter()
    result = await work
    took = perf_counter() - began
    if not check(result):
        raise RuntimeError(f"wrong result: {result!r:.200}")
    return took


def _echoed(output: str) -> bool:
    return output.strip() == ECHOED


class Trials:
    def __init__(self, make: Callable[..., Sandbox], answers: bool) -> None:
        self._make, self._answers = make, answers
        self._live: list[Sandbox] = []

    async def create(self, *options: Any) -> float:
        """Up to its first result."""
        began = perf_counter()
        self._live.append(sandbox := self._make(*options))
        await sandbox.start()
        if self._answers:
            await _seconds(sandbox.run(ECHO), _echoed)
        return perf_counter() - began

    async def create_at_once(self, count: int) -> dict[str, Any]:
        """On a thread each, since some clients block while they wait."""
        began = perf_counter()
        with ThreadPoolExecutor(count) as threads:
            creates = [threads.submit(asyncio.run, self.create()) for _ in range(count)]
        errors = [repr(create.exception()) for create in creates if create.exception()]
        return {"seconds": perf_counter() - began, "errors": errors}

    async def stop(self) -> float:
        return await _seconds(self._live.pop().stop())

    async def stop_all(self) -> None:
        with ThreadPoolExecutor(8) as threads:
            while self._live:
                threads.submit(asyncio.run, self._live.pop().stop())

    async def container(self) -> str:
        return self._live[-1].container

    async def repeat(self, times: int, work: str, *arguments: str) -> list[float]:
        return [await getattr(self, work)(self._live[-1], *arguments) for _ in range(times)]

    async def echo(self, sandbox: Sandbox) -> float:
        return await _seconds(sandbox.run(ECHO), _echoed)

    async def shell_echo(self, sandbox: Sandbox) -> float:
        return await _seconds(sandbox.run_in_shell(ECHO), _echoed)

    async def small_file(self, sandbox: Sandbox) -> float:
        text = os.urandom(8).hex() + TEXT[16:]
        return await _seconds(sandbox.write(FILE, text)) + await _seconds(sandbox.read(FILE), text.__eq__)

    async def seq(self, sandbox: Sandbox) -> float:
        return await _seconds(sandbox.run(SEQ), lambda output: len(output) == SEQ_BYTES)

    async def upload(self, sandbox: Sandbox, source: str) -> float:
        await sandbox.run(f"rm -f {FILE}")
        return await _seconds(sandbox.upload(source, FILE))

    async def download(self, sandbox: Sandbox, dest: str) -> float:
        return await _seconds(sandbox.download(FILE, dest))

    async def tidy(self) -> None:
        await self._live[-1].tidy()

    async def output(self, command: str) -> str:
        return await self._live[-1].run(command)


def serve(make: Callable[..., Sandbox], answers: bool = True) -> None:
    """`answers` is false for a sandbox that has nothing in it to give a first result."""
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Clients print.
    trials = Trials(make, answers)
    with asyncio.Runner() as runner:
        try:
            print("null", file=replies, flush=True)
            for line in sys.stdin:
                name, *arguments = json.loads(line)
                print(json.dumps(runner.run(getattr(trials, name)(*arguments))), file=replies, flush=True)
        finally:
            runner.run(trials.stop_all())
