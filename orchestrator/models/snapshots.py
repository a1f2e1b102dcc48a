"""A saved workspace."""

from datetime import datetime

from pydantic import Field

from orchestrator.models.base import Name, Reply, Request, Seconds


class NewSnapshot(Request):
    id: Name | None = None
    expires_in: Seconds | None = Field(None, description="By default it is kept until it is deleted.")


class Snapshot(Reply):
    id: str
    owner: str
    conversation: str
    profile: str
    image: str
    size: int
    """Of its archive, before compression."""
    created_at: datetime
    expires_at: datetime | None


class SnapshotPage(Reply):
    snapshots: list[Snapshot]
    next: str | None
    """Pass as `cursor` for the following page."""
