"""Actions, and the observation that ends each."""

from typing import Annotated, Literal

from pydantic import Field

from action_executor.protocol import MAX_OUTPUT
from orchestrator.models.base import Environment, FilePath, Name, NoNul, Reply, Request, Seconds, Text

DEFAULT_MAX_OUTPUT = 1 << 20
Status = Literal["ok", "error", "timeout", "cancelled", "denied", "outcome_unknown"]


class BaseAction(Request):
    kind: str
    id: Name | None = None


class Run(BaseAction):
    kind: Literal["run"] = "run"
    command: NoNul
    timeout: Seconds | None = None
    stdin: Text | None = None
    cwd: FilePath | None = None
    env: Environment | None = None
    max_output: int | None = Field(None, ge=0, le=MAX_OUTPUT, description="Bytes kept of each stream.")


class Read(BaseAction):
    kind: Literal["read"] = "read"
    path: FilePath
    start_line: int | None = Field(None, ge=1, le=1 << 40)
    end_line: int | None = Field(None, ge=1, le=1 << 40, description="Inclusive.")


class Write(BaseAction):
    kind: Literal["write"] = "write"
    path: FilePath
    content: Text


class Edit(BaseAction):
    kind: Literal["edit"] = "edit"
    path: FilePath
    old: str = Field(min_length=1)
    new: Text


Action = Annotated[Run | Read | Write | Edit, Field(discriminator="kind")]


class Problem(Reply):
    code: str
    message: str


class Reset(Reply):
    """What the sandbox lost since the previous observation."""

    cause: str
    lost: list[Literal["processes", "shell_state", "files_outside_workspace"]]
    generation: int


class Observation(Reply):
    action_id: str
    status: Status
    error: Problem | None = None
    masked: bool = False
    reset: Reset | None = None
    duration: float | None = None
    withheld: list[str] = []
    """Variables that were left unset, because their secret is revoked."""
    exit_code: int | None = None
    stdout: str = ""
    stderr: str = ""
    truncated: bool = False
    content: str | None = None


class Accepted(Reply):
    """An action that is committed and has no observation yet."""

    action_id: str
    seq: int
