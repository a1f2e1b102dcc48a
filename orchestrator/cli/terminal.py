"""What the commands print. Text from users and sandboxes is never markup or an escape code."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.models.conversations import Check

# Control characters, those that reorder, break or hide within a line, and bytes that were not UTF-8.
_ACTIVE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff\ud800-\udfff]"
)


def inert(text: str) -> str:
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text)


def say(message: str) -> None:
    """A message for the person, on stderr."""
    print(*map(inert, message.split("\n")), sep="\n", file=sys.stderr, flush=True)


def cell(value: object) -> str:
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case datetime():
            return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
        case Mapping():
            return ", ".join(f"{cell(name)}={cell(item)}" for name, item in value.items())
        case list():
            return ", ".join(map(cell, value))
    return inert(str(value))


def print_json(value: object, indent: int | None = 2) -> None:
    from pydantic_core import to_json

    print(to_json(value, indent=indent, ensure_ascii=True).decode().replace("\x7f", "\\u007f"), flush=True)


def print_table(headings: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> None:
    """One line a row, never cut or wrapped, so that an id can be copied and grep finds a whole row."""
    from rich.cells import cell_len

    lines = [[cell(value) for value in row] for row in rows]
    if headings:
        lines.insert(0, [heading.upper() for heading in headings])
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        padded = (text + " " * (width - cell_len(text)) for text, width in zip(line, widths, strict=True))
        print("  ".join(padded).rstrip())
    sys.stdout.flush()


def print_fields(fields: Mapping[str, object]) -> None:
    print_table(None, ((name, value) for name, value in fields.items() if cell(value)))


def print_checks(checks: Iterable["Check"]) -> None:
    print_table(None, (["ok" if check.ok else "FAILED", check.name, check.detail] for check in checks))
