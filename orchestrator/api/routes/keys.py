"""API keys and conversation tokens."""

from fastapi import APIRouter, Request

from orchestrator.api.services import Id, as_role, caller
from orchestrator.errors import InvalidRequest
from orchestrator.models.keys import IssuedKey, Key, KeyList, NewKey

router = APIRouter(prefix="/v1", tags=["keys"])


@router.post("/keys")
async def create_key(request: Request, body: NewKey) -> IssuedKey:
    keys = as_role(request).keys
    if body.role == "admin" and (body.profiles or body.secrets):
        raise InvalidRequest("An admin key cannot be limited. Give it the role user or rotate.")
    return await keys.issue(**body.model_dump(exclude=None if body.role == "user" else {"quota"}))


@router.get("/keys")
async def list_keys(request: Request) -> KeyList:
    return KeyList(keys=as_role(request).keys.issued())


@router.delete("/keys/{key_id}")
async def revoke_key(request: Request, key_id: Id) -> Key:
    return await as_role(request).keys.revoke(key_id)


@router.post("/conversations/{id}/tokens")
async def create_token(request: Request, id: Id) -> IssuedKey:
    """A key that can act in this conversation, and do nothing else."""
    services, issuer = as_role(request, "user"), caller(request)
    return await services.keys.issue_token(issuer, await services.conversations.get(issuer, id))
