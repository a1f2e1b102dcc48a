"""Actions, and the observation that ends each."""

import base64
from typing import Annotated, Any, Literal

from pydantic import Field, JsonValue

from action_executor.protocol import MAX_OUTPUT
from orchestrator.models.base import (
    Environment,
    FilePath,
    Line,
    Name,
    NoNul,
    Reply,
    Request,
    Seconds,
    Seq,
    Text,
)
from orchestrator.models.turns import Message

DEFAULT_MAX_OUTPUT = 1 << 20
Status = Literal["ok", "error", "timeout", "cancelled", "denied", "outcome_unknown"]
MaxOutput = Annotated[int, Field(ge=0, le=MAX_OUTPUT, description="Bytes kept of each text.")]
Limit = Annotated[int, Field(ge=1, le=100_000, description="The most results. By default 1000.")]
Until = Annotated[Text, Field(min_length=1, max_length=4096, description="Wait for this text to be printed.")]
Cells = Annotated[int, Field(ge=2, le=500)]
Ref = Annotated[Line, Field(pattern=r"^[^-\s\x00-\x1f][^\s\x00-\x1f]*$")]


class BaseAction(Request):
    kind: str
    id: Name | None = None
    cause: Seq | None = Field(None, description="The event that led to it. By default the open turn.")
    turn: Name | None = Field(None, description="It does not run unless this turn is open.")
    attempt: Seq | None = Field(None, description="Nor unless this is that turn's current attempt.")


class Run(BaseAction):
    kind: Literal["run"] = "run"
    command: NoNul
    timeout: Seconds | None = None
    stdin: Text | None = None
    cwd: FilePath | None = None
    env: Environment | None = None
    max_output: int | None = Field(None, ge=0, le=MAX_OUTPUT, description="Bytes kept of each stream.")
    subshell: bool | None = Field(None, description="It changes nothing in the shell for later actions.")


class Read(BaseAction):
    kind: Literal["read"] = "read"
    path: FilePath
    start_line: int | None = Field(None, ge=1, le=1 << 40)
    end_line: int | None = Field(None, ge=1, le=1 << 40, description="Inclusive.")
    numbered: bool | None = None


class Write(BaseAction):
    kind: Literal["write"] = "write"
    path: FilePath
    content: Text


class Edit(BaseAction):
    kind: Literal["edit"] = "edit"
    path: FilePath
    old: str = Field(min_length=1)
    new: Text
    replace_all: bool | None = None


class Insert(BaseAction):
    kind: Literal["insert"] = "insert"
    path: FilePath
    after_line: int = Field(ge=0, le=1 << 40)
    content: Text


class OnPath(BaseAction):
    kind: Literal["undo", "stat"]
    path: FilePath


class Timed(BaseAction):
    timeout: Seconds | None = None


class Walk(Timed):
    path: FilePath | None = None
    exclude: list[FilePath] | None = Field(None, max_length=100, description="Globs to leave out.")
    limit: Limit | None = None


class List(Walk):
    kind: Literal["list"] = "list"
    depth: int | None = Field(None, ge=1, le=1000)


class Glob(Walk):
    kind: Literal["glob"] = "glob"
    pattern: FilePath


class Search(Walk):
    kind: Literal["search"] = "search"
    pattern: Text = Field(min_length=1, max_length=65536)
    literal: bool | None = None
    ignore_case: bool | None = None
    glob: FilePath | None = None


class Move(Timed):
    kind: Literal["move"] = "move"
    path: FilePath
    to: FilePath
    overwrite: bool | None = None


class Remove(Timed):
    kind: Literal["remove"] = "remove"
    path: FilePath
    recursive: bool | None = None


class Git(Timed):
    path: FilePath | None = None
    base: Ref | None = None


class GitChanges(Git):
    kind: Literal["git_changes"] = "git_changes"
    limit: Limit | None = None


class GitDiff(Git):
    kind: Literal["git_diff"] = "git_diff"
    binary: bool | None = None
    max_output: MaxOutput | None = None


class Named(Timed):
    name: Name


class ProcessStart(Named):
    kind: Literal["process_start"] = "process_start"
    command: NoNul
    cwd: FilePath | None = None
    env: Environment | None = None
    until: Until | None = None


class ProcessLogs(Named):
    kind: Literal["process_logs"] = "process_logs"
    offset: int | None = Field(None, ge=-(1 << 60), le=1 << 60, description="Below 0, from the end.")
    until: Until | None = None
    max_output: MaxOutput | None = None


class ProcessInput(Named):
    kind: Literal["process_input"] = "process_input"
    text: Text = ""
    close: bool | None = None


class ProcessSignal(Named):
    kind: Literal["process_signal"] = "process_signal"
    signal: Literal["HUP", "INT", "QUIT", "KILL", "USR1", "USR2", "TERM", "CONT", "STOP", "WINCH"] = "TERM"


class OnProcess(Named):
    kind: Literal["process_wait", "process_stop"]


