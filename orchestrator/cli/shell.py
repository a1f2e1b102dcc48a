"""`shell`: a person's terminal in a conversation."""

import asyncio
import json
import os
import signal
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from typer import Exit
from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from orchestrator import ConversationHandle
from orchestrator.cli import options
from orchestrator.client.channels import open_channel, receive
from orchestrator.client.session import target
from orchestrator.errors import InvalidRequest


def shell(id: options.Id) -> None:
    """Open a terminal in a conversation, beside its actions."""
    if not (os.isatty(0) and os.isatty(1)):
        raise InvalidRequest("`shell` needs a terminal. In a script, use `sandboxctl exec`.")
    with options.connect() as client:
        raise Exit(asyncio.run(_attend(client.attach(id))))


def _size() -> dict[str, int]:
    columns, rows = os.get_terminal_size(1)
    return {"rows": min(max(rows or 24, 2), 500), "columns": min(max(columns or 80, 2), 500)}


@contextmanager
def _raw() -> Iterator[None]:
    modes = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        with suppress(termios.error):  # The terminal is gone.
            termios.tcsetattr(0, termios.TCSADRAIN, modes)


async def _send(channel: ClientConnection, messages: asyncio.Queue[bytes | str]) -> None:
    with suppress(ConnectionClosed):
        while message := await messages.get():
            await channel.send(message)
        await channel.close()


async def _attend(conversation: ConversationHandle) -> int:
    loop, messages = asyncio.get_running_loop(), asyncio.Queue[bytes | str]()

    def typed() -> None:
        try:
            keys = os.read(0, 64 << 10)
        except OSError:
            keys = b""
        messages.put_nowait(keys)
        if not keys:
            loop.remove_reader(0)

    # Images seldom know the terminal's own name, and all know this one.
    term = "dumb" if os.environ.get("TERM") == "dumb" else None
    async with await open_channel(conversation, target("/shell", term=term, **_size())) as channel:
        loop.add_signal_handler(signal.SIGWINCH, lambda: messages.put_nowait(json.dumps(_size())))
        sending = asyncio.create_task(_send(channel, messages))
        with _raw(), open(1, "wb", closefd=False) as screen:
            loop.add_reader(0, typed)
            try:
                while isinstance(message := await receive(channel), bytes):
                    screen.write(message)
                    screen.flush()
            finally:
                loop.remove_reader(0)
                sending.cancel()
    return int(message["exit_code"])
