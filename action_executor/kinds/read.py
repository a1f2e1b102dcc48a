"""Reads a file, or a range of its lines."""

from __future__ import annotations

import os

from action_executor import files
from action_executor.protocol import MAX_FILE_TEXT
from action_executor.wire import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from action_executor.jobs import Job
    from action_executor.sandbox import Sandbox

_BLOCK = 256 << 10


async def perform(job: Job, sandbox: Sandbox) -> dict[str, object]:
    path = sandbox.resolve(job.action["path"])
    first, last = job.action.get("start_line"), job.action.get("end_line")
    if first and last and last < first:
        raise Refusal(400, "bad_range", f"end_line ({last}) is before start_line ({first}).")
    with files.Source(path) as source:
        start = await _skip_lines(job, source.fd, 0, (first or 1) - 1)
        size = MAX_FILE_TEXT + 1
        if last:
            size = await _skip_lines(job, source.fd, start, last - (first or 1) + 1, size) - start
        content = source.read(start, size)
        if len(content) > MAX_FILE_TEXT:
            raise Refusal(
                413,
                "too_large",
                f"That is more than {MAX_FILE_TEXT >> 20} MiB of {path}. "
                "Read a smaller range with start_line and end_line, or download the file.",
            )
        job.attach("content", content)
        if first or last:
            margin = job.request["margin"]
            job.attach("before", source.read(max(start - margin, 0), min(margin, start)))
            job.attach("after", source.read(start + len(content), margin))
    return {"first_line": first or 1} if job.action.get("numbered") else {}


async def _skip_lines(job: Job, fd: int, start: int, lines: int, enough: int = 1 << 63) -> int:
    """The offset that many lines after `start`, or the file's end. It gives up after `enough` bytes."""
    offset = start
    while lines and offset - start < enough and (block := os.pread(fd, _BLOCK, offset)):
        if (found := block.count(b"\n")) >= lines:
            return offset + len(block) - len(block.split(b"\n", lines)[-1])
        lines -= found
        offset += len(block)
        await job.checkpoint()
    return min(offset, start + enough)
