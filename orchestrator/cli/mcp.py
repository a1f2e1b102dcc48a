"""`mcp`: a sandbox as the tools of any MCP client."""

from importlib.util import find_spec
from typing import Annotated

from typer import BadParameter, Exit, Option

from orchestrator.cli import options
from orchestrator.cli.terminal import say
from orchestrator.errors import ConfigError

HOST, PORT, IDLE_SECONDS = "127.0.0.1", 8751, 1800


def mcp(
    name: Annotated[
        str | None, Option(help="Keep the workspace, and find it again by this name, which is also its id.")
    ] = None,
    folder: options.Folder = None,
    image: options.Image = None,
    profile: options.ProfileName = None,
    allow: options.Allow = None,
    http: Annotated[bool, Option("--http", help="Serve streamable HTTP, and not stdio.")] = False,
    host: Annotated[str | None, Option(help=f"With --http: the address, by default {HOST}.")] = None,
    port: Annotated[
        int | None, Option(min=0, max=65535, help=f"With --http: by default {PORT}; 0 takes any free port.")
    ] = None,
    session_timeout: Annotated[
        int | None,
        Option(
            min=1,
            metavar="SECONDS",
            help=f"With --http: end a session that is silent for this long, by default {IDLE_SECONDS}.",
        ),
    ] = None,
) -> None:
    """Serve MCP: shell, files, Python and a browser, in a sandbox for each client."""
    if not http and (host, port, session_timeout) != (None, None, None):
        raise BadParameter("--host, --port and --session-timeout need --http.")
    if not (find_spec("mcp") and find_spec("mcp_types")):
        raise ConfigError("This needs version 2 of the MCP SDK: pip install 'sandbox-orchestrator[mcp]'")
    if name is not None:
        _check_name(name)
    import asyncio

    from orchestrator.integrations.mcp.seats import Wanted

    _log_to_stderr()
    wanted = Wanted(options.ABANDON_SECONDS, name, folder, profile, image, allow)
    if http:
        from orchestrator.integrations.mcp.http import run as run_http

        where = host or HOST, PORT if port is None else port
        raise Exit(128 + asyncio.run(run_http(wanted, *where, session_timeout or IDLE_SECONDS)))
    from orchestrator.integrations.mcp.stdio import run

    asyncio.run(run(wanted))


def _check_name(name: str) -> None:
    from pydantic import TypeAdapter, ValidationError

    from orchestrator.models.base import Name

    try:
        TypeAdapter(Name).validate_python(name)
    except ValidationError:
        raise BadParameter("Use up to 128 letters, digits and _ . : @ + = -", param_hint="--name") from None


def _log_to_stderr() -> None:
    import logging
    from contextlib import suppress

    class Saying(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            with suppress(OSError):  # A client that has gone must not stop the cleanup.
                say(self.format(record))

    logging.getLogger().addHandler(Saying())
    logging.getLogger("orchestrator").setLevel(logging.INFO)
