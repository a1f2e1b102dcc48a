"""Secrets, and the record of who received them. No reply holds a value."""

from datetime import datetime

from pydantic import AwareDatetime, Field, SecretStr

from orchestrator.models.base import Line, Reply, Request

# Masking a shorter value would hide ordinary output.
MIN_LENGTH = 8
MAX_BYTES = 65536


class SecretUpdate(Request):
    value: SecretStr
    hosts: list[Line] | None = Field(
        None, min_length=1, max_length=100, description="Left out, the hosts stay; null unbinds."
    )
    expires_at: AwareDatetime | None = None


class SecretStored(Reply):
    name: str
    version: int


class Grant(Reply):
    conversation: str
    generation: int
    placeholder: bool
    """The sandbox had only a placeholder, and the proxy used the value for it."""
    granted_at: datetime
    ended_at: datetime | None


class SecretVersion(Reply):
    version: int
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None
    grants: list[Grant] = []


class Secret(Reply):
    name: str
    version: int
    hosts: list[str] | None
    revoked: bool
    versions: list[SecretVersion]
    """In a listing, only the latest, without grants."""


class SecretList(Reply):
    secrets: list[Secret]
