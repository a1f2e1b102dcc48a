"""The inbox and its turns."""

from fastapi import APIRouter, Request, Response

from orchestrator.api.services import Id, Wait, caller, services
from orchestrator.api.streaming import json_reply
from orchestrator.models.base import Name
from orchestrator.models.turns import Appended, NewMessage, Turn, TurnEnd, TurnState

router = APIRouter(prefix="/v1/conversations/{id}", tags=["turns"])


@router.post("/messages")
async def post_message(request: Request, id: Id, body: NewMessage) -> Appended:
    async with services(request).conversations.use(caller(request), id) as held:
        return await held.turns.post(body)


@router.post(
    "/turns", response_model=Turn, responses={204: {"description": "No turn within `wait` seconds."}}
)
async def claim_turn(request: Request, id: Id, wait: Wait = 0, claim: Name | None = None) -> Response:
    """`claim` is an id for this request, which makes it safe to repeat."""
    async with services(request).conversations.use(caller(request), id) as held:
        turn = await held.turns.claim(wait, claim, request.is_disconnected)
    return json_reply(turn) if turn else Response(status_code=204)


@router.post("/turns/{turn}/renew")
async def renew_turn(request: Request, id: Id, turn: Id, attempt: int | None = None) -> TurnState:
    async with services(request).conversations.use(caller(request), id) as held:
        return await held.turns.renew(turn, attempt)


@router.post("/turns/{turn}/finish")
async def finish_turn(request: Request, id: Id, turn: Id, body: TurnEnd | None = None) -> TurnState:
    async with services(request).conversations.use(caller(request), id) as held:
        return await held.turns.finish(turn, body or TurnEnd())
