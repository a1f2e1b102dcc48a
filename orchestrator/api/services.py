"""What the routes work with, and the parameters that they share."""

from dataclasses import dataclass
from typing import Annotated, cast

from fastapi import Path, Query, Request
from starlette.requests import HTTPConnection

from orchestrator.conversations.context import Context
from orchestrator.conversations.registry import Registry
from orchestrator.conversations.service import Conversations
from orchestrator.conversations.sweep import Sweeper
from orchestrator.models.base import Name
from orchestrator.models.keys import Key
from orchestrator.secrets.api_keys import ApiKeys, require_role
from orchestrator.secrets.cipher import MasterKey
from orchestrator.triggers.schedules import Schedules


@dataclass
class Services:
    context: Context
    conversations: Conversations
    registry: Registry
    sweeper: Sweeper
    schedules: Schedules
    keys: ApiKeys
    master_key: MasterKey
    installation: str
    backend_reason: str


Id = Annotated[Name, Path()]
Wait = Annotated[float, Query(ge=0, le=3600, description="Seconds to wait before answering 202.")]


def services(request: HTTPConnection) -> Services:
    return cast(Services, request.scope["services"])


def caller(request: HTTPConnection) -> Key:
    return cast(Key, request.scope["auth"])


def as_role(request: Request, *roles: str) -> Services:
    """The services, for an admin or one of these roles."""
    require_role(caller(request), *roles)
    return services(request)


def wants_stream(request: Request) -> bool:
    return "text/event-stream" in request.headers.get("accept", "")
