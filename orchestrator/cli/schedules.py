"""`schedule`."""

from typing import Annotated

from typer import Argument, Option, Typer

from orchestrator.cli import options
from orchestrator.cli.options import connect
from orchestrator.cli.terminal import cell, print_json, print_table

schedule = Typer(help="Send messages or run commands by the clock.")
Name = Annotated[str, Argument(metavar="NAME")]


@schedule.command("set")
def put(
    name: Name,
    cron: Annotated[str, Argument(metavar="CRON", help="Five fields, such as '30 9 * * 1-5'.")],
    message: Annotated[str | None, Option(metavar="TEXT", help="Send this message.")] = None,
    run: Annotated[str | None, Option(metavar="COMMAND", help="Or run this command.")] = None,
    conversation: Annotated[str | None, Option(metavar="ID", help="By default a new one each time.")] = None,
    profile: options.ProfileName = None,
    parent: Annotated[str | None, Option(metavar="ID", help="Is told when each new one ends.")] = None,
    keep_workspace: Annotated[bool, Option("--keep-workspace", help="Of each new one.")] = False,
    timezone: Annotated[str, Option(metavar="ZONE", help="Such as Europe/Paris.")] = "UTC",
    as_json: options.Json = False,
) -> None:
    """Store or replace a schedule."""
    with connect() as client:
        stored = client.schedules.put(
            name,
            cron,
            message=None if message is None else {"text": message},
            action=None if run is None else {"kind": "run", "command": run},
            conversation=conversation,
            profile=profile,
            parent=parent,
            keep_workspace=keep_workspace,
            timezone=timezone,
        )
    print_json(stored) if as_json else print(f"{stored.name} fires next at {cell(stored.next_at)}")


@schedule.command()
def ls(as_json: options.Json = False) -> None:
    """List schedules."""
    with connect() as client:
        found = client.schedules.list()
    if as_json:
        return print_json(found)
    print_table(
        ["name", "owner", "cron", "zone", "next", "last", "error"],
        (
            [
                s.name,
                s.owner,
                s.definition["cron"],
                s.definition["timezone"],
                s.next_at,
                s.last_at,
                s.last_error,
            ]
            for s in found
        ),
    )


@schedule.command()
def rm(
    name: Name,
    owner: Annotated[str | None, Option(help="For an admin: whose it is.")] = None,
    as_json: options.Json = False,
) -> None:
    """Delete a schedule."""
    with connect() as client:
        deleted = client.schedules.delete(name, owner=owner)
    print_json(deleted) if as_json else print(deleted.name, "deleted")
