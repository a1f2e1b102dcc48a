"""What the service reports about itself."""

from typing import Literal

from orchestrator.models.base import Reply
from orchestrator.models.conversations import Check


class Info(Reply):
    version: str
    installation: str
    backend: str
    backend_reason: str
    """Why this backend is in use, as a sentence."""
    default_image: str
    checks: list[Check]


class Difference(Reply):
    kind: Literal[
        "stray_sandbox", "missing_sandbox", "stray_workspace", "unknown_workspace", "missing_workspace"
    ]
    name: str
    conversation: str | None = None
    detail: str


class Verification(Reply):
    differences: list[Difference]
    sandboxes: int
    workspaces: int
