"""Profiles."""

from fastapi import APIRouter, Request

from orchestrator.api.services import Id, as_role, caller
from orchestrator.errors import Forbidden, InvalidRequest
from orchestrator.models.profiles import Profile, ProfileList

router = APIRouter(prefix="/v1/profiles", tags=["profiles"])


def _may_read(request: Request, name: str) -> bool:
    return caller(request).role == "admin" or name in caller(request).profiles


@router.put("/{name}")
async def put_profile(request: Request, name: Id, body: Profile) -> Profile:
    """Replaces it whole. `secrets`, `network.allow` and `env` also reach its running conversations."""
    context = as_role(request).context
    for variable, value in body.env.items():
        for secret in context.vault.latest.values():
            if not secret.revoked_at and secret.value.strip() in value:
                raise InvalidRequest(
                    f"env.{variable} holds the value of the secret {secret.name}, and `env` is stored in "
                    "clear. Name it in `secrets` instead."
                )
    await context.profiles.put(name, body)
    return body


@router.get("")
async def list_profiles(request: Request) -> ProfileList:
    known = as_role(request, "user").context.profiles.by_name
    return ProfileList(profiles={name: known[name] for name in sorted(known) if _may_read(request, name)})


@router.get("/{name}")
async def get_profile(request: Request, name: Id) -> Profile:
    profiles = as_role(request, "user").context.profiles
    if not _may_read(request, name):
        raise Forbidden(f"Your key does not list the profile {name}.")
    return profiles.get(name)


@router.delete("/{name}")
async def delete_profile(request: Request, name: Id) -> Profile:
    profiles = as_role(request).context.profiles
    profile = profiles.get(name)
    await profiles.delete(name)
    return profile
