"""Turns a terminal's latest output into the screen that a person would see.

It is done here and not in the sandbox, so that secrets are masked before the terminal cuts them into rows.
"""

import asyncio
import re
from collections import deque
from collections.abc import Mapping
from contextlib import suppress

import pyte
from pydantic import BaseModel, Field, ValidationError
from pyte.screens import Char

from action_executor.protocol import MAX_REPLAY
from orchestrator.conversations.observations import settled
from orchestrator.executor_client.connection import BadReply
from orchestrator.executor_client.replies import Outcome
from orchestrator.models.actions import Cells
from orchestrator.secrets.masking import Masker

# pyte has no alternate screen. What was drawn on one that has been left no longer shows.
_ENTER, _LEAVE = b"\x1b[?1049h", b"\x1b[?1049l"
_CLEAR = b"\x1b[H\x1b[2J"
# Anything that may go to another row: all but colours, editing in a line, titles and paste mode.
_JUMP = re.compile(rb"\x1b(?!\[[0-9;]*[mKCDP@]|\[\?2004[hl]|\]|\(B)")
# Replaying stops being faithful past this many escape sequences, each of which may touch every cell.
_MAX_ESCAPES = 20_000


class _View(BaseModel):
    rows: Cells
    columns: Cells
    scrollback: int = Field(ge=0, le=10_000)


class _Screen(pyte.Screen):
    def __init__(self, view: _View, kept: int) -> None:
        self.above: deque[Mapping[int, Char]] = deque(maxlen=kept)
        super().__init__(view.columns, view.rows)

    def index(self) -> None:
        top, bottom = self.margins or (0, self.lines - 1)
        if self.cursor.y == bottom and top == 0:
            self.above.append(self.buffer[0])
        super().index()

    def rows(self) -> list[str]:
        lines = (*self.above, *(self.buffer[y] for y in range(self.lines)))
        return ["".join(line[x].data for x in range(max(line, default=-1) + 1)).rstrip() for line in lines]


def _visible(data: bytes, lines: int) -> bytes:
    """The part of the output that decides the last `lines` lines."""
    main, *alternates = data.split(_ENTER)
    if alternates and _LEAVE not in alternates[-1]:
        data = alternates[-1]
    else:
        data = main.rpartition(_LEAVE)[2] + b"".join(part.partition(_LEAVE)[2] for part in alternates)
    data = data.rpartition(_CLEAR)[2]
    # A screenful of plain lines scrolls away all that came before it.
    recent, plain = data.split(b"\n"), 0
    for number in range(len(recent) - 1, 0, -1):
        plain = 0 if _JUMP.search(recent[number]) else plain + 1
        if plain > lines:
            data = b"\n".join(recent[number:])
            break
    return b"\x1b".join(data.rsplit(b"\x1b", _MAX_ESCAPES)[-_MAX_ESCAPES:])


def _star(rows: list[str], masker: Masker) -> list[str]:
    """Hides what only the rows together spell, as when a line editor has wrapped a value itself."""
    pieces = [row.encode() for row in rows]
    joined = bytearray().join(pieces)
    for start, end, _ in masker.spans(bytes(joined)):
        joined[start:end] = b"*" * (end - start)
    starred, at = [], 0
    for piece in pieces:
        starred.append(joined[at : (at := at + len(piece))].decode(errors="replace"))
    return starred


def _render(view: _View, data: bytes, masker: Masker) -> tuple[dict[str, object], bool]:
    context = min(masker.margin // view.columns + 1, 1000)
    screen = _Screen(view, view.scrollback + context)
    stream = pyte.ByteStream(screen)
    # One sequence at a time, since pyte raises at some that it does not know.
    for piece in re.split(rb"(?=\x1b)", _visible(data, view.rows + view.scrollback + context)):
        with suppress(TypeError, ValueError, IndexError, KeyError):
            stream.feed(piece)
    rows = screen.rows()
    starred = _star(rows, masker)
    shown = "\n".join(starred[-view.rows - view.scrollback :]).rstrip("\n")
    return {"screen": shown, "cursor": [screen.cursor.y, screen.cursor.x]}, starred != rows


async def draw(outcome: Outcome, masker: Masker) -> tuple[Outcome, bool]:
    """The outcome with a screen in place of the terminal's output, and whether a secret was hidden."""
    fields, texts = dict(outcome.fields), dict(outcome.texts)
    try:
        view = _View.model_validate(fields.pop("view", None))
    except ValidationError:
        raise BadReply("the executor's terminal has no size") from None
    before = texts.pop("before").head if "before" in texts else b""
    whole = before + texts.pop("terminal").head[-MAX_REPLAY:]
    end = settled(whole, masker) if fields.pop("growing", None) else len(whole)
    data = masker.mask_slice(whole, len(before), end)
    drawn, starred = await asyncio.to_thread(_render, view, data, masker)
    return Outcome(fields | drawn, texts), starred or "[masked:" in str(drawn["screen"])
