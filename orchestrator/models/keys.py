"""API keys and conversation tokens."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from orchestrator.models.base import Name, Reply, Request


class NewKey(Request):
    owner: Name
    role: Literal["admin", "user", "rotate", "monitor"] = "user"
    profiles: list[Name] = Field([], description="For `user`: where it may start conversations.")
    quota: int = Field(100, ge=1, le=1_000_000, description="For `user`: its owner's live conversations.")
    secrets: list[Name] = Field([], description="For `rotate`: the secrets that it may give new values.")


class Key(Reply):
    id: str
    owner: str
    role: Literal["admin", "user", "rotate", "monitor", "conversation"]
    profiles: list[str] = []
    quota: int | None = None
    secrets: list[str] = []
    conversation: str | None = None
    workspace: str | None = None
    issuer: str | None = None
    """For a conversation token, the key that it was issued with."""
    created_at: datetime
    revoked_at: datetime | None = None


class IssuedKey(Key):
    key: str
    """Shown once: only its hash is stored."""


class KeyList(Reply):
    keys: list[Key]
