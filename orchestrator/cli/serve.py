"""`serve`: the one command that loads the service."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option


def serve(
    port: Annotated[int | None, Option(help="8750 by default; 0 takes any free port.")] = None,
    host: Annotated[str | None, Option(help="The address to listen on; loopback by default.")] = None,
    state_dir: Annotated[Path | None, Option(help="Where the store and the keys are kept.")] = None,
    backend: Annotated[
        Literal["docker", "kubernetes", "local"] | None,
        Option(help="By default docker if an engine answers, else local."),
    ] = None,
    exit_when_idle: Annotated[
        float | None, Option(metavar="SECONDS", help="Exit after this long with no client or conversation.")
    ] = None,
) -> None:
    """Run the service in the foreground."""
    from orchestrator import app
    from orchestrator.config import load_settings

    app.serve(
        load_settings(
            port=port, host=host, state_dir=state_dir, backend=backend, exit_when_idle=exit_when_idle
        )
    )
