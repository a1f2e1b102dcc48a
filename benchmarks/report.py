"""The results as Markdown tables, with each ratio beside its target."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from benchmarks.results import ENGINE, OPEN_HANDS, PEERS, SWE_REX, US, Results

CONTESTANTS = (US, ENGINE, SWE_REX, OPEN_HANDS)
FRONT_ENDS = ("Client", "AsyncClient", "HTTP", "CLI")
COSTS = ("time", "client", "server", "executor", "shell", "whole machine")


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.5 else f"{value:#.2g}".rstrip(".")


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 2 else f"{_figure(seconds * 1000)} ms"


def size(count: float) -> str:
    return f"{_figure(count / 2**20)} MiB"


class Row(NamedTuple):
    key: str
    title: str
    unit: Callable[[float], str] = duration


ROWS = (
    Row("cold", "cold create to first result"),
    Row("warm", "warm create to first result"),
    Row("shell_echo", "`echo`, stateful shell"),
    Row("echo", "`echo`, fastest call"),
    Row("small_file", "write and read 4 KiB"),
    Row("upload", "100 MiB up"),
    Row("download", "100 MiB down"),
    Row("seq", "`seq 1 1000000`"),
    Row("stop", "cancel or stop"),
    Row("memory", "idle memory a sandbox", size),
    Row("burst", "many created at once"),
)
TITLES = {row.key: row.title for row in ROWS} | {
    "live_echo": "`echo` with many live",
    "hooks": "`echo` with no hooks",
    "log_append": "append to the long log (an `echo`)",
    "log_page": "first page of the long log",
}


class Target(NamedTuple):
    """Our median is at most `share` of the best median among `others`, in the row `against` if named."""

    row: str
    others: tuple[str, ...]
    share: float
    against: str = ""
    column: str = US


TARGETS = (
    Target("cold", (ENGINE,), 1.5),
    Target("cold", PEERS, 1 / 3),
    Target("warm", (ENGINE,), 0.1),
    Target("shell_echo", PEERS, 1, against="echo"),
    Target("shell_echo", PEERS, 0.5, against="echo"),
    *(Target(row, PEERS, 0.5) for row in ("small_file", "upload", "download", "seq", "stop", "memory")),
    Target("burst", PEERS, 1 / 3),
    Target("live_echo", ("alone",), 1.5, column="one of many"),
    Target("live_echo", ("alone",), 1.5, column="each in turn"),
    # "The same", give or take the noise between two processes.
    Target("hooks", ("no code for them",), 1.1, column="no hooks"),
    Target("log_append", ("short",), 1.1, column="long"),
    Target("log_page", ("short",), 1.1, column="long"),
)


def _table(head: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    head, lines = list(head), [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([f"| {' | '.join(head)} |", "|---" * len(head) + "|", *lines]) if lines else ""


def _cell(results: Results, row: str, column: str, unit: Callable[[float], str] = duration) -> str:
    if (middle := results.median(row, column)) is None:
        return ""
    if len(results.samples(row, column)) == 1:
        return unit(middle)
    return f"{unit(middle)} ({unit(results.p99(row, column))})"


def _verdicts(results: Results) -> Iterator[list[str]]:
    for target in TARGETS:
        ours, row = results.median(target.row, target.column), target.against or target.row
        theirs = [(found, name) for name in target.others if (found := results.median(row, name))]
        if ours and theirs:
            best, name = min(theirs)
            failed = target.row == "burst" and results.median("burst_failures", US)
            yield [
                TITLES[target.row] + (f", {target.column}" if target.row == "live_echo" else ""),
                f"{name}, stateless" if target.against else name,
                f"{ours / best:.2f}",
                f"{target.share:.2f}",
                "met" if ours / best <= target.share and not failed else "**missed**",
            ]


def _scale(results: Results) -> Iterator[list[str]]:
    rows = (
        Row("cold_floor", "create and start with `NetworkDisabled`"),
        Row("sync", "4 KiB written and synced, on the store's disk"),
        Row("burst_failures", "failures among those created at once", "{:.0f}".format),
        *(Row(key, TITLES[key]) for key in ("live_echo", "hooks", "log_append", "log_page")),
        Row("idle_cpu", "CPU while many are idle, share of a core", "{:.3%}".format),
        Row("live_memory", "memory for each live conversation", size),
        Row("restart", "restart with many live"),
    )
    for key, title, unit in rows:
        if columns := results.rows.get(key):
            yield [title, "; ".join(f"{column}: {_cell(results, key, column, unit)}" for column in columns)]


def _named(results: Results, group: str) -> list[tuple[str, str]]:
    return [(key, key.removeprefix(f"{group}: ")) for key in results.rows if key.startswith(f"{group}: ")]


def render(results: Results) -> str:
    processes = ("client", "server", "executor")
    tables = (
        _table(("fact", "value"), results.facts.items()),
        _table(
            ("median (p99)", *CONTESTANTS),
            (
                [title, *(_cell(results, key, name, unit) for name in CONTESTANTS)]
                for key, title, unit in ROWS
                if key in results.rows
            ),
        ),
        _table(("work", "against", "ours ÷ theirs", "at most", "target"), _verdicts(results)),
        _table(("other figures", "median (p99)"), _scale(results)),
        _table(
            ("mean time, and CPU time of", *COSTS),
            (
                [title, *(_cell(results, key, name) for name in COSTS)]
                for key, title in _named(results, "cost")
            ),
        ),
        _table(
            ("memory before → peak", "time", *processes),
            (
                [title, _cell(results, key, "seconds")]
                + [" → ".join(map(size, results.samples(key, name))) for name in processes]
                for key, title in _named(results, "large")
            ),
        ),
        _table(
            ("median", *FRONT_ENDS),
            (
                [title, *(duration(m) if (m := results.median(key, name)) else "" for name in FRONT_ENDS)]
                for key, title in _named(results, "feature")
            ),
        ),
    )
    return "\n\n".join(filter(None, tables))
