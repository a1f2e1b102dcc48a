"""A conversation's life."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from orchestrator.api.services import Id, Wait, as_role, caller, services
from orchestrator.api.streaming import json_reply
from orchestrator.conversations.record import Wanted
from orchestrator.models.base import Line, Name
from orchestrator.models.conversations import Conversation, ConversationPage, NewConversation, State

router = APIRouter(prefix="/v1/conversations", tags=["conversations"])
PENDING: dict[str, Any] = {
    "response_model": Conversation,
    "responses": {
        202: {"model": Conversation, "description": "Still under way. Repeat the request to wait on."}
    },
}


@router.post("", **PENDING)
async def create(request: Request, body: NewConversation | None = None, wait: Wait = 10) -> Response:
    conversation = await services(request).conversations.create(
        caller(request), body or NewConversation(), wait
    )
    return json_reply(conversation, 202 if conversation.state == "starting" else 200)


@router.get("")
async def list_conversations(
    request: Request,
    state: State | None = None,
    profile: Name | None = None,
    label: Annotated[list[Line] | None, Query(max_length=64, description="NAME or NAME=VALUE")] = None,
    deleted: Annotated[bool, Query(description="Also those whose workspace is deleted.")] = False,
    cursor: Line | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> ConversationPage:
    return await services(request).conversations.page(
        caller(request),
        state=state,
        profile=profile,
        label=label or [],
        deleted=deleted,
        cursor=cursor,
        limit=limit,
    )


@router.get("/{id}")
async def get(request: Request, id: Id) -> Conversation:
    return await services(request).conversations.get(caller(request), id)


async def _request(
    request: Request, id: str, wanted: Wanted, wait: float, *, purge: bool = False
) -> Response:
    async with services(request).conversations.use(caller(request), id) as held:
        reached = await held.request(wanted, wait, purge=purge)
        return json_reply(held.view(), 200 if reached else 202)


@router.post("/{id}/pause", **PENDING)
async def pause(request: Request, id: Id, wait: Wait = 10) -> Response:
    """Stops the sandbox once the actions accepted so far have ended. Its files stay."""
    return await _request(request, id, "paused", wait)


@router.post("/{id}/resume", **PENDING)
async def resume(request: Request, id: Id, wait: Wait = 10) -> Response:
    return await _request(request, id, "running", wait)


@router.post("/{id}/cancel", **PENDING)
async def cancel(request: Request, id: Id, wait: Wait = 10) -> Response:
    """200 only once the sandbox is observed gone. The workspace stays."""
    return await _request(request, id, "cancelled", wait)


@router.delete("/{id}", **PENDING)
async def delete(
    request: Request,
    id: Id,
    wait: Wait = 10,
    purge: Annotated[bool, Query(description="Its log too.")] = False,
) -> Response:
    as_role(request, "user")
    return await _request(request, id, "deleted", wait, purge=purge)
