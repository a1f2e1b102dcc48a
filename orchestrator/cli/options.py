"""The options and inputs that several commands share."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand, TyperOption

from orchestrator.cli.terminal import say
from orchestrator.errors import InvalidRequest

if TYPE_CHECKING:
    from orchestrator import Client

# A status that commands seldom use, for failures of `run` and `exec` themselves.
OWN_FAILURE = 125
# How long a throwaway conversation outlives a sandboxctl that was killed outright.
ABANDON_SECONDS = 30

Json = Annotated[bool, Option("--json", help="Print JSON, for programs.")]
Id = Annotated[str, Argument(metavar="ID", help="The conversation.")]
Image = Annotated[str | None, Option(help="The sandbox's image; `host` is this machine's /usr.")]
ProfileName = Annotated[str | None, Option(metavar="NAME", help="The profile.")]
Labels = Annotated[list[str] | None, Option("--label", "-l", metavar="NAME=VALUE", help="Repeatable.")]
Variables = Annotated[list[str] | None, Option("--env", "-e", metavar="NAME=VALUE", help="Repeatable.")]
Allow = Annotated[
    list[str] | None,
    Option(metavar="HOST", help="May be reached: host, *.host, host:port or @public. Repeatable."),
]
Folder = Annotated[
    Path | None, Option("--dir", exists=True, file_okay=False, help="Copy this folder into the workspace.")
]


def connect() -> "Client":
    from orchestrator import Client

    # Each notice once, however many conversations it is true of.
    return Client(on_notice=cache(say), on_progress=say)


def pairs(items: list[str] | None, option: str) -> dict[str, str] | None:
    if not items:
        return None
    if not all("=" in item for item in items):
        raise InvalidRequest(f"Write {option} as NAME=VALUE.")
    return dict(item.split("=", 1) for item in items)


def read_text(path: Path) -> str:
    """A text file, or stdin for `-`. The error quotes none of it, since it may hold secrets."""
    name = "The input" if path == Path("-") else str(path)
    with open(0 if path == Path("-") else path, encoding="utf-8-sig", newline="") as file:
        try:
            text = file.read()
        except UnicodeDecodeError:
            raise InvalidRequest(f"{name} is not UTF-8. Save it as UTF-8.") from None
    if "\0" in text:
        raise InvalidRequest(f"{name} has NUL bytes, as UTF-16 does. Save it as UTF-8.")
    return text


class EndsInCommand(TyperCommand):
    """Its last argument is a command line, whose options are never taken for ours, with or without `--`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = [param for param in self.params if isinstance(param, TyperOption)]
        valued = {name for option in options if not option.is_flag for name in option.opts}
        before, index = len(self.params) - len(options) - 1, 0
        while index < len(args) and args[index] != "--":
            if args[index].startswith("-"):
                index += 2 if args[index] in valued else 1
            elif before:
                before, index = before - 1, index + 1
            else:
                args = [*args[:index], "--", *args[index:]]
        return super().parse_args(ctx, args)