class ProcessList(BaseAction):
    kind: Literal["process_list"] = "process_list"


class Look(Named):
    until: Until | None = None
    scrollback: int | None = Field(None, ge=0, le=10_000, description="Lines to add from above the screen.")


class TerminalOpen(Look):
    kind: Literal["terminal_open"] = "terminal_open"
    command: NoNul | None = None
    cwd: FilePath | None = None
    env: Environment | None = None
    rows: Cells | None = None
    columns: Cells | None = None


class TerminalSend(Look):
    kind: Literal["terminal_send"] = "terminal_send"
    text: Text | None = None
    keys: list[Line] | None = Field(None, max_length=10_000, description="Pressed after `text` is typed.")


class TerminalRead(Look):
    kind: Literal["terminal_read"] = "terminal_read"


class TerminalResize(Look):
    kind: Literal["terminal_resize"] = "terminal_resize"
    rows: Cells
    columns: Cells


class PluginAction(Timed):
    restart: bool | None = Field(None, description="Begin with a new process, and none of its state.")
    max_output: MaxOutput | None = None


class Python(PluginAction):
    kind: Literal["python"] = "python"
    code: Text


class Browser(PluginAction):
    kind: Literal["browser"] = "browser"
    do: Literal["goto", "back", "click", "type", "press", "scroll", "text", "tree", "screenshot"]
    url: Text | None = None
    selector: Text | None = None
    text: Text | None = None
    key: Line | None = None
    down: int | None = Field(None, ge=-10_000_000, le=10_000_000)
    right: int | None = Field(None, ge=-10_000_000, le=10_000_000)
    full_page: bool | None = None


class Plugin(PluginAction):
    kind: Literal["plugin"] = "plugin"
    name: Name
    input: JsonValue = None


Action = Annotated[
    Run
    | Read
    | Write
    | Edit
    | Insert
    | OnPath
    | List
    | Glob
    | Search
    | Move
    | Remove
    | GitChanges
    | GitDiff
    | ProcessStart
    | ProcessLogs
    | ProcessInput
    | ProcessSignal
    | OnProcess
    | ProcessList
    | TerminalOpen
    | TerminalSend
    | TerminalRead
    | TerminalResize
    | Python
    | Browser
    | Plugin,
    Field(discriminator="kind"),
]


class Problem(Reply):
    code: str
    message: str


class Reset(Reply):
    """What the sandbox lost since the previous observation."""

    cause: str
    lost: list[Literal["processes", "shell_state", "files_outside_workspace"]]
    generation: int


class Entry(Reply):
    path: str
    type: Literal["file", "folder", "link", "other"]
    size: int
    mode: int
    modified: float
    target: str | None = None


class Match(Reply):
    path: str
    line: int
    text: str


class FileChange(Reply):
    path: str
    change: Literal["added", "modified", "deleted", "renamed"]
    old_path: str | None = None


class Process(Reply):
    name: str
    pid: int
    terminal: bool
    running: bool
    exit_code: int | None = None


class Raised(Reply):
    type: str
    message: str


class Image(Reply):
    media_type: Literal["image/png", "image/jpeg"]
    data: str = Field(repr=False)
    """Base64."""

    def to_bytes(self) -> bytes:
        return base64.b64decode(self.data)


class Observation(Reply):
    """docs/actions.md says which kind fills which field."""

    action_id: str
    status: Status
    error: Problem | None = None
    masked: bool = False
    reset: Reset | None = None
    duration: float | None = None
    messages: list[Message] = []
    """Those that came in to steer the turn."""
    withheld: list[str] = []
    """Variables that were left unset, because their secret is revoked."""
    refused: list[str] = []
    """Why the proxy refused the sandbox's first few destinations while this ran."""
    exit_code: int | None = None
    stdout: str = ""
    stderr: str = ""
    truncated: bool = False
    content: str | None = None
    replacements: int | None = None
    entry: Entry | None = None
    entries: list[Entry] | None = None
    paths: list[str] | None = None
    matches: list[Match] | None = None
    base: str | None = None
    changes: list[FileChange] | None = None
    diff: str | None = None
    process: Process | None = None
    processes: list[Process] | None = None
    offset: int | None = None
    """Where the next read of the log goes on."""
    skipped: int | None = None
    screen: str | None = None
    cursor: list[int] | None = None
    """Row and column, from 0."""
    result: str | None = None
    exception: Raised | None = None
    images: list[Image] | None = None
    url: str | None = None
    title: str | None = None
    http_status: int | None = None
    text: str | None = None
    output: Any = None

    def remarks(self) -> list[str]:
        """What its reader should know, and the output does not say."""
        unset = f"Left unset, because the secret is revoked: {', '.join(self.withheld)}."
        return [unset] * bool(self.withheld) + [f"Sandbox proxy: {reason}" for reason in self.refused]


class Accepted(Reply):
    """An action that is committed and has no observation yet."""

    action_id: str
    seq: int
