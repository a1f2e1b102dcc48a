"""The tools. A class's docstring and fields are what the model reads, and a new one is a line in TOOLS."""

import asyncio
import base64
from typing import Annotated, Any, ClassVar, Literal

from mcp.types import CallToolResult
from pydantic import BaseModel, ConfigDict, Field

from orchestrator import AsyncConversationHandle
from orchestrator.errors import InvalidRequest, TooLarge
from orchestrator.integrations.calls import download, perform
from orchestrator.integrations.mcp.results import MAX_CHARACTERS, MAX_IMAGE_BYTES, describe, result
from orchestrator.models.actions import Image

# Of each stream. More than is shown, since colours and progress bars shrink to little.
_FETCHED = 256 << 10
_LINES = 2000
_RESULTS = 300
_SKIPPED = ["node_modules", "__pycache__", ".venv"]
_WAIT_SECONDS = 30

Path = Annotated[str, Field(description="Absolute, or relative to the workspace.")]
Timeout = Annotated[float | None, Field(gt=0, description="Seconds until it is stopped.")]


class Tool(BaseModel):
    model_config = ConfigDict(extra="forbid")

    fixed: ClassVar[dict[str, Any]] = {}
    """The fields of its action that the model does not choose."""
    silence: ClassVar[str] = "Done."
    read_only: ClassVar[bool] = False

    def action(self) -> dict[str, Any]:
        return self.fixed | self.model_dump(exclude_none=True)

    async def call(self, conversation: AsyncConversationHandle) -> CallToolResult:
        return await asyncio.to_thread(describe, await perform(conversation, self.action()), self.silence)


class Shell(Tool):
    """Run a bash command in the sandbox. The folder, variables and functions last from call to call.
    There is no terminal, so nothing can prompt. The exit code is given unless it is 0.
    For a server, or anything else that keeps running, use `process`."""

    fixed = {"kind": "run", "max_output": _FETCHED}
    silence = "[no output]"

    command: str
    stdin: str | None = None
    timeout: Timeout = None


class Process(Tool):
    """Manage named background processes, such as servers and long builds. `start` runs `command` in the
    shell's folder, `logs` gives the end of its output, `input` writes `text` to its stdin, `wait` waits for
    it to end, `stop` kills it, and `list` shows all."""

    silence = "No processes."

    do: Literal["start", "logs", "input", "wait", "stop", "list"]
    name: str | None = Field(None, description="Such as `web`. All but `list` need it.")
    command: str | None = None
    text: str | None = None
    until: str | None = Field(None, description="For `start` and `logs`: wait for this text to be printed.")
    timeout: float | None = Field(None, gt=0, description=f"Seconds to wait, by default {_WAIT_SECONDS}.")

    def action(self) -> dict[str, Any]:
        fields = self.model_dump(exclude_none=True, exclude={"do"})
        waiting = {} if self.do == "list" else {"timeout": _WAIT_SECONDS}
        return {"kind": f"process_{self.do}"} | waiting | fields


