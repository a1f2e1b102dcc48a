"""The network of sandboxes that go out directly. They cannot reach each other on it."""

import asyncio
from contextlib import suppress

from orchestrator.backends.base import INSTALLATION_LABEL
from orchestrator.backends.docker import manifest
from orchestrator.backends.docker.engine import Engine, filters, unless
from orchestrator.errors import EngineUnavailable, SandboxFailed

_APART = {"com.docker.network.bridge.enable_icc": "false"}


class DirectNetwork:
    def __init__(self, engine: Engine, installation: str) -> None:
        self._engine = engine
        self._name = manifest.network_name(installation)
        self._labels = {INSTALLATION_LABEL: installation}
        self._lock = asyncio.Lock()
        self._used = False

    async def ensure(self) -> None:
        async with self._lock:
            if not (found := await self._engine.find(f"/networks/{self._name}")):
                body = {"Name": self._name, "CheckDuplicate": True, "Labels": self._labels, "Options": _APART}
                with unless(409):
                    await self._engine.call("POST", "/networks/create", json=body)
                found = await self._engine.call("GET", f"/networks/{self._name}")
        if (
            not (self._labels | _APART).items()
            <= ((found["Labels"] or {}) | (found["Options"] or {})).items()
        ):
            raise SandboxFailed(f"The Docker network {self._name} is not the one we made. Remove it.")
        self._used = True

    async def close(self) -> None:
        """Remove it if no container is left. The engine would not count stopped ones, which still need it."""
        if self._used:
            with suppress(EngineUnavailable):
                users = {"all": 1} | filters(network=[self._name])
                if not await self._engine.call("GET", "/containers/json", params=users):
                    await self._engine.call("DELETE", f"/networks/{self._name}")
