"""The service's own endpoints, which no sandbox may reach through the proxy."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import suppress
from urllib.parse import urlsplit

from orchestrator.store.lease import Lease

_PORTS = {"http": 80, "https": 443, "tcp": 2375, "ssh": 22, "postgresql": 5432}


def _endpoints(urls: Iterable[str]) -> Iterator[tuple[str, int]]:
    """A Unix socket has none."""
    for url in urls:
        with suppress(ValueError):
            parts = urlsplit(url)
            if port := parts.port or _PORTS.get(parts.scheme.partition("+")[0]):
                yield parts.hostname or "127.0.0.1", port


class OwnAddresses:
    """Of the API, of the other replicas, of the database and of the engine."""

    def __init__(self, lease: Lease, urls: list[str]) -> None:
        self._lease, self._urls = lease, urls
        self._resolved: set[tuple[str, int]] = set(_endpoints(urls))

    def __call__(self, address: str, port: int) -> bool:
        return (address, port) in self._resolved or (address, port) in _endpoints(
            self._lease.replicas.values()
        )

    async def resolve(self) -> None:
        """A name that fails to resolve keeps the addresses that it had."""
        for host, port in list(_endpoints((*self._urls, *self._lease.replicas.values()))):
            with suppress(OSError, TimeoutError):
                found = await asyncio.wait_for(asyncio.get_running_loop().getaddrinfo(host, port), 2)
                self._resolved |= {(str(entry[4][0]), port) for entry in found}

    async def keep_resolving(self) -> None:
        while True:
            await asyncio.sleep(30)
            await self.resolve()
