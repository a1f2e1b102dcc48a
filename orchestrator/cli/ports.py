"""`port` and `preview`: a server in a sandbox, from outside."""

import asyncio
from typing import Annotated

from typer import Argument, Option

from orchestrator import ConversationHandle
from orchestrator.cli import options
from orchestrator.cli.terminal import print_json, say
from orchestrator.errors import InvalidRequest, OrchestratorError

Port = Annotated[int, Argument(min=1, max=65535, metavar="PORT", help="The port in the sandbox.")]


def port(
    id: options.Id,
    port: Port,
    local: Annotated[int | None, Option(min=0, max=65535, help="By default the same; 0 is any.")] = None,
) -> None:
    """Forward a port on 127.0.0.1 into a conversation, until Ctrl-C. Prints the address."""
    with options.connect() as client:
        conversation = client.attach(id)
        if conversation.info.state not in ("starting", "running", "paused"):
            raise InvalidRequest(f"Conversation {id} is {conversation.info.state}.")
        asyncio.run(_forward(conversation, port, port if local is None else local))


async def _forward(conversation: ConversationHandle, inner: int, local: int) -> None:
    from orchestrator.client.channels import carry

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await carry(conversation, inner, reader, writer)
        except OrchestratorError as error:
            say(str(error))
            writer.transport.abort()
        except (OSError, asyncio.CancelledError):
            writer.transport.abort()
        else:
            writer.close()

    try:
        server = await asyncio.start_server(serve, "127.0.0.1", local, limit=256 << 10)
    except OSError as error:
        raise InvalidRequest(f"Cannot listen on port {local}: {error.strerror}. Try --local 0.") from None
    print(f"127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await asyncio.Event().wait()


def preview(
    id: options.Id,
    port: Port,
    expires_in: Annotated[float | None, Option(metavar="SECONDS", help="By default an hour.")] = None,
    as_json: options.Json = False,
) -> None:
    """Print a URL at which anyone can use a conversation's web server, for a time."""
    with options.connect() as client:
        made = client.attach(id).preview(port, expires_in=expires_in)
    if as_json:
        print_json(made)
    else:
        print(made.url)
