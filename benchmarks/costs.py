"""Where our time goes: the CPU time of each process, beside the time that a piece of work takes."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks import probes
from benchmarks.arena import Arena
from benchmarks.report import TITLES
from benchmarks.results import US


@contextmanager
def profiled(arena: Arena, title: str, times: int, ours: bool = True, container: str = "") -> Iterator[None]:
    """Records the block's costs, divided by `times`."""
    groups = {"client": [arena[US].process.pid], "server": [arena.server.process.pid]} if ours else {}
    if container:
        executor, *shell = probes.family(probes.first_process(container))
        groups |= {"executor": [executor], "shell": shell}

    def clocks() -> dict[str, float]:
        processes = {name: probes.cpu_seconds(*pids) for name, pids in groups.items()}
        return {"time": time.perf_counter(), "whole machine": probes.machine_cpu_seconds(), **processes}

    before = clocks()
    yield
    for name, now in clocks().items():
        arena.results.add(f"cost: {title}", name, (now - before[name]) / times)


def costs(arena: Arena) -> None:
    """The CPU time of each of our processes for each kind of work, and the cost of a sync."""
    us, creates = arena[US], arena.size(10, 2)
    with profiled(arena, TITLES["cold"], creates):
        for _ in range(creates):
            us("create")
    for work, times, *arguments in (
        ("shell_echo", arena.size(1000, 200)),
        ("small_file", arena.size(500, 100)),
        ("seq", arena.size(10, 2)),
        ("upload", 3, str(arena.hundred_mib)),
        ("download", 3, str(arena.scratch / "copy")),
    ):
        with profiled(arena, TITLES[work], times, container=us("container")):
            us("repeat", times, work, *arguments)
    with profiled(arena, TITLES["stop"], creates):
        for _ in range(creates):
            us("stop")

    with (arena.scratch / "synced").open("wb", buffering=0) as file:
        for _ in range(200):
            began = time.perf_counter()
            os.pwrite(file.fileno(), os.urandom(4096), 0)
            os.fdatasync(file.fileno())
            arena.results.add("sync", "alone", time.perf_counter() - began)
