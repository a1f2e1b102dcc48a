"""An address for a server in a sandbox."""

from datetime import datetime

from pydantic import Field

from orchestrator.models.base import Reply, Request


class NewPreview(Request):
    port: int = Field(ge=1, le=65535)
    expires_in: float = Field(3600, gt=0, le=7 * 86400)


class Preview(Reply):
    url: str
    """Whoever has it can use the server, until it expires."""
    port: int
    expires_at: datetime
