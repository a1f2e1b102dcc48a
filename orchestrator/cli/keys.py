"""`key` and `master-key`."""

from typing import Annotated, Literal

from typer import Argument, Option, Typer

from orchestrator.cli import options
from orchestrator.cli.options import connect
from orchestrator.cli.terminal import inert, print_json, print_table, say

key = Typer(help="Issue and revoke API keys.")
master_key = Typer(help="The key that encrypts secrets in the store.")


@key.command()
def create(
    owner: Annotated[str, Argument(metavar="OWNER", help="Who will use it.")],
    role: Annotated[Literal["admin", "user", "rotate", "monitor"], Option(help="What it may do.")] = "user",
    profiles: Annotated[
        list[str] | None,
        Option("--profile", metavar="NAME", help="For user: a profile it may use. Repeatable."),
    ] = None,
    quota: Annotated[int | None, Option(help="For user: the owner's most live conversations.")] = None,
    secrets: Annotated[
        list[str] | None,
        Option("--secret", metavar="NAME", help="For rotate: a secret it may set. Repeatable."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Issue a key, and print it this once."""
    with connect() as client:
        issued = client.keys.create(owner, role, profiles=profiles, quota=quota, secrets=secrets)
    if as_json:
        return print_json(issued)
    say(f"Key {issued.id} for {issued.owner}, role {issued.role}. It cannot be shown again.")
    print(issued.key)


@key.command()
def ls(as_json: options.Json = False) -> None:
    """List keys."""
    with connect() as client:
        found = client.keys.list()
    if as_json:
        return print_json(found)
    print_table(
        ["id", "owner", "role", "scope", "quota", "created", "revoked"],
        (
            [
                k.id,
                k.owner,
                k.role,
                k.conversation or k.profiles + k.secrets,
                k.quota,
                k.created_at,
                k.revoked_at,
            ]
            for k in found
        ),
    )


@key.command()
def revoke(
    id: Annotated[str, Argument(metavar="ID", help="As `key ls` shows it.")], as_json: options.Json = False
) -> None:
    """Revoke a key."""
    with connect() as client:
        revoked = client.keys.revoke(id)
    if as_json:
        return print_json(revoked)
    print(revoked.id, "revoked")


@master_key.command()
def rotate(as_json: options.Json = False) -> None:
    """Encrypt the store's secrets under a new master key. Safe to interrupt."""
    with connect() as client:
        key_file = client.rotate_master_key()
    if as_json:
        return print_json({"key_file": key_file})
    print(inert(f"The new master key is in {key_file} on the server. Back it up."))
