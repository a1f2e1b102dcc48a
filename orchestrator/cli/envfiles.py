"""Reads .env files. No message quotes the file, beyond the name of a well-formed entry."""

import io
import re

from dotenv.parser import parse_stream

from orchestrator.errors import InvalidRequest

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,127}")
_CURLY_QUOTES = "\u2018\u2019\u201c\u201d\u201e"


def read_entries(text: str) -> dict[str, str]:
    """Names and values, with no interpolation. Anything doubtful refuses the whole file."""
    entries: dict[str, str] = {}
    problems = []
    # A value that spans lines is the same whichever system saved the file.
    for binding in parse_stream(io.StringIO(text, newline=None)):
        name, value, source = binding.key, binding.value, binding.original.string
        line = binding.original.line + source[: len(source) - len(source.lstrip())].count("\n")
        if name is None and not binding.error:
            continue
        if name is None or value is None:
            problems.append(f"line {line} is not NAME=value (put quotes around a value that spans lines)")
        elif not _NAME.fullmatch(name):
            problems.append(f"line {line} has a name that is not letters, digits and underscores")
        elif value and value[0] in _CURLY_QUOTES and value[-1] in _CURLY_QUOTES:
            problems.append(f"line {line} has curly quotes around its value (use straight ones)")
        elif entries.setdefault(name, value) != value:
            problems.append(f"line {line} gives an earlier name another value (keep one of them)")
    if problems:
        more = f"; and {len(problems) - 10} more" if len(problems) > 10 else ""
        raise InvalidRequest(f"Nothing was imported: {'; '.join(problems[:10])}{more}.")
    return entries
