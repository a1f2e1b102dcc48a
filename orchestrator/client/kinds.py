"""What the groups of action methods share."""

from typing import Any, TypedDict

from orchestrator.client.actions import Actions
from orchestrator.models.actions import Observation


class Identified(TypedDict, total=False):
    id: str | None


class Timed(Identified, total=False):
    timeout: float | None


async def act(handle: Actions, kind: str, /, **fields: Any) -> Observation:
    return await Actions.act(handle, {"kind": kind, **fields})
