"""Hooks, which the flow waits for, and webhooks, which only watch."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from orchestrator.models.base import Name, Request, Text

Point = Literal["start", "end", "message", "before_action", "after_action", "error"]
Url = Annotated[str, StringConstraints(pattern=r"^https?://[!-~]+$", max_length=2048)]


class Hook(Request):
    on: list[Point] = Field(min_length=1)
    name: Name | None = Field(None, description="An entry point in the group sandbox_orchestrator.hooks.")
    url: Url | None = None
    secret: Name | None = Field(None, description="The stored secret that signs calls to `url`.")
    timeout: float = Field(10, gt=0, le=600)

    @model_validator(mode="after")
    def _one_handler(self) -> Self:
        if bool(self.name) == bool(self.url) or bool(self.url) != bool(self.secret):
            raise ValueError("give either `name`, or `url` and `secret`")
        return self


class Decision(Request):
    """What a hook answers. With `rewrite`, the field that its point is about holds the new value."""

    decision: Literal["allow", "rewrite", "deny"] = "allow"
    reason: Annotated[Text, Field(max_length=4096)] | None = None
    action: dict[str, Any] | None = None
    observation: dict[str, Any] | None = None
    message: dict[str, Any] | None = None


class Webhook(Request):
    url: Url
    secret: Name
    kinds: list[Name] | None = Field(None, description="The kinds of event to send. By default all.")
