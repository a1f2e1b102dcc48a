"""`snapshot` and `fork`."""

from typing import Annotated

from typer import Argument, Option, Typer

from orchestrator.cli import options
from orchestrator.cli.options import connect, pairs
from orchestrator.cli.terminal import print_json, print_table

snapshot = Typer(help="Save workspaces. `sandboxctl start --snapshot` begins with one.")


@snapshot.command()
def save(
    id: options.Id,
    name: Annotated[str | None, Argument(metavar="[SNAPSHOT]", help="By default a new id.")] = None,
    expires_in: Annotated[float | None, Option(metavar="SECONDS", help="By default never.")] = None,
) -> None:
    """Save a conversation's workspace, and print the snapshot's id."""
    with connect() as client:
        print(client.attach(id).snapshot(name, expires_in=expires_in).id)


@snapshot.command()
def ls(as_json: options.Json = False) -> None:
    """List snapshots."""
    with connect() as client:
        found = list(client.snapshots.list())
    if as_json:
        return print_json(found)
    print_table(
        ["id", "conversation", "owner", "bytes", "created", "expires"],
        ([s.id, s.conversation, s.owner, s.size, s.created_at, s.expires_at] for s in found),
    )


@snapshot.command()
def rm(ids: Annotated[list[str], Argument(metavar="SNAPSHOT...")]) -> None:
    """Delete snapshots. Conversations that began with them keep their files."""
    with connect() as client:
        for id in ids:
            client.snapshots.delete(id)


def fork(
    id: options.Id,
    new_id: Annotated[str | None, Option("--id", help="By default a new one.")] = None,
    image: options.Image = None,
    profile: options.ProfileName = None,
    allow: options.Allow = None,
    labels: options.Labels = None,
) -> None:
    """Start a conversation with a copy of another's workspace, and print its id."""
    with connect() as client:
        parent = client.attach(id)
        print(
            parent.fork(
                id=new_id, image=image, profile=profile, allow=allow, labels=pairs(labels, "--label")
            ).id
        )
