"""Edits, inserts and undoes. It works on bytes, so all the others stay as they are."""

from __future__ import annotations

import os

from action_executor import files
from action_executor.protocol import MAX_FILE_TEXT
from action_executor.wire import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from action_executor.jobs import Job
    from action_executor.kinds import Fields
    from action_executor.sandbox import Sandbox


# What `undo` can take back, oldest first. The newest edit is always kept.
_MAX_UNDOS, _UNDO_BYTES = 256, 8 << 20
_BLOCK = 1024


class _Undo:
    """The blocks of a file that an edit changed."""

    def __init__(self, path: str, before: bytes, after: bytes) -> None:
        start, kept, room = 0, 0, min(len(before), len(after)) - _BLOCK
        while start <= room and after.startswith(before[start : start + _BLOCK], start):
            start += _BLOCK
        while start + kept <= room and after.endswith(
            before[-kept - _BLOCK : -kept or None], 0, len(after) - kept
        ):
            kept += _BLOCK
        self.path, self.start, self.kept = os.path.realpath(path), start, kept
        self.removed, self.fingerprint = before[start : len(before) - kept], hash(after)


_undos: list[_Undo] = []


def _load(path: str) -> bytes:
    with files.Source(path) as source:
        data = source.read(0, MAX_FILE_TEXT + 1)
    if len(data) > MAX_FILE_TEXT:
        message = f"{path} has more than {MAX_FILE_TEXT >> 20} MiB. Change it with a command, such as sed."
        raise Refusal(413, "too_large", message)
    return data


async def _store(sandbox: Sandbox, path: str, data: bytes, edited: bytes) -> None:
    await files.replace(path, edited, sandbox.file_size_limit)
    _undos.append(_Undo(path, data, edited))
    while len(_undos) > _MAX_UNDOS or (_undos[1:] and sum(len(u.removed) for u in _undos) > _UNDO_BYTES):
        del _undos[0]


async def perform(job: Job, sandbox: Sandbox) -> Fields:
    path = sandbox.resolve(job.action["path"])
    data = _load(path)
    old, new, everywhere = (
        job.action["old"].encode(),
        job.action["new"].encode(),
        job.action.get("replace_all"),
    )
    await _store(sandbox, path, data, edit(data, old, new, path, bool(everywhere)))
    return {"replacements": data.count(_as_in(data, old, new)[0])} if everywhere else {}


async def insert(job: Job, sandbox: Sandbox) -> Fields:
    path, after = sandbox.resolve(job.action["path"]), job.action["after_line"]
    data, new = _load(path), job.action["content"].encode()
    unended = not data.endswith(b"\n") and bool(data)
    if after > (lines := data.count(b"\n") + unended):
        raise Refusal(400, "bad_range", f"after_line is {after}, and {path} has {lines} lines.")
    at = len(data) if after == lines else len(data) - len(data.split(b"\n", after)[-1])
    if not after and data.startswith(b"\xef\xbb\xbf"):
        at = 3
    new = b"\n" * (after == lines and unended) + new + b"\n" * (not new.endswith(b"\n"))
    await _store(sandbox, path, data, data[:at] + (_crlf(new) if _only_crlf(data) else new) + data[at:])
    return {}


async def undo(job: Job, sandbox: Sandbox) -> Fields:
    path = sandbox.resolve(job.action["path"])
    real = os.path.realpath(path)
    if not (last := next((entry for entry in reversed(_undos) if entry.path == real), None)):
        raise Refusal(400, "nothing_to_undo", f"No `edit` or `insert` of {path} is left to undo.")
    with files.Source(path) as source:
        data = source.read(0, 4 * MAX_FILE_TEXT)
    if hash(data) != last.fingerprint:
        message = f"{path} has changed since its last edit, and undoing would lose that. Use `edit`."
        raise Refusal(409, "file_changed", message)
    restored = data[: last.start] + last.removed + data[len(data) - last.kept :]
    await files.replace(path, restored, sandbox.file_size_limit)
    _undos.remove(last)
    return {}


def _only_crlf(data: bytes) -> bool:
    return b"\r" in data and 0 < data.count(b"\r\n") == data.count(b"\n")


def _as_in(data: bytes, old: bytes, new: bytes) -> tuple[bytes, bytes]:
    """A line end in `old` or `new` may be written as LF where the file has CRLF."""
    if _only_crlf(data) or (old not in data and _crlf(old) in data):
        return _crlf(old), _crlf(new)
    return old, new


def edit(data: bytes, old: bytes, new: bytes, path: str, everywhere: bool = False) -> bytes:
    old, new = _as_in(data, old, new)
    start = data.find(old)
    if start < 0:
        message = f"`old` has 0 matches in {path}. Read the file, and copy the text with its exact spacing."
        raise Refusal(400, "no_match", message)
    if everywhere:
        if len(data) + data.count(old) * (len(new) - len(old)) > MAX_FILE_TEXT:
            raise Refusal(413, "too_large", f"{path} would be over {MAX_FILE_TEXT >> 20} MiB. Use a command.")
        return data.replace(old, new)
    if (second := data.find(old, start + 1)) >= 0:
        # count() leaves out matches that overlap, which are just as ambiguous.
        matches = max(data.count(old), 2)
        lines = [data.count(b"\n", 0, offset) + 1 for offset in (start, second)]
        raise Refusal(
            400,
            "many_matches",
            f"`old` has {matches} matches in {path}, the first two on lines {lines[0]} and {lines[1]}. "
            "Add some of the text around it, so that it matches once, or set `replace_all`.",
        )
    return data[:start] + new + data[start + len(old) :]


def _crlf(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
