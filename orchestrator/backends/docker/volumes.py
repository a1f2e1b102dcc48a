"""A workspace's volumes. The container's create makes them; here they are checked, listed and removed."""

import asyncio
import time

from orchestrator.backends.base import INSTALLATION_LABEL, WORKSPACE_LABEL, SandboxSpec
from orchestrator.backends.docker import manifest
from orchestrator.backends.docker.engine import Engine, Json, filters, unless
from orchestrator.backends.docker.manifest import HOME_SUFFIX, IMPOSTOR_LABEL
from orchestrator.errors import EngineUnavailable, IdentityMismatch

_SIZES_SECONDS = 60
# From this many checks at once, as after a restart, one listing is cheaper than a call for each volume.
_CROWD = 4


class Workspaces:
    def __init__(self, engine: Engine, installation: str) -> None:
        self._engine, self._installation = engine, installation
        self._sizes: dict[str, int] = {}
        self._sizes_expire = 0.0
        self._checks = 0
        self._listing = asyncio.Lock()
        self._listed: dict[str, Json] = {}
        self._listed_at = 0.0

    def _workspace_of(self, volume: Json | None, label: str = WORKSPACE_LABEL) -> str | None:
        labels = (volume and volume["Labels"]) or {}
        return labels.get(label) if labels.get(INSTALLATION_LABEL) == self._installation else None

    def _is_part(self, volume: Json | None, workspace_id: str) -> bool:
        return workspace_id in (self._workspace_of(volume), self._workspace_of(volume, IMPOSTOR_LABEL))

    async def _find(self, name: str) -> Json | None:
        return await self._engine.find(f"/volumes/{name}")

    async def _list(self) -> dict[str, Json]:
        """Ours, by name, from a listing that began after this call did. Callers who wait share one."""
        asked = time.monotonic()
        async with self._engine.in_time(), self._listing:
            if self._listed_at <= asked:
                began, ours = time.monotonic(), filters(label=[f"{INSTALLATION_LABEL}={self._installation}"])
                volumes = (await self._engine.call("GET", "/volumes", params=ours))["Volumes"] or []
                self._listed, self._listed_at = {volume["Name"]: volume for volume in volumes}, began
            return self._listed

    async def _find_all(self, names: list[str]) -> list[Json | None]:
        self._checks += 1
        try:
            if self._checks > _CROWD and (listed := await self._list()).keys() >= set(names):
                return [listed[name] for name in names]
            return await asyncio.gather(*map(self._find, names))
        finally:
            self._checks -= 1

    async def check(self, spec: SandboxSpec, home: str | None) -> None:
        names = list(manifest.volumes(spec, home).values())
        for name, volume in zip(names, await self._find_all(names), strict=True):
            if volume is None and spec.new_workspace:
                continue
            if volume is None or self._workspace_of(volume, IMPOSTOR_LABEL):
                raise IdentityMismatch(f"The workspace is missing: its volume {name} has been removed.")
            if self._workspace_of(volume) != spec.workspace_id:
                raise IdentityMismatch(
                    f"The workspace was replaced: the volume {name} lacks the labels that it was made with."
                )

    async def names(self) -> dict[str, str]:
        return {
            workspace_id: volume["Name"].removesuffix(HOME_SUFFIX)
            for volume in (await self._list()).values()
            if (workspace_id := self._workspace_of(volume) or self._workspace_of(volume, IMPOSTOR_LABEL))
        }

    async def remove(self, workspace_id: str, name: str) -> None:
        async def remove_part(name: str) -> None:
            if self._is_part(await self._find(name), workspace_id):
                with unless(404):
                    await self._engine.call("DELETE", f"/volumes/{name}")
                if self._is_part(await self._find(name), workspace_id):
                    raise EngineUnavailable(f"The volume {name} is still there after its removal.")

        await asyncio.gather(remove_part(name), remove_part(name + HOME_SUFFIX))

    async def remove_impostors(self, removed_container: Json) -> None:
        """Those that the engine made up for this container in place of a workspace that had gone."""
        for mount in removed_container["HostConfig"].get("Mounts") or []:
            could_be = IMPOSTOR_LABEL in ((mount.get("VolumeOptions") or {}).get("Labels") or {})
            if could_be and self._workspace_of(await self._find(mount["Source"]), IMPOSTOR_LABEL):
                with unless(404, 409):
                    await self._engine.call("DELETE", f"/volumes/{mount['Source']}")

    async def anonymous_bytes(self, container: Json) -> int:
        """In the volumes that its image declares. The engine can only measure all volumes at once."""
        named = {mount["Target"] for mount in container["HostConfig"].get("Mounts") or []}
        names = [
            m["Name"] for m in container["Mounts"] if m["Type"] == "volume" and m["Destination"] not in named
        ]
        if names and time.monotonic() > self._sizes_expire:
            self._sizes_expire = time.monotonic() + _SIZES_SECONDS
            usage = await self._engine.call("GET", "/system/df", params={"type": "volume"})
            self._sizes = {volume["Name"]: volume["UsageData"]["Size"] for volume in usage["Volumes"] or []}
        return sum(max(0, self._sizes.get(name, 0)) for name in names)
