"""Secrets, and the master key that protects them."""

from fastapi import APIRouter, Request

from orchestrator.api.services import Id, as_role, caller
from orchestrator.egress.rules import check_destinations
from orchestrator.errors import Forbidden
from orchestrator.models.secrets import Secret, SecretList, SecretStored, SecretUpdate

router = APIRouter(prefix="/v1", tags=["secrets"])


@router.put("/secrets/{name}")
async def put_secret(request: Request, name: Id, body: SecretUpdate) -> SecretStored:
    """Again is a rotation, in force for every action and request that begins after it returns."""
    vault, key = as_role(request, "rotate").context.vault, caller(request)
    if key.role == "rotate" and (name not in key.secrets or "hosts" in body.model_fields_set):
        raise Forbidden(f"Your key may only give new values to: {', '.join(key.secrets) or 'no secret'}.")
    check_destinations(body.hosts or (), binding=True)
    return await vault.put(name, body, rotate_only=key.role == "rotate")


@router.get("/secrets")
async def list_secrets(request: Request) -> SecretList:
    return SecretList(secrets=as_role(request).context.vault.summaries())


@router.get("/secrets/{name}")
async def audit_secret(request: Request, name: Id) -> Secret:
    return await as_role(request).context.vault.audit(name)


@router.delete("/secrets/{name}")
async def revoke_secret(request: Request, name: Id) -> Secret:
    vault = as_role(request).context.vault
    await vault.revoke(name)
    return await vault.audit(name)


@router.post("/master-key/rotate")
async def rotate_master_key(request: Request) -> dict[str, str]:
    return {"key_file": str(await as_role(request).master_key.rotate())}
