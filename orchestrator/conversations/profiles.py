"""The stored profiles, and what a create may make of one."""

import posixpath
import time
from collections import Counter
from pathlib import Path, PurePosixPath
from typing import Any

from sqlalchemy import Connection, delete, insert

from orchestrator.backends.base import Limits
from orchestrator.config import Settings
from orchestrator.conversations.record import Placement, Terms
from orchestrator.egress.rules import check_destinations
from orchestrator.errors import Forbidden, InvalidRequest, ProfileNotFound
from orchestrator.hooks.chain import installed
from orchestrator.models.conversations import NewConversation
from orchestrator.models.profiles import DEFAULT_PROFILE, Mount, Profile, Resources
from orchestrator.store.catalog import Catalog, Rows
from orchestrator.store.tables import profiles

DEFAULT_LIMITS = {"memory": 4 << 30, "cpus": 2.0, "processes": 2048, "disk": 20 << 30}
_RESERVED = ("/.sandbox", "/proc", "/sys", "/dev")


class Profiles:
    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        self._settings, self._catalog = settings, catalog
        self.by_name = {DEFAULT_PROFILE: Profile()}
        catalog.mirror(profiles, self._apply)

    def _apply(self, rows: Rows) -> None:
        for row in rows:
            if row.document:
                self.by_name[row.name] = Profile.model_validate_json(row.document)
            else:
                self.by_name.pop(row.name, None)
        self.by_name.setdefault(DEFAULT_PROFILE, Profile())

    def get(self, name: str) -> Profile:
        if name not in self.by_name:
            raise ProfileNotFound(
                f"There is no profile {name}. Make it with `sandboxctl profile set {name}`."
            )
        return self.by_name[name]

    async def put(self, name: str, profile: Profile) -> None:
        check_destinations(profile.network.allow)
        for hook in profile.hooks:
            if hook.name:
                installed(hook.name)
        if both := sorted(profile.env.keys() & profile.secret_names().keys()):
            raise InvalidRequest(f"{both[0]} is in both `env` and `secrets`. Keep one.")
        if profile.timeout > profile.max_timeout:
            raise InvalidRequest(
                f"timeout, {profile.timeout:g} s, is above max_timeout. Lower it, or raise that."
            )
        self.placement(profile, "", profile.resources)
        await self._save(name, profile.model_dump_json())

    async def delete(self, name: str) -> None:
        """Its running conversations go on, with no secrets and no network."""
        self.get(name)
        await self._save(name, None)

    async def _save(self, name: str, document: str | None) -> None:
        def save(db: Connection, revision: int) -> None:
            db.execute(delete(profiles).where(profiles.c.name == name))
            db.execute(insert(profiles).values(name=name, document=document, revision=revision))

        await self._catalog.change(save)

    def image_name(self, profile: Profile) -> str | None:
        return profile.image or self._settings.image

    def placement(self, profile: Profile, image: str, asked: Resources | None = None) -> Placement:
        limits: dict[str, Any] = DEFAULT_LIMITS | profile.resources.model_dump(exclude_none=True)
        bounds = limits | profile.max_resources.model_dump(exclude_none=True)
        for name, value in (asked or Resources()).model_dump(exclude_none=True).items():
            limits[name] = _within(f"resources.{name}", value, bounds[name], "max_resources")
        workdir = _inside_sandbox(profile.workdir)
        mounts = tuple(map(self._mount, profile.mounts))
        target, uses = Counter([workdir, *(mount.target for mount in mounts)]).most_common(1)[0]
        if uses > 1:
            raise InvalidRequest(f"{target} is the place of two things among workdir and mounts. Move one.")
        return Placement(
            image=image,
            user=profile.user,
            workdir=workdir,
            limits=Limits(**limits),
            direct_network=profile.network.mode == "direct",
            runtime=profile.runtime,
            mounts=mounts,
            kubernetes=profile.kubernetes,
        )

    def _mount(self, mount: Mount) -> Mount:
        source, state = Path(mount.source).resolve(), self._settings.state_dir.resolve()
        if not any(source.is_relative_to(root.expanduser().resolve()) for root in self._settings.mountable):
            raise Forbidden(
                f"{source} may not be mounted. The operator can list it in the setting `mountable`."
            )
        if source.is_relative_to(state) or state.is_relative_to(source):
            raise Forbidden(f"{source} overlaps the service's state folder, which no sandbox may see.")
        return Mount(source=str(source), target=_inside_sandbox(mount.target), writable=mount.writable)


def terms(profile: Profile, request: NewConversation, *, can_idle: bool) -> Terms:
    check_destinations(request.allow)
    usual = None if request.lasting else profile.lifetime
    lifetime = request.max_lifetime or min(filter(None, (usual, profile.max_lifetime)), default=None)
    if lifetime and profile.max_lifetime:
        _within("max_lifetime", lifetime, profile.max_lifetime, "max_lifetime")
    return Terms(
        timeout=_within("timeout", request.timeout or profile.timeout, profile.max_timeout, "max_timeout"),
        max_timeout=profile.max_timeout,
        allow=request.allow,
        idle_pause=profile.idle_pause if can_idle else None,
        expires_at=lifetime and time.time() + lifetime,
        retention=profile.retention,
        abandon_after=request.abandon_after,
        inbox=profile.inbox,
        hooks=profile.hooks,
    )


def _within(name: str, value: float, bound: float, setting: str) -> float:
    if value > bound:
        raise InvalidRequest(
            f"{name}, {value}, is above the profile's bound of {bound}. Lower it, or raise {setting}."
        )
    return value


def _inside_sandbox(path: str) -> str:
    path = posixpath.normpath("/" + path.lstrip("/"))
    if path == "/" or any(PurePosixPath(path).is_relative_to(reserved) for reserved in _RESERVED):
        raise InvalidRequest(f"{path} cannot be a workdir or a mount's target. Choose another folder.")
    return path
