"""Walks a tree in order of name, following no link, and matches globs."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Callable, Iterator

from action_executor import files
from action_executor.wire import Refusal

DEFAULT_LIMIT = 1000
_TOKEN = re.compile(r"\*\*/|\*\*|\[!?\]?[^\]]*\]|\{[^{}]*,[^{}]*\}|.", re.DOTALL)
_WILD = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def _translate(glob: str) -> str:
    def piece(token: str) -> str:
        if token in _WILD:
            return _WILD[token]
        if len(token) == 1:
            return re.escape(token)
        if token[0] == "{":
            return f"(?:{'|'.join(map(_translate, token[1:-1].split(',')))})"
        return fnmatch.translate(token)[:-2]  # Without its anchor.

    return "".join(map(piece, _TOKEN.findall(glob)))


def matcher(*globs: str, anywhere: bool) -> Callable[[str], object]:
    """With `anywhere`, a glob that has no slash matches a name at any depth, as in .gitignore."""
    if any(glob.startswith(("/", "../")) for glob in globs):
        raise Refusal(400, "bad_pattern", "A glob is relative to `path`. Put the folder there.")
    tidy = (glob.removeprefix("./").rstrip("/") for glob in globs)
    patterns = (_translate(f"**/{glob}" if anywhere and "/" not in glob else glob) for glob in tidy)
    return re.compile("|".join(patterns), re.DOTALL).fullmatch


def walk(root: str, exclude: list[str], depth: int) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Each entry with its path from the root. It enters no .git, and no folder that it may not read.

    Only for work that is done aside, as it changes folder: a path from / passes through the image's file
    system, which can cost more than all the rest.
    """
    os.close(files.open_checked(root, os.O_RDONLY | os.O_DIRECTORY))
    os.chdir(root)
    excluded = matcher(*exclude, anywhere=True) if exclude else None

    def contents(folder: str) -> Iterator[os.DirEntry[str]]:
        try:
            with os.scandir(folder) as entries:
                return iter(sorted(entries, key=lambda entry: entry.name))
        except OSError:
            return iter(())

    pending = [("", contents("."))]
    while pending:
        prefix, entries = pending[-1]
        for entry in entries:
            path = prefix + entry.name
            if excluded and excluded(path):
                continue
            yield path, entry
            if len(pending) < depth and entry.is_dir(follow_symlinks=False) and entry.name != ".git":
                pending.append((path + "/", contents(entry.path)))
                break
        else:
            pending.pop()


def prefix_of(path: str) -> str:
    """What makes a path from the root one that other actions take."""
    return "" if path.rstrip("/") == "." else path.rstrip("/") + "/"


def first(name: str, found: Iterator[object], limit: int | None) -> dict[str, object]:
    kept = [item for _, item in zip(range(limit or DEFAULT_LIMIT), found, strict=False)]
    return {name: kept, "truncated": next(found, None) is not None}
