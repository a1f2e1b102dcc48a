"""Each action beyond `run`, on a small and a large input, beside the usual command for the same job.

python -m benchmarks.actions [PART...]    (from the repository's root; needs Docker)

The image is SANDBOX_TEST_IMAGE, and for the browser SANDBOX_TEST_BROWSER_IMAGE. Times are medians in
milliseconds, as the SDK's caller sees them. The profile has a secret, so all is masked.
"""

import asyncio
import itertools
import sys
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

from orchestrator import ConversationHandle, Observation
from orchestrator.client.channels import open_channel, receive
from tests.support.browser import BROWSER_IMAGE
from tests.support.images import IMAGE
from tests.support.observations import ok
from tests.support.projects import fetch
from tests.support.service import Service

TREE = """
import os, sys
for number in range(int(sys.argv[2])):
    os.makedirs(folder := f"{sys.argv[1]}/d{number // 100}", exist_ok=True)
    with open(f"{folder}/f{number}.py", "w") as file:
        file.write(f"value_{number} = {number}\\n" * 10)
"""
LOG = (
    "yes 'a line of an ordinary log, with nothing special in it at all, ok' | head -c {}; echo; echo the end"
)
AUTHOR = "-c user.name=Benchmark -c user.email=benchmark@example.com"
MIB = 1 << 20
PIPE = "|", r"\|"


def timed(work: Callable[[], object], seconds: float = 2) -> float:
    """At least three runs, as the first may find the caches cold. With no time, one."""
    times: list[float] = []
    while len(times) < (3 if seconds else 1) or (sum(times) < seconds and len(times) < 30):
        began = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - began)
        if isinstance(result, Observation):
            ok(result)
    return 1000 * median(times)


def row(
    box: ConversationHandle, name: str, work: Callable[[], object], command: str = "", once: bool = False
) -> None:
    ours = timed(work, 0 if once else 2)
    theirs = (
        f"{timed(lambda: box.run(command), 0 if once else 2):.1f} | `{command.replace(*PIPE)}`"
        if command
        else " | "
    )
    print(f"| {name} | {ours:.1f} | {theirs} |", flush=True)


def trees(box: ConversationHandle, _: Service) -> None:
    for count in (100, 100_000):
        tree(box, count)


def tree(box: ConversationHandle, count: int) -> None:
    size = f"{count:,} files"
    ok(box.run(f"python3 - t {count}", stdin=TREE))
    row(box, f"list, {size}", lambda: box.list("t", depth=2, limit=100_000), "find t -ls")
    row(box, f"glob, {size}", lambda: box.glob("**/f7.py", "t"), "find t -name f7.py")
    row(box, f"search, {size}", lambda: box.search(r"value_77\b", "t"), r"grep -rn 'value_77\b' t")
    saved: list[Any] = []
    row(box, f"snapshot, {size}", lambda: saved.append(box.snapshot()), "tar -czf /tmp/t.tgz t", once=True)
    row(box, f"fork, {size}", lambda: saved.append(box.fork()), "cp -a t copy", once=True)
    saved.pop().delete()
    row(box, f"move, {size}", lambda: box.move("copy", "moved"), once=True)
    ok(box.run(f"(cd t; git init -q; git add -A; git {AUTHOR} -c gc.auto=0 commit -qm all)"))
    ok(box.run("echo >>t/d0/f7.py; echo >t/new; git -C t status"))
    row(box, f"git_changes, {size}", lambda: box.git_changes("t"), "git -C t status -s")
    row(box, f"git_diff, {size}", lambda: box.git_diff("t"), "git -C t status -s; git -C t diff")
    ok(box.run("rm -rf t/.git"))
    row(box, f"remove, {size}", lambda: box.remove("moved", recursive=True), "rm -r t", once=True)


def logs(box: ConversationHandle, service: Service) -> None:
    ok(box.process_start("web", "python3 -um http.server -b 127.0.0.1 8000", until="Serving"))
    for label, size in (("1 KiB", 1024), ("100 MiB", 100 * MIB)):
        log(box, service, label, size)
    ok(box.run("rm log"))


