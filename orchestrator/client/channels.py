"""A conversation's WebSocket routes: its terminal, and TCP to its ports."""

import asyncio
import json
from contextlib import suppress
from typing import Any

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidHandshake, InvalidStatus

from orchestrator.client.errors import ConnectionLost, Unreachable
from orchestrator.client.lifecycle import Handle
from orchestrator.errors import OrchestratorError


def _error(reply: Any) -> OrchestratorError:
    return OrchestratorError.from_code(reply["error"]["code"], reply["error"]["message"])


async def open_channel(conversation: Handle, route: str) -> ClientConnection:
    if not (endpoint := conversation._session.pool.locator.find()):
        raise Unreachable("The local server has stopped.")
    url = endpoint.url
    try:
        return await connect(
            f"ws{str(url).removeprefix('http')}{conversation._path}{route}",
            additional_headers=[(n.decode(), v.decode()) for n, v in endpoint.headers if n != b"Host"],
            ssl=url.tls,
            proxy=True if url.proxy else None,
            compression=None,
            open_timeout=None,  # A paused conversation has to be woken first.
            ping_timeout=None,  # An answer waits behind data that nobody reads yet.
            close_timeout=1,
        )
    except InvalidStatus as refusal:
        with suppress(ValueError, KeyError, TypeError):
            raise _error(json.loads(refusal.response.body)) from None
        raise Unreachable(
            f"{url} refused a WebSocket: {refusal}. Does a proxy on the way allow them?"
        ) from None
    except (InvalidHandshake, OSError) as error:
        raise Unreachable(f"Cannot open a WebSocket to {url}: {error}") from None


async def receive(channel: ClientConnection) -> bytes | dict[str, Any]:
    """Bytes of the stream, or a message about it. An error message is raised."""
    try:
        message = await channel.recv()
    except ConnectionClosed:
        raise ConnectionLost("The connection to the sandbox was cut.") from None
    if isinstance(message, bytes):
        return message
    fields: dict[str, Any] = json.loads(message)
    if "error" in fields:
        raise _error(fields)
    return fields


async def carry(
    conversation: Handle, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Joins a local connection to that port in the sandbox, until both directions have ended."""
    async with await open_channel(conversation, f"/ports/{port}") as channel:

        async def inwards() -> None:
            with suppress(ConnectionClosed):
                try:
                    while data := await reader.read(256 << 10):
                        await channel.send(data)
                    await channel.send(b"")
                except OSError:
                    await channel.close()

        sending = asyncio.create_task(inwards())
        closed = asyncio.create_task(channel.wait_closed())
        try:
            while isinstance(data := await receive(channel), bytes) and data:
                writer.write(data)
                await writer.drain()
            writer.write_eof()
            await asyncio.wait((sending, closed), return_when=asyncio.FIRST_COMPLETED)
        finally:
            sending.cancel()
            closed.cancel()
