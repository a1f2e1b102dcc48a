"""Replaces the one occurrence of a text in a file. It works on bytes, so all the others stay as they are."""

from __future__ import annotations

from action_executor import files
from action_executor.protocol import MAX_FILE_TEXT
from action_executor.wire import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from action_executor.jobs import Job
    from action_executor.sandbox import Sandbox


async def perform(job: Job, sandbox: Sandbox) -> dict[str, object]:
    path = sandbox.resolve(job.action["path"])
    with files.Source(path) as source:
        data = source.read(0, MAX_FILE_TEXT + 1)
    if len(data) > MAX_FILE_TEXT:
        message = f"{path} has more than {MAX_FILE_TEXT >> 20} MiB. Change it with a command, such as sed."
        raise Refusal(413, "too_large", message)
    edited = edit(data, job.action["old"].encode(), job.action["new"].encode(), path)
    await files.replace(path, edited, sandbox.file_size_limit)
    return {}


def edit(data: bytes, old: bytes, new: bytes, path: str) -> bytes:
    """A line end in `old` or `new` may be written as LF where the file has CRLF."""
    only_crlf = 0 < data.count(b"\r\n") == data.count(b"\n")
    if only_crlf or (old not in data and _crlf(old) in data):
        old, new = _crlf(old), _crlf(new)
    start = data.find(old)
    if start < 0:
        message = f"`old` has 0 matches in {path}. Read the file, and copy the text with its exact spacing."
        raise Refusal(400, "no_match", message)
    if (second := data.find(old, start + 1)) >= 0:
        # count() leaves out matches that overlap, which are just as ambiguous.
        matches = max(data.count(old), 2)
        lines = [data.count(b"\n", 0, offset) + 1 for offset in (start, second)]
        raise Refusal(
            400,
            "many_matches",
            f"`old` has {matches} matches in {path}, the first two on lines {lines[0]} and {lines[1]}. "
            "Add some of the text around it, so that it matches once.",
        )
    return data[:start] + new + data[start + len(old) :]


def _crlf(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
