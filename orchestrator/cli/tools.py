"""`act`, `follow`, `interrupt`, `python` and `diff`."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Annotated, Any

from typer import Argument, Exit, Option

from action_executor.protocol import MAX_OUTPUT
from orchestrator import ConversationHandle, Observation, Output
from orchestrator.cli import options
from orchestrator.cli.options import connect, read_text
from orchestrator.cli.terminal import inert, print_json, print_table, say
from orchestrator.client.session import new_id
from orchestrator.errors import InvalidRequest, OrchestratorError

ActionId = Annotated[str, Argument(metavar="ACTION", help="The action's id.")]
Timeout = Annotated[float | None, Option(metavar="SECONDS", help="By default the profile's.")]
Images = Annotated[Path | None, Option(metavar="FOLDER", file_okay=False, help="Save images there.")]


def show(text: str, stream: IO[str] | None = None) -> None:
    """Exactly, unless it goes to a terminal, on which it must stay text."""
    stream = stream or sys.stdout
    if stream.isatty():
        lines = text.replace("\r\n", "\n").split("\n")
        text = "\n".join("\t".join(map(inert, line.split("\t"))) for line in lines)
    stream.write(text)
    stream.flush()


def _show_output(output: Output) -> None:
    show(output.text or "", sys.stdout if output.stream == "stdout" else sys.stderr)


def succeeded(observation: Observation) -> Observation:
    if observation.status != "ok":
        detail = (
            observation.error.message if observation.error else f"The action ended as {observation.status}."
        )
        raise OrchestratorError(detail)
    return observation


@contextmanager
def interruptible(conversation: ConversationHandle) -> Iterator[str]:
    """The id for an action that Ctrl-C is to interrupt."""
    action_id = new_id()
    try:
        yield action_id
    except (KeyboardInterrupt, SystemExit, OSError):
        with suppress(OrchestratorError):  # It may not have been sent yet.
            conversation.interrupt(action_id)
        raise


def _save_images(observation: Observation, folder: Path | None) -> None:
    if folder and observation.images:
        folder.mkdir(parents=True, exist_ok=True)
        for number, image in enumerate(observation.images, 1):
            path = folder / f"{observation.action_id}-{number}.{image.media_type.removeprefix('image/')}"
            path.write_bytes(image.to_bytes())
            say(f"Saved {path}")
        observation.images = None


def _fields(items: list[str]) -> dict[str, Any]:
    fields = {}
    for item in items:
        name, equals, value = item.partition("=")
        if not equals:
            raise InvalidRequest(f"Write {name} as NAME=TEXT, or as NAME:=JSON.")
        try:
            fields[name.removesuffix(":")] = json.loads(value) if name.endswith(":") else value
        except ValueError:
            raise InvalidRequest(f"What follows {name}= is not JSON.") from None
    return fields


def act(
    id: options.Id,
    kind: Annotated[str, Argument(metavar="KIND", help="Such as search, terminal_send or browser.")],
    fields: Annotated[list[str] | None, Argument(metavar="[NAME=TEXT | NAME:=JSON]...")] = None,
    detach: Annotated[bool, Option("--detach", "-d", help="Print the action's id, and do not wait.")] = False,
    images: Images = None,
) -> None:
    """Run an action of any kind, and print its observation as JSON."""
    action = {**_fields(fields or []), "kind": kind}
    with connect() as client:
        conversation = client.attach(id)
        if detach:
            return print(conversation.submit(action))
        with interruptible(conversation) as action_id:
            observation = conversation.act({"id": action_id, **action})
    _save_images(observation, images)
    print_json(observation.model_dump(exclude_unset=True))
    raise Exit(int(observation.status != "ok"))


def follow(id: options.Id, action: ActionId) -> None:
    """Print an action's output until it ends, and give its exit status. Ctrl-C leaves it running."""
    with connect() as client:
        raise Exit(succeeded(client.attach(id).observe(action, on_output=_show_output)).exit_code or 0)


def interrupt(id: options.Id, action: ActionId) -> None:
    """End one action, and print its status. The conversation goes on."""
    with connect() as client:
        print(client.attach(id).interrupt(action).status)


def python(
    id: options.Id,
    code: Annotated[str, Argument(metavar="CODE", help="Or - for stdin.")],
    timeout: Timeout = None,
    images: Images = None,
) -> None:
    """Run code in a conversation's Python interpreter, which keeps its variables."""
    code = read_text(Path("-")) if code == "-" else code
    with connect() as client, interruptible(conversation := client.attach(id)) as action_id:
        observation = succeeded(
            conversation.python(code, id=action_id, timeout=timeout, on_output=_show_output)
        )
    if observation.result is not None:
        show(observation.result + "\n")
    _save_images(observation, images)
    if observation.images:
        say(f"It made {len(observation.images)} images. Use --images to save them.")
    raise Exit(int(observation.exception is not None))


def diff(
    id: options.Id,
    path: Annotated[str, Argument(metavar="[PATH]")] = ".",
    base: Annotated[
        str | None, Option(metavar="REF", help="By default where it was cloned, or HEAD.")
    ] = None,
    names: Annotated[bool, Option("--names", help="List the changed files only.")] = False,
    binary: Annotated[bool, Option("--binary", help="Include binary files, which are not masked.")] = False,
) -> None:
    """Print what has changed in a conversation's repository, new files included."""
    with connect() as client:
        conversation = client.attach(id)
        if names:
            observation = succeeded(conversation.git_changes(path, base=base, limit=100_000))
        else:
            observation = succeeded(
                conversation.git_diff(path, base=base, binary=binary, max_output=MAX_OUTPUT)
            )
    if observation.truncated:
        raise OrchestratorError("There are too many changes to print whole. Give a PATH.")
    if observation.masked:
        say("Secrets in it are masked.")
    print_table(None, ([change.change, change.path] for change in observation.changes or []))
    show(observation.diff or "")
