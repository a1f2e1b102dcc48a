"""Two-way streams into a sandbox: to one of its ports, or to a shell on a terminal. They skip the lane."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from pydantic_core import to_json

from action_executor.protocol import FRAME, SHELL_DATA, SHELL_EXIT, SHELL_RESIZE, SHELL_START
from orchestrator.conversations.held import Held
from orchestrator.conversations.observations import is_harmless
from orchestrator.errors import OrchestratorError, SecretUnavailable
from orchestrator.executor_client.connection import BadReply, Lost

# How long a few bytes that may be the start of a secret, or just an echo, are held back.
_ECHO_SECONDS = 0.004


@asynccontextmanager
async def port(held: Held, number: int) -> AsyncIterator[socket.socket]:
    async with held.link.use() as executor:
        with await executor.tunnel(f"/ports/{number}") as stream:
            yield stream


@asynccontextmanager
async def streams(stream: socket.socket) -> AsyncIterator[tuple[asyncio.StreamReader, asyncio.StreamWriter]]:
    reader, writer = await asyncio.open_connection(sock=stream.dup(), limit=256 << 10)
    try:
        yield reader, writer
    finally:
        writer.transport.abort()


async def log(held: Held, kind: str, data: dict[str, object], cause: int | None = None) -> int:
    async with held.ledger.change() as change:
        return change.append(kind, "client", data, cause)


class Shell:
    def __init__(self, held: Held, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._vault, self._reader, self._writer = held.context.vault, reader, writer
        self.exit_code: int | None = None

    async def send(self, kind: int, payload: bytes) -> None:
        self._writer.write(FRAME.pack(kind, len(payload)) + payload)
        await self._writer.drain()

    async def type(self, keys: bytes) -> None:
        await self.send(SHELL_DATA, keys)

    async def resize(self, rows: int, columns: int) -> None:
        await self.send(SHELL_RESIZE, to_json({"rows": rows, "columns": columns}))

    async def _frame(self, patience: float | None) -> tuple[int, bytes]:
        try:
            async with asyncio.timeout(patience):
                kind, length = FRAME.unpack(await self._reader.readexactly(FRAME.size))
        except TimeoutError:
            return SHELL_DATA, b""
        if length > 1 << 20:
            raise BadReply("a frame of the terminal is too long")
        return kind, await self._reader.readexactly(length)

    async def output(self) -> AsyncIterator[bytes]:
        """Until the shell ends. Secrets become stars, which leaves the screen's layout as it is."""
        stream = self._vault.masker.blanking_stream(EVERY_SECRET)
        while True:
            maybe_an_echo = stream.withheld and is_harmless(stream.withheld)
            try:
                kind, data = await self._frame(_ECHO_SECONDS if maybe_an_echo else None)
            except (asyncio.IncompleteReadError, OSError):
                raise Lost("the sandbox closed the terminal") from None
            if kind == SHELL_EXIT:
                self.exit_code = int.from_bytes(data[:1])
                yield stream.flush()
                return
            stream.masker = self._vault.masker
            if shown := stream.feed(data) if data else stream.flush():
                yield shown


class _Everything(frozenset[str]):
    """Also the secrets that are stored while a stream is open."""

    def isdisjoint(self, names: object) -> bool:
        return False


EVERY_SECRET = _Everything()


@asynccontextmanager
async def shell(held: Held, rows: int, columns: int, term: str) -> AsyncIterator[Shell]:
    """Its opening and its end are logged, and what is typed is not."""
    async with held.link.use() as executor:
        entitled = held.link.access.current()
        if entitled.problem:
            raise SecretUnavailable(entitled.problem)
        opened = await log(held, "shell", {"state": "opened"})
        await held.link.access.grant(entitled.shares, opened)
        if entitled.trust and entitled.trust != held.link.trusted:
            await held.link.activate(executor)
        start = {
            "environment": entitled.environment,
            "secrets": entitled.secrets,
            "action": {"rows": rows, "columns": columns, "env": {"TERM": term}},
        }
        with await executor.tunnel("/shell") as stream:
            async with streams(stream) as ends:
                session = Shell(held, *ends)
                try:
                    await session.send(SHELL_START, to_json(start))
                    yield session
                finally:
                    with suppress(OrchestratorError):
                        await log(held, "shell", {"state": "closed", "exit_code": session.exit_code}, opened)
