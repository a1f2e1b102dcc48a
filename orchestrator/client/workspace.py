"""Actions on the workspace's files and its git repository."""

from collections.abc import Sequence
from typing import Unpack

from orchestrator.client.actions import Actions
from orchestrator.client.kinds import Identified, Timed, act
from orchestrator.client.twins import operation
from orchestrator.models.actions import Observation


class Walk(Timed, total=False):
    exclude: Sequence[str] | None
    limit: int | None


class Workspace(Actions):
    @operation
    async def view(
        self,
        path: str,
        start_line: int | None = None,
        end_line: int | None = None,
        **more: Unpack[Identified],
    ) -> Observation:
        """As `read`, with each line's number before it."""
        return await act(
            self, "read", path=path, start_line=start_line, end_line=end_line, numbered=True, **more
        )

    @operation
    async def replace_all(self, path: str, old: str, new: str, **more: Unpack[Identified]) -> Observation:
        return await act(self, "edit", path=path, old=old, new=new, replace_all=True, **more)

    @operation
    async def insert(
        self, path: str, after_line: int, content: str, **more: Unpack[Identified]
    ) -> Observation:
        """Adds whole lines. After line 0 is at the top."""
        return await act(self, "insert", path=path, after_line=after_line, content=content, **more)

    @operation
    async def undo(self, path: str, **more: Unpack[Identified]) -> Observation:
        """Takes back the file's latest `edit`, `replace_all` or `insert`."""
        return await act(self, "undo", path=path, **more)

    @operation
    async def stat(self, path: str, **more: Unpack[Identified]) -> Observation:
        return await act(self, "stat", path=path, **more)

    @operation
    async def list(self, path: str = ".", *, depth: int | None = None, **more: Unpack[Walk]) -> Observation:
        return await act(self, "list", path=path, depth=depth, **more)

    @operation
    async def glob(self, pattern: str, path: str = ".", **more: Unpack[Walk]) -> Observation:
        return await act(self, "glob", pattern=pattern, path=path, **more)

    @operation
    async def search(
        self,
        pattern: str,
        path: str = ".",
        *,
        literal: bool | None = None,
        ignore_case: bool | None = None,
        glob: str | None = None,
        **more: Unpack[Walk],
    ) -> Observation:
        """The lines that match a regular expression, in Python's syntax."""
        return await act(
            self,
            "search",
            pattern=pattern,
            path=path,
            literal=literal,
            ignore_case=ignore_case,
            glob=glob,
            **more,
        )

    @operation
    async def move(
        self, path: str, to: str, *, overwrite: bool | None = None, **more: Unpack[Timed]
    ) -> Observation:
        return await act(self, "move", path=path, to=to, overwrite=overwrite, **more)

    @operation
    async def remove(self, path: str, *, recursive: bool | None = None, **more: Unpack[Timed]) -> Observation:
        return await act(self, "remove", path=path, recursive=recursive, **more)

    @operation
    async def git_changes(
        self, path: str = ".", *, base: str | None = None, limit: int | None = None, **more: Unpack[Timed]
    ) -> Observation:
        """What differs from `base`, committed or not. That is the commit it was cloned at, or else HEAD."""
        return await act(self, "git_changes", path=path, base=base, limit=limit, **more)

    @operation
    async def git_diff(
        self,
        path: str = ".",
        *,
        base: str | None = None,
        binary: bool | None = None,
        max_output: int | None = None,
        **more: Unpack[Timed],
    ) -> Observation:
        """The same changes as a patch."""
        return await act(self, "git_diff", path=path, base=base, binary=binary, max_output=max_output, **more)
