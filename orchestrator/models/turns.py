"""Messages, the turns that carry them to the agent, and the agent's own events."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue, StringConstraints

from orchestrator.models.base import Name, Reply, Request, Seconds, Seq, Text, TimeZone
from orchestrator.models.events import Event

_CLOCK = r"([01][0-9]|2[0-3]):[0-5][0-9]"
MAX_MESSAGE = 65536
Mode = Literal["collect", "followup", "steer", "steer-backlog", "interrupt"]


class InboxOptions(Request):
    cap: int = Field(100, ge=2, le=1000)
    overflow: Literal["refuse", "drop_oldest", "digest"] = "refuse"
    debounce: float = Field(0.2, ge=0, le=60)
    lease: Seconds = 60


class Heartbeat(Request):
    every: Annotated[Seconds, Field(ge=1)] = 1800
    active_hours: Annotated[str, StringConstraints(pattern=f"^{_CLOCK}-{_CLOCK}$")] | None = None
    timezone: TimeZone = "UTC"


class NewMessage(Request):
    id: Name | None = None
    text: Annotated[Text, Field(max_length=MAX_MESSAGE)]
    mode: Mode = "collect"


class Message(Reply):
    id: str
    text: str
    mode: Mode
    seq: int
    origin: Literal["client", "heartbeat", "cron", "child", "digest"] = "client"


class Appended(Reply):
    id: str
    seq: int


class Turn(Reply):
    id: str
    seq: int
    attempt: int
    messages: list[Message]
    lease: float
    """Seconds without a renewal or an action after which it is offered again."""
    events: list[Event] = []
    """From the second attempt on: what has happened since the turn first began."""
    more: bool = False
    """`events` is cut short. The log has the rest."""


class TurnEnd(Request):
    reply: Annotated[Text, Field(max_length=1 << 20)] | None = None
    attempt: int | None = None


class TurnState(Reply):
    id: str
    open: bool


class AgentEvent(Request):
    id: Name | None = None
    kind: Literal["thought", "message", "finish"]
    text: Text = ""
    data: dict[Text, JsonValue] | None = None
    cause: Seq | None = None