class ReadFile(Tool):
    """Read a text file, with a number and a tab before each line, or look at a PNG or JPEG image.
    A long file comes in parts."""

    read_only = True

    path: Path
    start_line: int = Field(1, ge=1)
    end_line: int | None = Field(None, ge=1, description="Included.")

    async def call(self, conversation: AsyncConversationHandle) -> CallToolResult:
        if self.path.lower().endswith((".png", ".jpg", ".jpeg")):
            return await self._image(conversation)
        # One line more than is shown tells whether the file goes on.
        last = min(self.end_line or self.start_line + _LINES, self.start_line + _LINES)
        action = self.action() | {"kind": "read", "numbered": True, "end_line": last}
        observation = await perform(conversation, action)
        return describe(observation, "[no lines]", self._part(observation.content or ""))

    def _part(self, content: str) -> str:
        if "\0" in content:
            return "[This file is binary. Look at it with a shell command.]"
        if len(content) <= MAX_CHARACTERS and content.count("\n") <= _LINES:
            return content.removesuffix("\n")
        *lines, partial = content[:MAX_CHARACTERS].split("\n", _LINES)
        if not lines:
            return f"{partial}\n[This line is cut short. The next is start_line={self.start_line + 1}.]"
        return "\n".join([*lines, f"[There is more, from start_line={self.start_line + len(lines)}.]"])

    async def _image(self, conversation: AsyncConversationHandle) -> CallToolResult:
        too_large = TooLarge(
            f"An image may have {MAX_IMAGE_BYTES} bytes. Save a smaller copy, and read that."
        )
        data = await download(conversation, self.path, MAX_IMAGE_BYTES, too_large)
        if not data.startswith((b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff")):
            raise InvalidRequest(f"{self.path} is no PNG or JPEG image. Look at it with a shell command.")
        encoded = base64.b64encode(data).decode()
        return result(
            "", [Image(media_type="image/png" if data[1:4] == b"PNG" else "image/jpeg", data=encoded)]
        )


class WriteFile(Tool):
    """Create a text file, or replace all of one. Missing folders are made."""

    fixed = {"kind": "write"}

    path: Path
    content: str


class EditFile(Tool):
    """Replace exact text in a file. `old` must occur once, unless `replace_all` is set."""

    fixed = {"kind": "edit"}

    path: Path
    old: str = Field(description="Without the line numbers that `read_file` adds.")
    new: str
    replace_all: bool | None = None


class ListFiles(Tool):
    """List a folder, or find files by `pattern`. Skips .git, node_modules, __pycache__ and .venv."""

    fixed = {"limit": _RESULTS, "exclude": _SKIPPED}
    silence = "No files."
    read_only = True

    path: Path = "."
    pattern: str | None = Field(None, description="A glob, such as `**/*.py`.")
    depth: int | None = Field(None, ge=1, description="Without a pattern: how many levels to list.")

    def action(self) -> dict[str, Any]:
        return super().action() | ({"kind": "glob", "depth": None} if self.pattern else {"kind": "list"})


class SearchFiles(Tool):
    """Find the lines that match a Python regular expression, in a file or below a folder.
    Skips binary files, .git, node_modules, __pycache__ and .venv."""

    fixed = {"kind": "search", "limit": _RESULTS, "exclude": _SKIPPED}
    silence = "No matches."
    read_only = True

    pattern: str
    path: Path = "."
    glob: str | None = Field(None, description="Only files like this, such as `*.py`.")
    ignore_case: bool | None = None


class Python(Tool):
    """Run Python in an interpreter that keeps its variables from call to call. Gives what was printed,
    the value of a last expression, and matplotlib's figures as images."""

    fixed = {"kind": "python", "max_output": _FETCHED}
    silence = "[no output]"

    code: str
    restart: bool | None = Field(None, description="Begin with a new interpreter.")
    timeout: Timeout = None


class Browser(Tool):
    """Drive a Chromium inside the sandbox, which reaches the sandbox's own servers on localhost.
    `goto` takes `url`; `click` a `selector`; `type` takes `text`, and `press` a `key`, each with an optional
    `selector`; `scroll` takes `down`. To see the page, use `tree` (its roles and names, the best source of
    selectors), `text` or `screenshot`."""

    fixed = {"kind": "browser", "max_output": _FETCHED}

    do: Literal["goto", "back", "click", "type", "press", "scroll", "text", "tree", "screenshot"]
    url: str | None = None
    selector: str | None = Field(None, description='CSS, `text=Save` or `role=button[name="Save"]`.')
    text: str | None = None
    key: str | None = Field(None, description="Such as `Enter` or `Control+a`.")
    down: int | None = Field(None, description="Pixels. Below 0 is up.")
    full_page: bool | None = None


TOOLS: dict[str, type[Tool]] = {
    "shell": Shell,
    "process": Process,
    "read_file": ReadFile,
    "write_file": WriteFile,
    "edit_file": EditFile,
    "list_files": ListFiles,
    "search_files": SearchFiles,
    "python": Python,
    "browser": Browser,
}
