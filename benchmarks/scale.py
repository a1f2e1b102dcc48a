"""The parts that measure this project against itself: many conversations, hooks, long logs, large inputs."""

import random
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from benchmarks import probes
from benchmarks.arena import Arena
from benchmarks.contestants.base import ECHO, ECHOED, FILE
from benchmarks.results import US
from tests.support.service import Service


def seconds(work: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def _echo(conversation: Any) -> None:
    if (observation := conversation.run(ECHO)).stdout.strip() != ECHOED or observation.reset:
        raise RuntimeError(f"wrong result: {observation}")


def live(arena: Arena) -> None:
    """500 live conversations: `echo`, idle cost, and a restart after SIGKILL."""
    count, add = arena.size(500, 10), arena.results.add
    arena.results.facts["live conversations"] = str(count)
    with (
        arena.new_server() as server,
        server.client() as client,
        arena.new_server() as other,
        other.client() as other_client,
        ThreadPoolExecutor(8) as threads,
    ):
        alone = other_client.create()
        _echo(first := client.create())
        memory = probes.resident(server.process.pid)
        crowd = [first, *threads.map(lambda _: client.create(), range(count - 1))]
        list(threads.map(_echo, crowd))
        add("live_memory", "server", (probes.resident(server.process.pid) - memory) / (count - 1))
        pids = [pid for one in crowd for pid in probes.family(probes.first_process(one.info.sandbox.id))]

        time.sleep(arena.size(12, 1))  # A sandbox that was used has its disk measured once more.
        groups, idle = {"sandboxes": pids, "server": [server.process.pid]}, arena.size(10, 2)
        before = {name: probes.cpu_seconds(*group) for name, group in groups.items()}
        time.sleep(idle)
        for name, group in groups.items():
            add("idle_cpu", name, (probes.cpu_seconds(*group) - before[name]) / idle)

        for turn in range(10):
            add("live_echo", "alone", *(seconds(_echo, alone) for _ in range(100)))
            add("live_echo", "one of many", *(seconds(_echo, first) for _ in range(100)))
            add("live_echo", "each in turn", *(seconds(_echo, one) for one in crowd[turn % 5 :: 5]))
        arena.results.save()

        server.kill()
        began = time.perf_counter()
        server.start()
        add("restart", "listening", time.perf_counter() - began)
        list(threads.map(_echo, crowd))
        add("restart", "all answered", time.perf_counter() - began)
        arena.results.save()


def hooks(arena: Arena) -> None:
    """`echo` in a profile with no hooks, beside a server that has no code for them on that path."""
    with ExitStack() as stack:
        conversations = {
            name: stack.enter_context(stack.enter_context(arena.new_server(module)).client()).create()
            for name, module in (("no hooks", "orchestrator"), ("no code for them", "benchmarks.hookless"))
        }
        for _ in range(arena.size(60, 4)):
            for name, conversation in conversations.items():
                arena.results.add("hooks", name, *(seconds(_echo, conversation) for _ in range(50)))


def _lengthen(server: Service, events: int) -> None:
    """Repeats the last action's rows in the stopped server's store: running that many would take too long."""
    with closing(sqlite3.connect(server.state_dir / "store.db")) as db, db:
        (last,) = db.execute("SELECT last_seq FROM conversations").fetchone()
        copies = "WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 2 FROM n WHERE i + :last < :events)"
        for insert in (
            """INSERT INTO events (conversation, seq, id, kind, source, cause, time, size, data)
            SELECT conversation, seq + i, lower(hex(randomblob(16))), kind, source, cause + i,
            time, size, data FROM n CROSS JOIN (SELECT * FROM events WHERE seq > :last - 2 LIMIT 2)""",
            """INSERT INTO actions (conversation, id, seq, digest, boot_id, observation)
            SELECT conversation, lower(hex(randomblob(10))), seq + i, digest, boot_id, observation + i
            FROM n CROSS JOIN (SELECT * FROM actions WHERE observation = :last LIMIT 1)""",
        ):
            db.execute("PRAGMA cache_size = -500000")
            db.execute(f"{copies} {insert}", {"last": last, "events": events})
        db.execute("UPDATE conversations SET last_seq = (SELECT max(seq) FROM events)")


def log(arena: Arena) -> None:
    """A log of a million events beside one of a thousand, each in a store of its own."""
    lengths = {"short": 1000, "long": arena.size(1_000_000, 20_000)}
    arena.results.facts["events in the long log"] = f"{lengths['long']:,}"
    with ExitStack() as stack:
        logs = {}
        for name, length in lengths.items():
            server = stack.enter_context(arena.new_server())
            conversation = stack.enter_context(server.client()).create()
            _echo(conversation)
            _echo(conversation)
            server.stop()
            _lengthen(server, length)
            server.start()
            _echo(conversation)
            logs[name] = conversation, stack.enter_context(server.http())
        for _ in range(10):
            for name, (conversation, http) in logs.items():
                page = partial(_first_page, http, conversation.id)
                arena.results.add("log_append", name, *(seconds(_echo, conversation) for _ in range(25)))
                arena.results.add("log_page", name, *(seconds(page) for _ in range(5)))
        if next(logs["long"][0].events(after=lengths["long"]), None) is None:
            raise RuntimeError("the long log is short")


def _first_page(http: Any, id: str) -> None:
    if http.get(f"/v1/conversations/{id}/events").content.count(b'{"seq":') != 1000:
        raise RuntimeError("the page is not full")


def large(arena: Arena) -> None:
    """A 1 MiB command, and a 1 GiB file up and down, with the peak memory of each process."""
    us, size = arena[US], arena.size(1024, 64)
    source, copy = arena.scratch / "source", arena.scratch / "copy"
    block = random.Random(0).randbytes(1 << 20)
    with source.open("wb") as file:
        for number in range(size):
            file.write(number.to_bytes(8) + block[8:])
    digest = probes.sha256(source)
    us("create")
    pids = {
        "client": us.process.pid,
        "server": arena.server.process.pid,
        "executor": probes.first_process(us("container")),
    }

    def measure(title: str, work: Callable[[], float]) -> None:
        before = {name: probes.resident(pid) for name, pid in pids.items()}
        for pid in pids.values():
            probes.reset_peak(pid)
        arena.results.add(f"large: {title}", "seconds", work())
        for name, pid in pids.items():
            arena.results.add(f"large: {title}", name, before[name], probes.peak(pid))

    def command() -> None:
        if us("output", f"text={'x' * (1 << 20)}; echo ${{#text}}; unset text").strip() != str(1 << 20):
            raise RuntimeError("the command was cut")

    measure(f"{size} MiB up", lambda: us("repeat", 1, "upload", str(source))[0])
    source.unlink()
    measure(f"{size} MiB down", lambda: us("repeat", 1, "download", str(copy))[0])
    measure("1 MiB command", partial(seconds, command))
    if {us("output", f"sha256sum {FILE}; rm {FILE}").split()[0], probes.sha256(copy)} != {digest}:
        raise RuntimeError("the hashes differ")
    copy.unlink()
    us("stop")
