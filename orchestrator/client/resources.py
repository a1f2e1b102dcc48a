"""Secrets, profiles and keys."""

import builtins
from collections.abc import Sequence
from datetime import datetime
from types import EllipsisType
from typing import Any, Literal

from orchestrator.client.session import Session, given, segment
from orchestrator.client.twins import Awaiting, Blocking, operation
from orchestrator.models.keys import IssuedKey, Key, KeyList
from orchestrator.models.profiles import Profile, ProfileList
from orchestrator.models.secrets import Secret, SecretList, SecretStored


class Resource:
    def __init__(self, session: Session) -> None:
        self._session = session


class SecretMethods(Resource):
    @operation
    async def put(
        self,
        name: str,
        value: str,
        *,
        hosts: Sequence[str] | EllipsisType | None = ...,
        expires_at: datetime | str | None = None,
    ) -> SecretStored:
        """Stores a new version. Left out, `hosts` stay as they were; None unbinds."""
        body = given({"value": value, "expires_at": expires_at})
        if hosts is not ...:
            body["hosts"] = hosts
        path = f"/v1/secrets/{segment(name)}"
        return await self._session.call(SecretStored, "PUT", path, body, idempotent=False)

    @operation
    async def get(self, name: str) -> Secret:
        """Its versions and who received each, never a value."""
        return await self._session.call(Secret, "GET", f"/v1/secrets/{segment(name)}")

    @operation
    async def list(self) -> builtins.list[Secret]:
        return (await self._session.call(SecretList, "GET", "/v1/secrets")).secrets

    @operation
    async def revoke(self, name: str) -> Secret:
        return await self._session.call(Secret, "DELETE", f"/v1/secrets/{segment(name)}")


class ProfileMethods(Resource):
    @operation
    async def put(self, name: str, /, **fields: Any) -> Profile:
        """Replaces the whole profile. The fields are those of `Profile`."""
        return await self._session.call(Profile, "PUT", f"/v1/profiles/{segment(name)}", fields)

    @operation
    async def get(self, name: str) -> Profile:
        return await self._session.call(Profile, "GET", f"/v1/profiles/{segment(name)}")

    @operation
    async def list(self) -> dict[str, Profile]:
        return (await self._session.call(ProfileList, "GET", "/v1/profiles")).profiles

    @operation
    async def delete(self, name: str) -> None:
        await self._session.send("DELETE", f"/v1/profiles/{segment(name)}", idempotent=False)


class KeyMethods(Resource):
    @operation
    async def create(
        self,
        owner: str,
        role: Literal["admin", "user", "rotate", "monitor"] = "user",
        *,
        profiles: Sequence[str] | None = None,
        quota: int | None = None,
        secrets: Sequence[str] | None = None,
    ) -> IssuedKey:
        """The result's `key` is shown this once."""
        body = given({"owner": owner, "role": role, "profiles": profiles, "quota": quota, "secrets": secrets})
        return await self._session.call(IssuedKey, "POST", "/v1/keys", body, idempotent=False)

    @operation
    async def list(self) -> builtins.list[Key]:
        return (await self._session.call(KeyList, "GET", "/v1/keys")).keys

    @operation
    async def revoke(self, id: str) -> Key:
        return await self._session.call(Key, "DELETE", f"/v1/keys/{segment(id)}")


class Secrets(SecretMethods, Blocking): ...


class AsyncSecrets(SecretMethods, Awaiting): ...


class Profiles(ProfileMethods, Blocking): ...


class AsyncProfiles(ProfileMethods, Awaiting): ...


class Keys(KeyMethods, Blocking): ...


class AsyncKeys(KeyMethods, Awaiting): ...
