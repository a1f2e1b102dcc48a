"""One attempt at one request, on a pooled connection. Every failure becomes an OrchestratorError."""

import json
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from orchestrator.client.connections import Body, Broken, Connection, Headers, NotSent, WholeFile
from orchestrator.client.endpoints import Endpoint, Locator
from orchestrator.client.errors import ConnectionLost, Unreachable
from orchestrator.client.local import Address
from orchestrator.client.runtimes import Runtime
from orchestrator.errors import ConfigError, OrchestratorError, OverCapacity, TooLarge, Unauthorized

MAX_IDLE = 1000
# What a reply that is not the service's own means: an ingress sent it.
_BY_STATUS: dict[int, type[OrchestratorError]] = {
    401: Unauthorized,
    413: TooLarge,
    429: OverCapacity,
    502: ConnectionLost,
    503: ConnectionLost,
    504: ConnectionLost,
}


def _broken(error: Broken, endpoint: Endpoint) -> OrchestratorError:
    cause = str(error).rstrip(".")
    if isinstance(error, NotSent):
        return Unreachable(f"Cannot reach {endpoint.url}: {cause}. Check the URL, and that the server runs.")
    return ConnectionLost(f"Lost the connection to {endpoint.url}: {cause}.")


class Exchange:
    """A reply being read. Its connection returns to the pool if it was read to the end, else is closed."""

    status = 0

    def __init__(self, pool: "Pool", endpoint: Endpoint, connection: Connection) -> None:
        self._pool, self._endpoint, self._connection = pool, endpoint, connection
        self._open = True

    async def send(
        self, method: str, target: str, headers: Headers, body: Body, timeout: float | None
    ) -> None:
        framing = (
            (b"Content-Length", b"%d" % len(body))
            if isinstance(body, bytes | WholeFile)
            else (b"Transfer-Encoding", b"chunked")
        )
        try:
            headers = (*self._endpoint.headers, *headers, framing)
            self.status = await self._connection.send(method, target, headers, body, timeout)
            self._pool.answered = True
            if self.status >= 300:
                raise self._refusal(await self.read_all())
        except BaseException as error:
            await self.close()
            if isinstance(error, Broken):
                raise _broken(error, self._endpoint) from error
            raise

    def _refusal(self, body: bytes) -> OrchestratorError:
        try:
            problem = json.loads(body)["error"]
            return OrchestratorError.from_code(problem["code"], problem["message"])
        except (ValueError, LookupError, TypeError):
            return _BY_STATUS.get(self.status, OrchestratorError)(
                f"{self._endpoint.url} answered HTTP {self.status}, which did not come from the service. "
                f"Check the URL and any proxy in between. It said: {body[:200].decode(errors='replace')!r}"
            )

    async def read(self) -> bytes | None:
        """The next piece, or None at the end."""
        try:
            piece = await self._connection.read()
        except Broken as error:
            raise _broken(error, self._endpoint) from error
        if piece is None:
            self._open = not self._pool.keep(self._endpoint, self._connection)
            await self.close()
        return piece

    async def read_all(self) -> bytes:
        pieces = []
        while (piece := await self.read()) is not None:
            pieces.append(piece)
        return b"".join(pieces)

    async def close(self) -> None:
        if self._open:
            self._open = False
            await self._connection.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class Pool:
    """Has no limit on connections in use, so a cancel never waits behind the actions that it is to end."""

    def __init__(self, locator: Locator, runtime: Runtime, on_progress: Callable[[str], None] | None) -> None:
        self.locator, self._runtime, self._on_progress = locator, runtime, on_progress
        self.answered = False
        self._closed = False
        self._owner: object = None
        self._idle: deque[tuple[Endpoint, Connection]] = deque()
        self._attended: Address | None = None
        self._presence: Exchange | None = None

    async def send(
        self, method: str, target: str, headers: Headers = (), body: Body = b"", timeout: float | None = None
    ) -> Exchange:
        if self._closed:
            raise ConfigError("This client is closed. Make a new one.")
        exchange = Exchange(self, *(await self._take() or await self._dial()))
        await exchange.send(method, target, headers, body, timeout)
        return exchange

    def keep(self, endpoint: Endpoint, connection: Connection) -> bool:
        if self._closed or len(self._idle) >= MAX_IDLE:
            return False
        self._idle.append((endpoint, connection))
        return True

    async def close(self) -> None:
        self._closed = True
        while idle := await self._take():
            await idle[1].close()
        if self._presence:
            await self._presence.close()

    async def _take(self) -> tuple[Endpoint, Connection] | None:
        if (owner := self._runtime.owner()) != self._owner:
            self._owner, self._idle, self._attended, self._presence = owner, deque(), None, None
        while True:
            try:
                endpoint, connection = self._idle.pop()
            except IndexError:
                return None
            if connection.is_reusable():
                return endpoint, connection
            await connection.close()

    async def _dial(self) -> tuple[Endpoint, Connection]:
        started = False
        if (endpoint := self.locator.find()) is None:
            address, started = await self._runtime.offload(self.locator.server.start)
            endpoint = self.locator.at(address)
        if self.locator.url is None and endpoint.local != self._attended:
            self.answered, self._attended = True, endpoint.local
            with suppress(OrchestratorError):  # The request itself will meet the same error.
                await self._attend(endpoint, started)
        return endpoint, await self._connect(endpoint)

    async def _connect(self, endpoint: Endpoint) -> Connection:
        try:
            connection = await self._runtime.connect(endpoint.url)
        except Broken as error:
            raise _broken(error, endpoint) from error
        # Had the server died meanwhile, anyone might be listening on its port.
        if endpoint.local and endpoint.local != self.locator.server.find():
            await connection.close()
            raise Unreachable(f"The local server at {endpoint.url} has stopped.")
        return connection

    async def _get(self, endpoint: Endpoint, target: str) -> Exchange:
        exchange = Exchange(self, endpoint, await self._connect(endpoint))
        await exchange.send("GET", target, (), b"", None)
        return exchange

    async def _attend(self, endpoint: Endpoint, started: bool) -> None:
        """Holds a request open, so that a server that exits when idle stays for as long as this client."""
        previous, self._presence = self._presence, await self._get(endpoint, "/v1/presence")
        if previous:
            await previous.close()
        if started and self._on_progress:
            async with await self._get(endpoint, "/v1/info") as reply:
                info = json.loads(await reply.read_all())
            self._on_progress(f"Started a local server, backend: {info['backend_reason']}")
