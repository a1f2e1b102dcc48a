"""What a stream carries: events, which are in the log, and live output, which is not."""

from datetime import datetime
from typing import Any, Literal

from orchestrator.models.base import Reply


class Event(Reply):
    seq: int
    id: str
    kind: str
    source: Literal["client", "orchestrator", "sandbox", "agent", "hook", "trigger"]
    cause: int | None
    time: datetime
    data: dict[str, Any]


class EventPage(Reply):
    events: list[Event]
    more: bool


class Output(Reply):
    """A masked piece of a running action's output."""

    transient: Literal[True] = True
    action_id: str
    stream: Literal["stdout", "stderr"]
    offset: int
    """Where to resume: the stream's length in bytes, up to the end of this piece."""
    skipped: int = 0
    """Bytes just before this piece that were no longer kept."""
    text: str = ""
    base64: str | None = None
    """The exact bytes, in place of `text`, when `raw=true` was asked for."""
