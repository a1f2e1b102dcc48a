"""The parts in which the contestants take turns, so that a slow spell of the machine falls on all."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks import probes
from benchmarks.arena import Arena, Contestant
from benchmarks.contestants.base import FILE
from benchmarks.costs import profiled
from benchmarks.results import ENGINE, OPEN_HANDS, PEERS, SWE_REX, US

# For what a contestant goes on doing after it has answered, which would fall on the next.
_SETTLE = 0.15


def lifecycle(arena: Arena) -> None:
    """Cold create, idle memory and stop."""
    contestants = arena.entered(US, ENGINE, *PEERS)
    for name, contestant in contestants.items():
        if name != OPEN_HANDS:  # An unmeasured turn fills the caches. Its own would take too long.
            contestant("create")
            contestant("stop")
    for turn in range(arena.size(20, 3)):
        for name, contestant in contestants.items():
            if name != OPEN_HANDS or turn % 7 == 0:
                time.sleep(_SETTLE)
                arena.results.add("cold", name, contestant("create"))
                time.sleep(_SETTLE)
                arena.results.add("memory", name, probes.container_memory(contestant("container")))
                arena.results.add("stop", name, contestant("stop"))
            if name == ENGINE:
                time.sleep(_SETTLE)
                arena.results.add("cold_floor", name, contestant("create", True))
                contestant("stop")


def warm(arena: Arena) -> None:
    """Create from a warm pool, which has time to refill between claims."""
    with arena.server.client() as client:
        client.profiles.put("warm", secrets=["TOKEN"], warm=2)
        time.sleep(2)
        for _ in range(arena.size(20, 4)):
            arena.results.add("warm", US, arena[US]("create", "warm"))
            arena[US]("stop")
            time.sleep(0.6)
            for name, engine in arena.entered(ENGINE).items():
                arena.results.add("warm", name, engine("create"))
                engine("stop")
                time.sleep(_SETTLE)
        client.profiles.delete("warm")


@contextmanager
def _one_each(arena: Arena) -> Iterator[dict[str, Contestant]]:
    contestants = arena.entered(US, ENGINE, *PEERS)
    for contestant in contestants.values():
        contestant("create")
    yield contestants
    for contestant in contestants.values():
        contestant("stop")


def calls(arena: Arena) -> None:
    """`echo`, small files, long output, and 100 MiB each way."""
    turns = {
        "echo": {US: 100, ENGINE: 2, SWE_REX: 100, OPEN_HANDS: 10},
        "shell_echo": {US: 100, SWE_REX: 2},
        "small_file": {US: 50, SWE_REX: 50, OPEN_HANDS: 25},
        "seq": {US: 1, SWE_REX: 1, OPEN_HANDS: 1},
    }
    with _one_each(arena) as contestants:
        for work, times in turns.items():
            for turn in range(1 + arena.size(10, 3)):
                for name in (name for name in times if name in contestants):
                    samples = contestants[name]("repeat", times[name], work)
                    if turn:
                        arena.results.add(work, name, *samples)
                    if name == OPEN_HANDS:
                        contestants[name]("tidy")
        _transfers(arena, {name: one for name, one in contestants.items() if name != ENGINE})


def _transfers(arena: Arena, contestants: dict[str, Contestant]) -> None:
    source, copy = arena.hundred_mib, arena.scratch / "copy"
    digest = probes.sha256(source)
    for _ in range(arena.size(5, 1)):
        for name, contestant in contestants.items():
            arena.results.add("upload", name, *contestant("repeat", 1, "upload", str(source)))
            arena.results.add("download", name, *contestant("repeat", 1, "download", str(copy)))
            if probes.sha256(copy) != digest:
                raise RuntimeError(f"{name} changed the file")
            copy.unlink()
            contestant("output", f"rm {FILE}")


def burst(arena: Arena) -> None:
    """Many at once. OpenHands is left out: that many would need 30 GiB, and it is the slower peer."""
    count = arena.size(100, 6)
    arena.results.facts["created at once"] = str(count)
    for name, contestant in arena.entered(US, ENGINE, SWE_REX).items():
        with profiled(arena, f"{count} at once, {name}", 1, ours=name == US):
            outcome = contestant("create_at_once", count)
        arena.results.add("burst", name, outcome["seconds"])
        arena.results.add("burst_failures", name, len(outcome["errors"]))
        for error in set(outcome["errors"]):
            print(f"{name}: {error}")
        contestant("stop_all")
        time.sleep(1)
