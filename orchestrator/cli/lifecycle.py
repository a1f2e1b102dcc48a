"""The commands that change a conversation's state."""

from collections.abc import Callable
from typing import Annotated

import typer
from typer import Argument, Exit, Option

from orchestrator import Client, Conversation, ConversationHandle, OrchestratorError
from orchestrator.cli import options
from orchestrator.cli.conversations import print_conversations, state_of
from orchestrator.cli.options import connect, pairs
from orchestrator.cli.terminal import print_checks, print_json, say

Ids = Annotated[list[str], Argument(metavar="ID...", help="The conversations.")]
NoWait = Annotated[bool, Option("--no-wait", help="Return once the request is recorded.")]
Purge = Annotated[bool, Option("--purge", help="Drop the event log too.")]


def _change(
    client: Client,
    ids: list[str],
    change: Callable[[ConversationHandle], Conversation],
    as_json: bool,
    receipts: bool = False,
) -> None:
    """One that fails does not stop the others."""
    changed = []
    for id in ids:
        try:
            info = change(client.attach(id))
        except OrchestratorError as error:
            say(f"Error: {id}: {error}")
            continue
        changed.append(info)
        if not as_json:
            print(info.id, state_of(info), flush=True)
            if receipts and info.teardown:
                print_checks(info.teardown.checks)
    if as_json:
        print_json(changed)
    if len(changed) < len(ids):
        raise Exit(1)


def pause(ids: Ids, no_wait: NoWait = False, as_json: options.Json = False) -> None:
    """Stop sandboxes and keep their files. The next action wakes them."""
    with connect() as client:
        _change(client, ids, lambda c: c.pause(not no_wait), as_json)


def resume(ids: Ids, no_wait: NoWait = False, as_json: options.Json = False) -> None:
    """Wake paused conversations."""
    with connect() as client:
        _change(client, ids, lambda c: c.resume(not no_wait), as_json)


def cancel(ids: Ids, no_wait: NoWait = False, as_json: options.Json = False) -> None:
    """End conversations and print their receipts. The workspaces stay."""
    with connect() as client:
        _change(client, ids, lambda c: c.cancel(not no_wait), as_json, receipts=True)


def rm(ids: Ids, purge: Purge = False, no_wait: NoWait = False, as_json: options.Json = False) -> None:
    """Cancel conversations and delete their workspaces."""
    with connect() as client:
        _change(client, ids, lambda c: c.delete(not no_wait, purge=purge), as_json)


def prune(
    profile: options.ProfileName = None,
    labels: options.Labels = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
    purge: Purge = False,
    as_json: options.Json = False,
) -> None:
    """Delete the workspaces of conversations that have ended."""
    with connect() as client:
        found = client.conversations(profile=profile, labels=pairs(labels, "--label"))
        ended = [conversation for conversation in found if conversation.state in ("cancelled", "failed")]
        if not ended:
            say("No ended conversation has a workspace.")
        elif not yes:
            if not as_json:
                print_conversations(ended)
            typer.confirm(
                f"Delete the files of {len(ended)} conversations? (--yes skips this)", abort=True, err=True
            )
        _change(client, [conversation.id for conversation in ended], lambda c: c.delete(purge=purge), as_json)
