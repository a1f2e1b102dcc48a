"""Cron schedules."""

from datetime import datetime
from typing import Any, Self

from pydantic import Field, model_validator

from orchestrator.models.actions import Action
from orchestrator.models.base import Line, Name, Reply, Request, TimeZone
from orchestrator.models.turns import NewMessage


class NewSchedule(Request):
    cron: Line
    timezone: TimeZone = "UTC"
    message: NewMessage | None = None
    action: Action | None = None
    conversation: Name | None = Field(None, description="Left out, each firing gets a new one.")
    profile: Name | None = None
    parent: Name | None = Field(None, description="Is told when each new conversation ends.")
    keep_workspace: bool = False

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if (self.message is None) == (self.action is None):
            raise ValueError("give either `message` or `action`")
        if self.conversation and (self.profile or self.parent or self.keep_workspace):
            raise ValueError("`profile`, `parent` and `keep_workspace` are for new conversations only")
        return self


class Schedule(Reply):
    name: str
    owner: str
    definition: dict[str, Any]
    """Masked."""
    next_at: datetime | None
    last_at: datetime | None
    last_error: str | None


class ScheduleList(Reply):
    schedules: list[Schedule]
