"""`run` and `exec`: a command in a sandbox, with the streams and the exit status of a local one."""

import base64
import select
import shlex
import shutil
import signal
import sys
from contextlib import suppress
from typing import IO, Annotated, Any

from typer import Argument, Exit, Option

from orchestrator import ConversationHandle, Observation, Output
from orchestrator.cli import options
from orchestrator.cli.options import ABANDON_SECONDS, OWN_FAILURE, connect, pairs
from orchestrator.cli.terminal import print_json, say
from orchestrator.client.runtimes import CHUNK
from orchestrator.client.session import new_id
from orchestrator.errors import OrchestratorError

TIMED_OUT = 124

Command = Annotated[
    list[str],
    Argument(metavar="CMD...", help="One argument is a shell line; several are quoted as they are."),
]
Timeout = Annotated[float | None, Option(metavar="SECONDS", help="By default the profile's.")]
Cwd = Annotated[str | None, Option(metavar="PATH", help="The folder for this command.")]
NoStdin = Annotated[bool, Option("--no-stdin", "-n", help="Do not read stdin.")]


def run(
    command: Command,
    image: options.Image = None,
    profile: options.ProfileName = None,
    allow: options.Allow = None,
    folder: options.Folder = None,
    labels: options.Labels = None,
    env: options.Variables = None,
    cwd: Cwd = None,
    timeout: Timeout = None,
    no_stdin: NoStdin = False,
    as_json: options.Json = False,
) -> None:
    """Run one command in a new sandbox, and remove it afterwards."""
    fields = {"timeout": timeout, "cwd": cwd, "env": pairs(env, "--env")}
    stdin = None if no_stdin else _read_stdin()
    with (
        connect() as client,
        client.conversation(
            image=image,
            profile=profile,
            allow=allow,
            labels=pairs(labels, "--label"),
            abandon_after=ABANDON_SECONDS,
            delete=True,
        ) as conversation,
    ):
        if folder:
            conversation.upload_dir(folder)
        status = _perform(conversation, new_id(), command, stdin, fields, as_json)
    raise Exit(status)


def execute(
    id: options.Id,
    command: Command,
    env: options.Variables = None,
    cwd: Cwd = None,
    timeout: Timeout = None,
    no_stdin: NoStdin = False,
    as_json: options.Json = False,
) -> None:
    """Run a command in a conversation's shell. Ctrl-C interrupts it."""
    fields = {"timeout": timeout, "cwd": cwd, "env": pairs(env, "--env")}
    with connect() as client:
        conversation, action_id = client.attach(id), new_id()
        stdin = None if no_stdin else _read_stdin()
        try:
            status = _perform(conversation, action_id, command, stdin, fields, as_json)
        except (KeyboardInterrupt, SystemExit, OSError):
            with suppress(OrchestratorError):  # It may not have been sent yet.
                conversation.interrupt(action_id)
            raise
    raise Exit(status)


def _read_stdin() -> str | IO[bytes] | None:
    """All of a pipe or file: as text if an action can carry it, else as a file."""
    if sys.stdin is None or sys.stdin.isatty():
        return None
    if not select.select([sys.stdin], [], [], 2)[0]:
        say("Waiting for stdin to end. If the command needs no input, pass --no-stdin.")
    head = sys.stdin.buffer.read(CHUNK)
    if len(head) < CHUNK:
        with suppress(UnicodeDecodeError):
            return head.decode() or None
    from tempfile import TemporaryFile

    spool = TemporaryFile()  # noqa: SIM115 (needed until the process exits)
    spool.write(head)
    shutil.copyfileobj(sys.stdin.buffer, spool, CHUNK)
    spool.seek(0)
    return spool


def _perform(
    conversation: ConversationHandle,
    action_id: str,
    command: list[str],
    stdin: str | IO[bytes] | None,
    fields: dict[str, Any],
    as_json: bool,
) -> int:
    line = command[0] if len(command) == 1 else shlex.join(command)
    if not isinstance(stdin, str | None):
        path = f"/tmp/.stdin-{action_id}"
        conversation.upload(stdin, path, mode=0o600)
        line, stdin = f"exec <{path} || exit {OWN_FAILURE}; rm -f {path}\n{line}", None
    observation = conversation.run(
        line, id=action_id, stdin=stdin, on_output=None if as_json else _relay, raw=True, **fields
    )
    if as_json:
        print_json(observation)
    return _status(observation)


def _relay(output: Output) -> None:
    if output.skipped:
        say(f"{output.skipped} bytes of {output.stream} were lost while the connection was down.")
    try:
        with open(1 if output.stream == "stdout" else 2, "wb", closefd=False) as stream:
            stream.write(base64.b64decode(output.base64 or ""))
    except BrokenPipeError:
        raise SystemExit(128 + signal.SIGPIPE) from None


def _status(observation: Observation) -> int:
    if reset := observation.reset:
        say(f"The sandbox was reset ({reset.cause}). Lost: {', '.join(reset.lost).replace('_', ' ')}.")
    for remark in observation.remarks():
        say(remark)
    if observation.status == "ok" and observation.exit_code is not None:
        return observation.exit_code
    detail = f" {observation.error.message}" if observation.error else ""
    if observation.status == "timeout":
        say(f"The command timed out.{detail} Give it longer with --timeout.")
        return TIMED_OUT
    say(f"The command ended as {observation.status}.{detail}")
    return OWN_FAILURE
