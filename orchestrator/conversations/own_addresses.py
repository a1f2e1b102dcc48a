"""The service's own endpoints, which no sandbox may reach through the proxy."""

import asyncio
from contextlib import suppress
from urllib.parse import urlsplit

from orchestrator.store.lease import Lease

_PORTS = {"http": 80, "https": 443}


def _endpoint(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    return parts.hostname or "127.0.0.1", parts.port or _PORTS.get(parts.scheme, 5432)


class OwnAddresses:
    """Of the API, of the other replicas, of the database and of the engine."""

    def __init__(self, lease: Lease, urls: list[str]) -> None:
        self._lease, self._urls = lease, urls
        self._resolved: set[tuple[str, int]] = set(map(_endpoint, urls))

    def __call__(self, address: str, port: int) -> bool:
        return (address, port) in self._resolved or (address, port) in map(
            _endpoint, self._lease.replicas.values()
        )

    async def resolve(self) -> None:
        """A name that fails to resolve keeps the addresses that it had."""
        for host, port in map(_endpoint, (*self._urls, *self._lease.replicas.values())):
            with suppress(OSError, TimeoutError):
                found = await asyncio.wait_for(asyncio.get_running_loop().getaddrinfo(host, port), 2)
                self._resolved |= {(str(entry[4][0]), port) for entry in found}

    async def keep_resolving(self) -> None:
        while True:
            await asyncio.sleep(30)
            await self.resolve()
