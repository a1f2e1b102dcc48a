"""One client, on stdin and stdout."""

import asyncio
import os

from mcp.server.stdio import stdio_server

from orchestrator.integrations.mcp.seats import Seat, Wanted
from orchestrator.integrations.mcp.server import serve, stop_signal, until_either


async def run(wanted: Wanted) -> None:
    seat, stopped = Seat(wanted), stop_signal()

    async def talk() -> None:
        async with stdio_server() as streams:
            await serve(seat, bool(wanted.name), streams)

    talking = asyncio.create_task(talk())
    await until_either(talking, stopped)
    talking.cancel()
    await seat.close()
    if stopped.done():
        # The SDK reads stdin in a thread that cannot be stopped, and an ordinary exit would wait for it.
        os._exit(128 + stopped.result())
    try:
        talking.result()
    except* BrokenPipeError:
        pass  # The client has gone.