def log(box: ConversationHandle, service: Service, label: str, size: int) -> None:
    make, preview = LOG.format(size), box.preview(8000).url
    ok(box.run(f"({make}) >log"))
    row(box, f"stat, {label}", lambda: box.stat("log"), "stat log")
    row(box, f"search, {label}", lambda: box.search("the e.d", "log"), "grep -n 'the e.d' log")
    last = size // 65
    row(
        box,
        f"numbered last lines, {label}",
        lambda: box.view("log", last, last + 9),
        f"sed -n '{last},+9p' log",
    )

    def process() -> None:
        ok(box.process_start("p", "cat log"))
        ok(box.process_wait("p"))

    def page() -> None:
        offset = 0
        while (piece := ok(box.process_logs("p", offset, max_output=8 * MIB))).truncated:
            offset = piece.offset or 0

    row(box, f"process that prints {label}", process, "cat log | cat >/tmp/copy")
    row(box, f"last 4 KiB of its log, {label}", lambda: box.process_logs("p", -4096), "tail -c 4096 log")
    row(box, f"all of its log, {label}", page)
    names = (f"t{size}-{number}" for number in itertools.count())
    row(
        box,
        f"terminal that prints {label}",
        lambda: box.terminal_open(next(names), "cat log", until="the end"),
        "script -qec 'cat log' /dev/null >/dev/null",
        once=True,
    )
    row(box, f"its screen, {label}", lambda: box.terminal_read(f"t{size}-0"))
    row(box, f"python that prints {label}", lambda: box.python("print(open('log').read())"), "cat log")
    row(
        box,
        f"preview, {label}",
        lambda: fetch(service, preview, "log").raise_for_status(),
        "curl -so /dev/null 127.0.0.1:8000/log",
    )


def edits(box: ConversationHandle, _: Service) -> None:
    for label, size in (("1 KiB", 1024), ("15 MiB", 15 * MIB)):
        ok(box.run(f"({LOG.format(size)}) >text"))
        row(
            box,
            f"replace_all, {label}",
            lambda: box.replace_all("text", "line", "line"),
            "sed -i s/line/line/g text",
        )
        row(box, f"insert and undo, {label}", lambda: ok(box.insert("text", 5, "x")) and box.undo("text"))


def interactive(box: ConversationHandle, _: Service) -> None:
    row(box, "python, first", lambda: box.python("1", restart=True), "python3 -c 1", once=True)
    row(box, "python", lambda: box.python("1 + 1"))
    ok(box.terminal_open("repl", "python3 -q", until=">>>"))
    row(box, "terminal_send to a REPL", lambda: box.terminal_send("repl", "6 * 7\n", until=">>>"))

    async def keystrokes() -> float:
        times, shown = [], b""
        async with await open_channel(box, "/shell") as channel:
            while b"/workspace" not in shown:
                shown += await receive(channel)  # type: ignore[operator]
            for _ in range(60):
                began = time.perf_counter()
                await channel.send(b"#")
                await receive(channel)
                times.append(time.perf_counter() - began)
        return 1000 * median(times)

    print(f"| shell, a key's echo | {asyncio.run(keystrokes()):.1f} | | |")


def browser(box: ConversationHandle, _: Service) -> None:
    row(box, "browser, first", lambda: box.browser("goto", url="about:blank"), once=True)
    for count in (10, 10_000):
        box.write("/tmp/page.html", "<input><button>Go</button>" + "<p><a href=#>A link</a></p>" * count)
        steps: list[tuple[Any, Any]] = [
            ("goto", {"url": "file:///tmp/page.html"}),
            ("click", {"selector": "button"}),
            ("type", {"selector": "input", "text": "text"}),
            ("scroll", {"down": 1}),
            *((do, {}) for do in ("text", "tree", "screenshot")),
        ]
        for do, fields in steps:
            row(box, f"browser {do}, {count:,} links", partial(box.browser, do, **fields))


PARTS = {
    part.__name__: part for part in (interactive, edits, logs, trees, *([browser] if BROWSER_IMAGE else []))
}


def main() -> None:
    if unknown := set(sys.argv[1:]) - PARTS.keys():
        sys.exit(f"No part {', '.join(unknown)}. There are: {', '.join(PARTS)}.")
    with Service() as service, service.client() as client:
        client.secrets.put("TOKEN", "a-value-for-the-benchmark")
        client.profiles.put("benchmark", secrets=["TOKEN"])
        print("| action | ms | ms of the command | command |\n|---|--:|--:|---|")
        for name in sys.argv[1:] or PARTS:
            image = BROWSER_IMAGE if name == "browser" else IMAGE
            with client.conversation(profile="benchmark", image=image, delete=True) as box:
                PARTS[name](box, service)
        service.log_file.unlink()  # Or closing prints it.


if __name__ == "__main__":
    main()
