"""Named terminals. Each action gives the latest output, from which the orchestrator draws the screen."""

from __future__ import annotations

import os
import re
from time import monotonic

from action_executor import named, terminals
from action_executor.protocol import MAX_REPLAY
from action_executor.wire import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from action_executor.jobs import Job
    from action_executor.kinds import Fields
    from action_executor.sandbox import Sandbox

_KEPT_BYTES = 2 << 20
# With no `until`, the screen is read once output has begun and then paused, or has gone on for a while.
_QUIET, _BUSY = 0.05, 1
_ESCAPE = re.compile(rb"\x1b\[[0-?]*[ -/]*[@-~]|\r")
_ARROWS = {"up": "A", "down": "B", "right": "C", "left": "D", "home": "H", "end": "F"}
_NUMBERED = {"insert": 2, "delete": 3, "pageup": 5, "pagedown": 6} | {
    f"f{number}": code for number, code in enumerate((15, 17, 18, 19, 20, 21, 23, 24), 5)
}
_KEYS = {
    "enter": "\r",
    "tab": "\t",
    "escape": "\x1b",
    "backspace": "\x7f",
    "space": " ",
    "shift-tab": "\x1b[Z",
    **{f"f{number}": f"\x1bO{letter}" for number, letter in enumerate("PQRS", 1)},
    **{name: f"\x1b[{code}~" for name, code in _NUMBERED.items()},
    **{f"ctrl-{letter}": chr(ord(letter) & 31) for letter in "abcdefghijklmnopqrstuvwxyz[\\]^_"},
}


def _key(name: str, application: bool) -> str:
    lowered = name.lower().replace("+", "-")
    if len(name) == 1:
        return name
    if lowered.startswith("alt-"):
        return "\x1b" + _key(name[4:], application)
    if lowered in _ARROWS:
        return ("\x1bO" if application else "\x1b[") + _ARROWS[lowered]
    if lowered not in _KEYS:
        message = (
            f"{name} is no key. Use one character, or such as Enter, Tab, Escape, Up, F5, Ctrl-C, Alt-b."
        )
        raise Refusal(400, "bad_key", message)
    return _KEYS[lowered]


async def open_new(job: Job, sandbox: Sandbox) -> Fields:
    action = job.action
    await named.claim(action["name"])
    size = action.get("rows", 24), action.get("columns", 80)
    action["env"] = {"TERM": "xterm"} | action.get("env", {})
    program, master = await terminals.open_terminal(sandbox, job.request, size)
    process = named.Process(action["name"], program, os.dup(master), master, _KEPT_BYTES)
    process.size = size
    return await _look(job, process, patience=2)


async def send(job: Job, sandbox: Sandbox) -> Fields:
    process = named.find(job, terminal=True)
    process.outlet.collect()
    journal, keys = process.journal, job.action.get("keys", [])
    shown = journal.read(0, journal.end) if keys else b""
    # A program may ask for other codes from the arrow keys.
    application = shown.rfind(b"\x1b[?1h") > shown.rfind(b"\x1b[?1l")
    typed = job.action.get("text", "").replace("\r\n", "\r").replace("\n", "\r")
    typed += "".join(_key(name, application) for name in keys)
    process.typed_at = journal.end
    await process.send(job, typed.encode())
    return await _look(job, process, patience=0.5)


async def read(job: Job, sandbox: Sandbox) -> Fields:
    return await _look(job, named.find(job, terminal=True), patience=0)


async def resize(job: Job, sandbox: Sandbox) -> Fields:
    process = named.find(job, terminal=True)
    assert process.input is not None
    process.outlet.collect()
    process.size, process.typed_at = (job.action["rows"], job.action["columns"]), process.journal.end
    terminals.resize(process.input, *process.size)
    return await _look(job, process, patience=_QUIET)


async def _settle(job: Job, process: named.Process, patience: float) -> None:
    if process.journal.end == process.typed_at:
        await process.wait_for_output(job, monotonic() + patience)
    seen, latest = process.typed_at, monotonic() + _BUSY
    while seen < process.journal.end and monotonic() < latest and not job.must_stop():
        seen = process.journal.end
        await process.wait_for_output(job, monotonic() + _QUIET)


async def _look(job: Job, process: named.Process, patience: float) -> Fields:
    outcome: Fields = {}
    if "until" in job.action:
        outcome = await process.await_text(job, process.typed_at, lambda data: _ESCAPE.sub(b"", data))
    elif patience:
        await _settle(job, process, patience)
    process.outlet.collect()
    journal, margin = process.journal, job.request["margin"]
    start = max(journal.end - MAX_REPLAY, journal.first_shown(margin))
    job.attach("terminal", journal.read(start, journal.end))
    job.attach("before", journal.read(start - margin, start))
    assert process.size
    view = {
        "rows": process.size[0],
        "columns": process.size[1],
        "scrollback": job.action.get("scrollback", 0),
    }
    return {"process": process.describe(), "view": view, "growing": process.running} | outcome
