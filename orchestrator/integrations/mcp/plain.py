"""Output as a reader would have last seen it: no colours, and each progress bar in its final state."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pyte

# Colours, titles and links move nothing, and a pattern drops them much faster than the parser.
_DECORATION = re.compile(r"\x1b\[[0-9;:]*m|\x1b[()][0-9A-B]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[\x80-\x9f]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_SEQUENCE = re.compile(r"(\x1b\[[0-?]*[ -/]*[@-~])")
# The most blanks that one sequence makes, so that a few bytes cannot ask for much work.
_COLUMNS = 200


class _Page:
    """What pyte's parser draws on. Unlike its screens, it neither wraps nor scrolls, and keeps tabs."""

    def __init__(self) -> None:
        self.lines: list[list[str]] = [[]]
        self._x = self._y = 0

    def __getattr__(self, event: str) -> Callable[..., None]:
        return lambda *_, **__: None

    def draw(self, text: str) -> None:
        line = self.lines[self._y]
        self._x = min(self._x, max(len(line), _COLUMNS))
        line.extend(" " * (self._x - len(line)))
        line[self._x : self._x + len(text)] = text
        self._x += len(text)

    def tab(self) -> None:
        self.draw("\t")

    def linefeed(self) -> None:
        self._x, self._y = 0, self._y + 1
        if self._y == len(self.lines):
            self.lines.append([])

    def carriage_return(self) -> None:
        self._x = 0

    def cursor_to_column(self, column: int = 1) -> None:
        self._x = max(column - 1, 0)

    def cursor_forward(self, count: int = 1) -> None:
        self.cursor_to_column(self._x + 1 + (count or 1))

    def cursor_back(self, count: int = 1) -> None:
        self._x = max(self._x - (count or 1), 0)

    backspace = cursor_back

    def cursor_up(self, count: int = 1) -> None:
        self._y = max(self._y - (count or 1), 0)

    def cursor_down(self, count: int = 1) -> None:
        self._y = min(self._y + (count or 1), len(self.lines) - 1)

    def cursor_up1(self, count: int = 1) -> None:
        self.cursor_up(count)
        self._x = 0

    def cursor_down1(self, count: int = 1) -> None:
        self.cursor_down(count)
        self._x = 0

    def cursor_position(self, *_: int) -> None:
        """There is no screen to have a position on. Going on below keeps what `clear` would wipe."""
        self._x, self._y = 0, len(self.lines) - 1
        if self.lines[-1]:
            self.linefeed()

    def erase_in_line(self, how: int = 0, private: bool = False) -> None:
        line = self.lines[self._y]
        if how == 1:
            part = slice(max(self._x - _COLUMNS, 0), self._x + 1)
            line[part] = " " * len(line[part])
        else:
            del line[0 if how else self._x :]

    def erase_in_display(self, how: int = 0, private: bool = False) -> None:
        if how == 0:
            self.erase_in_line()
            del self.lines[self._y + 1 :]


def resolve(output: str) -> str:
    output = _DECORATION.sub("", output).replace("\r\n", "\n")
    if not _CONTROL.search(output):
        return output
    page: Any = _Page()
    stream = pyte.Stream(page)
    # Each sequence apart, since one with arguments that are not expected raises, and loses what follows.
    for piece in _SEQUENCE.split(output.replace("\0", "\N{SYMBOL FOR NULL}")):
        with suppress(TypeError, ValueError):
            stream.feed(piece)
    return _CONTROL.sub("", "\n".join("".join(line).rstrip(" ") for line in page.lines))


def bounded(text: str, limit: int) -> str:
    """The start and, since errors come last, more of the end. Cuts fall between lines where they can."""
    if len(text) <= limit:
        return text
    head, tail = text[: limit // 3], text[-(limit - limit // 3) :]
    if (end := head.rfind("\n")) > len(head) // 2:
        head = head[:end]
    if (start := tail.find("\n")) < len(tail) // 2:
        tail = tail[start + 1 :]
    return f"{head}\n[... the middle is left out: narrow the output, or save it to a file ...]\n{tail}"
