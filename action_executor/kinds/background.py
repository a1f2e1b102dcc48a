"""Named background processes. Their stdout and stderr share one log."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
from time import monotonic

from action_executor import launching, named
from action_executor.loop import Wait
from action_executor.protocol import MAX_FILE_TEXT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from action_executor.jobs import Job
    from action_executor.kinds import Fields
    from action_executor.sandbox import Sandbox

LOG_BYTES = 128 << 20
STOP_SECONDS = 5


async def start(job: Job, sandbox: Sandbox) -> Fields:
    await named.claim(job.action["name"])
    (stdin, input), (output, stdout) = launching.pipe(1), launching.pipe(0)
    try:
        program = await launching.launch(sandbox, job.request, job.action["command"], [stdin, stdout, stdout])
    except BaseException:
        os.close(input)
        os.close(output)
        raise
    finally:
        os.close(stdin)
        os.close(stdout)
    process = named.Process(job.action["name"], program, input, output, LOG_BYTES)
    return await logs(job, sandbox) if "until" in job.action else {"process": process.describe()}


async def logs(job: Job, sandbox: Sandbox) -> Fields:
    process = named.find(job, terminal=False)
    offset = job.action.get("offset")
    if offset is not None and offset < 0:
        offset = max(process.journal.end + offset, 0)
    outcome = await process.await_text(job, offset or 0) if "until" in job.action else {}
    return _excerpt(job, process, offset) | outcome


def _excerpt(job: Job, process: named.Process, offset: int | None) -> Fields:
    """From the offset on, or with none the log's end."""
    process.outlet.collect()
    journal, margin = process.journal, job.request["margin"]
    size = min(max(job.action["max_output"], 4), MAX_FILE_TEXT)
    wanted = max(journal.end - size, 0) if offset is None else min(offset, journal.end)
    start = journal.character_start(max(wanted, journal.first_shown(margin)))
    end = journal.end if offset is None else min(start + size, journal.end)
    growing = not process.outlet.ended.is_set
    more = end < journal.end
    if growing or more:
        end = max(journal.character_start(end), start)
    job.attach("content", journal.read(start, end))
    job.attach("before", journal.read(start - margin, start))
    job.attach("after", journal.read(end, end + margin))
    return {
        "process": process.describe(),
        "offset": end,
        "skipped": max(start - (offset or 0), 0),
        "truncated": more,
        "growing": growing,
    }


async def give_input(job: Job, sandbox: Sandbox) -> Fields:
    process = named.find(job, terminal=False)
    await process.send(job, job.action["text"].encode())
    if job.action.get("close"):
        process.close_input()
    return {"process": process.describe()}


async def send_signal(job: Job, sandbox: Sandbox) -> Fields:
    process = named.find(job)
    if process.running:
        process.program.signal(getattr(_signal, "SIG" + job.action["signal"]))
    return {"process": process.describe()}


async def wait(job: Job, sandbox: Sandbox) -> Fields:
    process = named.find(job)
    await Wait(process.program.exited, job.interrupted, deadline=job.deadline)
    if process.running:
        return {"process": process.describe(), "status": job.why_stopped()}
    return {"process": process.describe(), "exit_code": process.program.child.exit_code}


async def stop(job: Job, sandbox: Sandbox) -> Fields:
    process = named.find(job)
    if process.running:
        process.program.signal(_signal.SIGHUP if process.size else _signal.SIGTERM)
        process.program.signal(_signal.SIGCONT)
        deadline = min(job.deadline, monotonic() + STOP_SECONDS)
        await Wait(process.program.exited, job.interrupted, deadline=deadline)
    await process.remove()
    return {"process": process.describe(), "exit_code": process.program.child.exit_code}


async def list_all(job: Job, sandbox: Sandbox) -> Fields:
    return {"processes": [process.describe() for process in named.everyone.values()]}
