"""`profile`."""

import json
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from orchestrator.cli import options
from orchestrator.cli.options import connect, pairs, read_text
from orchestrator.cli.terminal import print_fields, print_json, print_table
from orchestrator.client.session import given
from orchestrator.errors import InvalidRequest, ProfileNotFound
from orchestrator.models.profiles import Profile

profile = Typer(help="Say what conversations run in, and what they may reach.")

Name = Annotated[str, Argument(metavar="NAME")]


@profile.command("set")
def put(
    name: Name,
    image: options.Image = None,
    user: Annotated[str | None, Option(help="The user that commands run as.")] = None,
    workdir: Annotated[str | None, Option(metavar="PATH", help="Where the workspace is mounted.")] = None,
    secrets: Annotated[
        list[str] | None, Option("--secret", metavar="NAME", help="Or VARIABLE=NAME. Repeatable.")
    ] = None,
    allow: options.Allow = None,
    env: options.Variables = None,
    warm: Annotated[int | None, Option(help="Sandboxes to keep ready.")] = None,
    timeout: Annotated[float | None, Option(metavar="SECONDS", help="For each action.")] = None,
    memory: Annotated[str | None, Option(metavar="SIZE", help="Such as 2GiB.")] = None,
    cpus: Annotated[float | None, Option(help="Such as 1.5.")] = None,
    file: Annotated[Path | None, Option(help="Any fields, as .toml or JSON. - is JSON on stdin.")] = None,
    replace: Annotated[bool, Option("--replace", help="Reset the fields that are not given.")] = False,
    as_json: options.Json = False,
) -> None:
    """Create a profile, or change the given fields of one. A list that is given replaces the old list."""
    from_file = _load(file) if file else {}
    variables = secrets and {item.partition("=")[0]: item.split("=", 1)[-1] for item in secrets}
    flags = {"image": image, "user": user, "workdir": workdir, "warm": warm, "timeout": timeout}
    flags_by_group: dict[str, dict[str, Any]] = {
        "network": given({"allow": allow}),
        "resources": given({"memory": memory, "cpus": cpus}),
    }
    with connect() as client:
        fields: dict[str, Any] = {}
        if not replace:
            with suppress(ProfileNotFound):
                fields = client.profiles.get(name).model_dump(mode="json")
        fields |= from_file | given({**flags, "secrets": variables or None, "env": pairs(env, "--env")})
        for group, members in flags_by_group.items():
            if members:
                fields[group] = {**(fields.get(group) or {}), **members}
        _show(client.profiles.put(name, **fields), as_json)


def _load(file: Path) -> dict[str, Any]:
    text, kind = read_text(file), "TOML" if file.suffix.lower() == ".toml" else "JSON"
    try:
        fields = tomllib.loads(text) if kind == "TOML" else json.loads(text)
    except ValueError as error:
        raise InvalidRequest(f"Cannot read {file} as {kind}: {error}") from None
    if not isinstance(fields, dict):
        raise InvalidRequest(f'{file} must hold one object, such as {{"image": "python:3.13"}}.')
    return fields


def _flatten(fields: dict[str, Any]) -> Iterator[tuple[str, object]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from ((f"{name}.{member}", item) for member, item in value.items())
        else:
            yield name, value


def _show(found: Profile, as_json: bool) -> None:
    if as_json:
        return print_json(found)
    fields = found.model_dump(mode="json")
    if found.kubernetes == Profile().kubernetes:
        del fields["kubernetes"]
    print_fields(dict(_flatten(fields)))


@profile.command()
def show(name: Name, as_json: options.Json = False) -> None:
    """Show a profile. `set --file` takes its JSON."""
    with connect() as client:
        _show(client.profiles.get(name), as_json)


@profile.command()
def ls(as_json: options.Json = False) -> None:
    """List profiles."""
    with connect() as client:
        found = client.profiles.list()
    if as_json:
        return print_json(found)
    print_table(
        ["name", "image", "secrets", "allow", "warm"],
        ([name, p.image, p.secrets, p.network.allow, p.warm] for name, p in found.items()),
    )


@profile.command()
def rm(name: Name) -> None:
    """Delete a profile."""
    with connect() as client:
        client.profiles.delete(name)
    print(name, "deleted")
