"""`process`: a conversation's background processes."""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from orchestrator.cli import options
from orchestrator.cli.options import connect, pairs, read_text
from orchestrator.cli.terminal import print_json, print_table, say
from orchestrator.cli.tools import Timeout, interruptible, show, succeeded

process = Typer(help="Start and watch a conversation's background processes.")
Name = Annotated[str, Argument(metavar="NAME", help="The process.")]
# Each look is an action in the log, so a quiet process is looked at less and less often.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 3


@process.command()
def start(
    id: options.Id,
    name: Name,
    command: Annotated[str, Argument(metavar="LINE", help="A shell line.")],
    until: Annotated[str | None, Option(metavar="TEXT", help="Wait for it to print this.")] = None,
    env: options.Variables = None,
    cwd: Annotated[str | None, Option(metavar="PATH")] = None,
    timeout: Timeout = None,
) -> None:
    """Start one."""
    with connect() as client, interruptible(conversation := client.attach(id)) as action_id:
        started = conversation.process_start(
            name, command, id=action_id, until=until, env=pairs(env, "--env"), cwd=cwd, timeout=timeout
        )
    show(started.content or "")
    succeeded(started)


@process.command()
def ls(id: options.Id, as_json: options.Json = False) -> None:
    """List them, and terminals."""
    with connect() as client:
        found = succeeded(client.attach(id).process_list()).processes or []
    if as_json:
        return print_json(found)
    rows = ([each.name, each.pid, each.terminal, each.running, each.exit_code] for each in found)
    print_table(["name", "pid", "terminal", "running", "exit code"], rows)


@process.command()
def logs(
    id: options.Id,
    name: Name,
    offset: Annotated[int, Option(metavar="BYTES", help="Where to begin; below 0, from the end.")] = 0,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until it ends.")] = False,
) -> None:
    """Print its output."""
    pause = _FIRST_PAUSE
    with connect() as client:
        conversation = client.attach(id)
        while True:
            page = succeeded(conversation.process_logs(name, offset))
            if page.skipped:
                say(f"{page.skipped} bytes are no longer kept.")
            show(page.content or "")
            offset = page.offset or 0
            if not (page.truncated and page.content):
                if not (follow and page.process and page.process.running):
                    return
                time.sleep(pause := _FIRST_PAUSE if page.content else min(2 * pause, _LONGEST_PAUSE))


@process.command("input")
def give_input(
    id: options.Id, name: Name, close: Annotated[bool, Option("--close", help="Then end its input.")] = False
) -> None:
    """Send it this command's stdin."""
    with connect() as client:
        succeeded(client.attach(id).process_input(name, read_text(Path("-")), close=close))


@process.command()
def signal(id: options.Id, name: Name, signal: Annotated[str, Argument(metavar="[SIGNAL]")] = "TERM") -> None:
    """Send it a signal."""
    with connect() as client:
        succeeded(client.attach(id).process_signal(name, signal))


@process.command()
def wait(id: options.Id, name: Name, timeout: Timeout = None) -> None:
    """Wait for it to end, and give its exit status."""
    with connect() as client, interruptible(conversation := client.attach(id)) as action_id:
        ended = succeeded(conversation.process_wait(name, id=action_id, timeout=timeout))
    raise Exit(ended.exit_code or 0)


@process.command()
def stop(id: options.Id, name: Name) -> None:
    """End it with all that it started, and drop its log."""
    with connect() as client:
        succeeded(client.attach(id).process_stop(name))
