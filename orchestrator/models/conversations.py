"""A conversation, as clients ask for it and see it."""

from datetime import datetime
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from orchestrator.models.actions import Entry, Problem, Ref
from orchestrator.models.base import ImageName, Line, Name, Reply, Request, Seconds, Variable
from orchestrator.models.profiles import Resources

State = Literal["starting", "running", "paused", "cancelling", "cancelled", "failed"]


class Repository(Request):
    url: Line
    ref: Ref | None = Field(None, description="A branch, a tag, a commit, or such as refs/pull/1/head.")
    depth: int | None = Field(None, ge=1, le=1_000_000)
    token_variable: Variable | None = Field(
        None,
        description="The profile's secret to sign in with. One that is bound to the host needs no naming.",
    )

    @field_validator("url")
    @classmethod
    def _plain(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("write it as https://example.com/team/project.git")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError("leave out credentials and query, and give the profile a secret for the host")
        return url


class NewConversation(Request):
    id: Name | None = None
    profile: Name | None = None
    image: ImageName | None = None
    labels: dict[Name, Line] = Field({}, max_length=64)
    allow: list[Line] = Field(
        [], max_length=1000, description="Destinations beyond the profile's. Admin only."
    )
    timeout: Seconds | None = Field(None, description="For actions that name none.")
    resources: Resources | None = None
    parent: Name | None = Field(None, description="A conversation whose inbox is told when this one ends.")
    max_lifetime: Seconds | None = None
    lasting: bool = Field(False, description="The profile's `lifetime` does not end it.")
    abandon_after: Seconds | None = Field(
        None, description="Delete it, workspace too, once no request has been open on it for this long."
    )
    repository: Repository | None = Field(None, description="The workspace starts as a clone of it.")
    snapshot: Name | None = Field(None, description="The workspace starts as a copy of it.")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.repository and self.snapshot:
            raise ValueError("give a repository or a snapshot, not both")
        return self


class Check(Reply):
    name: str
    ok: bool
    detail: str


class Receipt(Reply):
    verified: bool
    checks: list[Check]


class Workspace(Reply):
    id: str
    name: str
    deleted: bool = False


class Sandbox(Reply):
    id: str | None
    backend: str
    generation: int
    image: str
    image_digest: str | None
    executor_version: str | None


class Conversation(Reply):
    id: str
    state: State
    reason: str | None
    error: Problem | None = None
    """Why it is `failed`."""
    notices: list[str] = []
    """What the user should be told once, such as a default image that had to be replaced."""
    profile: str
    owner: str
    labels: dict[str, str]
    workdir: str
    workspace: Workspace
    sandbox: Sandbox
    teardown: Receipt | None
    orchestrator_version: str
    created_at: datetime
    expires_at: datetime | None
    last_seq: int


class ConversationPage(Reply):
    conversations: list[Conversation]
    next: str | None
    """Pass as `cursor` for the following page."""


class Transfer(Reply):
    path: str
    size: int


class View(Reply):
    """A folder has `entries`. A file has `size`, and unless it is binary, `content`."""

    entries: list[Entry] | None = None
    size: int | None = None
    content: str | None = None
    truncated: bool = False
    masked: bool = False
