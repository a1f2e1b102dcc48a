"""Finds the lines that match a regular expression, in a file or a tree."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from action_executor import files, walking
from action_executor.aside import aside
from action_executor.wire import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from action_executor.jobs import Job
    from action_executor.kinds import Fields
    from action_executor.sandbox import Sandbox

LINE_LIMIT = 500
_BLOCK = 256 << 10
# A longer line is searched in pieces.
_LONGEST_LINE = 16 << 20
_RESULT_BYTES = 8 << 20
_OPEN = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


def _blocks(fd: int, size: int) -> Iterator[tuple[int, bytes]]:
    """Whole lines, with their offset. A binary file has none."""
    offset, wanted = 0, _BLOCK
    while offset < size and (block := os.pread(fd, min(wanted, size - offset), offset)):
        if not offset and b"\0" in block[:8192]:
            return
        if offset + len(block) < size:
            if end := block.rfind(b"\n") + 1:
                block = block[:end]
            elif wanted < _LONGEST_LINE:
                wanted *= 4
                continue
        yield offset, block
        offset, wanted = offset + len(block), _BLOCK


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


class _Finder:
    def __init__(self, job: Job) -> None:
        action, self._margin = job.action, job.request["margin"]
        pattern, ignore_case = action["pattern"], bool(action.get("ignore_case"))
        source = re.escape(pattern) if action.get("literal") else pattern
        try:
            self._search = re.compile(source, re.MULTILINE | (re.IGNORECASE if ignore_case else 0)).search
        except (re.error, OverflowError, RecursionError) as error:
            message = f"The pattern is no regular expression: {error}. Set `literal` for plain text."
            raise Refusal(400, "bad_pattern", message) from None
        plain = action.get("literal") or not re.search(r"[\\.^$*+?{}\[\]|()]", pattern)
        self._needle = pattern.encode() if plain and not ignore_case else b""
        self.budget = _RESULT_BYTES

    def _lines(self, text: str) -> Iterator[tuple[int, int, int]]:
        """Where each matching line starts and ends, and where its match starts."""
        at = 0
        while at < len(text) and (found := self._search(text, at)):
            start = text.rfind("\n", 0, found.start()) + 1
            end = text.find("\n", found.start())
            end = len(text) if end < 0 else end
            if start < len(text) and (found.end() <= end or (found := self._search(text, start, end))):
                yield start, end, found.start()
            at = end + 1

    def in_file(self, fd: int, shown: str) -> Iterator[Fields]:
        line, previous = 1, b""
        # Going by its size leaves out what /proc has, the executor's own entries included.
        for offset, block in _blocks(fd, os.fstat(fd).st_size):
            line += previous.count(b"\n")
            previous = block
            if self._needle not in block:
                continue
            text, counted, number = _text(block), 0, line
            for start, end, hit in self._lines(text):
                if end - start > LINE_LIMIT:
                    start = max(start, min(hit - LINE_LIMIT // 5, end - LINE_LIMIT))
                    end = start + LINE_LIMIT
                number += text.count("\n", counted, start)
                offset += len(_bytes(text[counted:start]))
                counted = start
                excerpt = text[start:end].removesuffix("\r")
                yield {"path": shown, "line": number, "text": excerpt} | self._around(fd, offset, excerpt)

    def _around(self, fd: int, offset: int, excerpt: str) -> Fields:
        """The orchestrator needs it to recognise a secret that the excerpt cuts."""
        self.budget -= len(excerpt) + 2 * self._margin + 100
        before = os.pread(fd, min(offset, self._margin), max(offset - self._margin, 0))
        return {"around": [_text(before), _text(os.pread(fd, self._margin, offset + len(_bytes(excerpt))))]}


async def perform(job: Job, sandbox: Sandbox) -> Fields:
    action, given = job.action, job.action.get("path", ".")
    root = sandbox.resolve(given)

    def sources() -> Iterator[tuple[int, str]]:
        if not os.path.isdir(root):
            yield files.open_checked(root, os.O_RDONLY), given
            return
        prefix = walking.prefix_of(given)
        wanted = walking.matcher(action["glob"], anywhere=True) if "glob" in action else None
        for path, entry in walking.walk(root, action.get("exclude", []), 4096):
            if entry.is_file(follow_symlinks=False) and (not wanted or wanted(path)):
                try:
                    yield os.open(entry.path, _OPEN), prefix + path
                except OSError:
                    continue

    def matches(finder: _Finder) -> Iterator[Fields]:
        for fd, shown in sources():
            try:
                for match in finder.in_file(fd, shown):
                    if finder.budget < 0:
                        return
                    yield match
            except OSError:
                continue
            finally:
                os.close(fd)

    def work() -> Fields:
        finder = _Finder(job)
        found = walking.first("matches", matches(finder), action.get("limit"))
        return found | {"truncated": found["truncated"] or finder.budget < 0}

    return await aside(job, root, work)
