"""`secret`. A value comes from a prompt, stdin or a file, and is never printed."""

import sys
from getpass import getpass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from orchestrator.cli import options
from orchestrator.cli.envfiles import read_entries
from orchestrator.cli.options import connect, read_text
from orchestrator.cli.terminal import print_json, print_table, say
from orchestrator.errors import InvalidRequest, OrchestratorError
from orchestrator.models.secrets import MAX_BYTES, MIN_LENGTH, SecretStored

secret = Typer(help="Store, rotate, audit and revoke secrets.")

SecretName = Annotated[str, Argument(metavar="NAME")]
Hosts = Annotated[
    list[str] | None,
    Option(
        "--host", metavar="HOST", help="Send it only to this host; sandboxes get a placeholder. Repeatable."
    ),
]


@secret.command("set")
def put(
    name: SecretName,
    stray: Annotated[list[str] | None, Argument(hidden=True, metavar="")] = None,
    file: Annotated[Path | None, Option(help="Read the value from this file.")] = None,
    hosts: Hosts = None,
    unbind: Annotated[bool, Option("--unbind", help="Drop its hosts: sandboxes get the value.")] = False,
    expires_at: Annotated[str | None, Option(metavar="TIME", help="Such as 2030-01-31T12:00:00Z.")] = None,
    as_json: options.Json = False,
) -> None:
    """Store or rotate a secret. The value comes from a prompt, stdin or --file."""
    if stray or "=" in name:
        raise InvalidRequest(
            "A value is never taken from an argument, which other users and your shell's history can see. "
            "Give only the name, and type the value at the prompt, pipe it in, or use --file."
        )
    if hosts and unbind:
        raise InvalidRequest("Give --host or --unbind, not both.")
    value = _read_value(name, file)
    with connect() as client:
        stored = client.secrets.put(
            name, value, hosts=None if unbind else hosts or ..., expires_at=expires_at
        )
    _print_stored([stored], stored if as_json else None)


def _read_value(name: str, file: Path | None) -> str:
    if file is None and sys.stdin.isatty():
        return getpass(f"Value of {name}: ")
    text = read_text(file or Path("-"))
    # The line end after a token is the editor's or echo's. In a PEM key it is part of the value.
    line = text.rstrip("\r\n")
    return text if "\n" in line else line


def _print_stored(stored: list[SecretStored], json: object) -> None:
    if json is not None:
        print_json(json)
    else:
        print_table(None, ([each.name, f"version {each.version}"] for each in stored))


@secret.command("import")
def import_file(
    file: Annotated[Path, Argument(metavar="FILE", help="A .env file, or - for stdin.")],
    only: Annotated[list[str] | None, Option(metavar="NAME", help="Import just this. Repeatable.")] = None,
    skip_short: Annotated[bool, Option("--skip-short", help="Leave out values too short to mask.")] = False,
    hosts: Hosts = None,
    as_json: options.Json = False,
) -> None:
    """Store each entry of a .env file as a secret. If one is doubtful, none is stored."""
    entries = _choose(read_entries(read_text(file)), only, skip_short)
    stored: list[SecretStored] = []
    with connect() as client:
        try:
            for name, value in entries.items():
                stored.append(client.secrets.put(name, value, hosts=hosts or ...))
        except OrchestratorError:
            say(f"Not imported: {', '.join(list(entries)[len(stored) :])}")
            raise
        finally:
            _print_stored(stored, stored if as_json else None)


def _choose(entries: dict[str, str], only: list[str] | None, skip_short: bool) -> dict[str, str]:
    """The service's limits are checked here too, so that an import fails before it has stored anything."""
    if missing := [name for name in only or () if name not in entries]:
        raise InvalidRequest(f"Nothing was imported: the file has no {', '.join(missing)}.")
    chosen = {name: entries[name] for name in only or entries}
    if long := [name for name, value in chosen.items() if len(value.encode()) > MAX_BYTES]:
        raise InvalidRequest(f"Nothing was imported. {', '.join(long)}: over {MAX_BYTES} bytes. Split it.")
    if short := [name for name, value in chosen.items() if len(value.strip()) < MIN_LENGTH]:
        why = f"{', '.join(short)}: a value under {MIN_LENGTH} characters cannot be masked safely"
        if not skip_short:
            raise InvalidRequest(f"Nothing was imported. {why}. Pass --skip-short, or choose with --only.")
        say(f"Left out {why}.")
    if len(short) == len(chosen):
        raise InvalidRequest("Nothing was imported: the file has no secret, as NAME=value.")
    return {name: value for name, value in chosen.items() if name not in short}


@secret.command()
def ls(
    everything: Annotated[bool, Option("--all", "-a", help="Include the revoked.")] = False,
    as_json: options.Json = False,
) -> None:
    """List secrets."""
    with connect() as client:
        found = [each for each in client.secrets.list() if everything or not each.revoked]
    if as_json:
        return print_json(found)
    print_table(
        ["name", "version", "hosts", "updated", "expires", "revoked"],
        (
            [s.name, s.version, s.hosts, v.created_at, v.expires_at, v.revoked_at]
            for s in found
            for v in s.versions
        ),
    )


@secret.command()
def audit(name: SecretName, as_json: options.Json = False) -> None:
    """Show which conversation received which version, when, and when that ended."""
    with connect() as client:
        found = client.secrets.get(name)
    if as_json:
        return print_json(found)
    print_table(
        ["version", "created", "expires", "revoked"],
        ([v.version, v.created_at, v.expires_at, v.revoked_at] for v in found.versions),
    )
    print()
    print_table(
        ["version", "conversation", "generation", "received", "from", "until"],
        (
            [
                v.version,
                g.conversation,
                g.generation,
                "placeholder" if g.placeholder else "value",
                g.granted_at,
                g.ended_at or "still held",
            ]
            for v in found.versions
            for g in v.grants
        ),
    )


@secret.command()
def rm(name: SecretName, as_json: options.Json = False) -> None:
    """Revoke a secret. Its audit trail stays."""
    with connect() as client:
        revoked = client.secrets.revoke(name)
    if as_json:
        return print_json(revoked)
    print(revoked.name, "revoked")
