"""`start`, and the commands that look at conversations."""

import json
from typing import Annotated

from typer import Option

from orchestrator import Conversation, Event
from orchestrator.cli import options
from orchestrator.cli.options import connect, pairs
from orchestrator.cli.terminal import cell, inert, print_checks, print_fields, print_json, print_table
from orchestrator.models.conversations import State

EVENT_WIDTH = 200


def start(
    id: Annotated[str | None, Option("--id", help="By default a new one.")] = None,
    image: options.Image = None,
    profile: options.ProfileName = None,
    allow: options.Allow = None,
    folder: options.Folder = None,
    repo: Annotated[str | None, Option(metavar="URL", help="Start with a clone of it.")] = None,
    ref: Annotated[str | None, Option(help="Its branch, tag or commit.")] = None,
    snapshot: Annotated[str | None, Option(metavar="ID", help="Start with a copy of it.")] = None,
    labels: options.Labels = None,
    as_json: options.Json = False,
) -> None:
    """Start a conversation, and print its id."""
    with connect() as client:
        conversation = client.create(
            id=id,
            image=image,
            profile=profile,
            allow=allow,
            labels=pairs(labels, "--label"),
            repository={"url": repo, "ref": ref} if repo or ref else None,
            snapshot=snapshot,
        )
        try:
            if folder:
                conversation.upload_dir(folder)
        except BaseException:
            # A chosen id may be that of an earlier conversation, whose files must stay.
            if id is None:
                conversation.delete()
            raise
    if as_json:
        print_json(conversation.info)
    else:
        print(conversation.id)


def ls(
    state: Annotated[State | None, Option(help="Only those in this state.")] = None,
    profile: options.ProfileName = None,
    labels: options.Labels = None,
    deleted: Annotated[bool, Option("--deleted", help="Include the deleted.")] = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print ids only.")] = False,
    as_json: options.Json = False,
) -> None:
    """List conversations."""
    with connect() as client:
        found = list(
            client.conversations(
                state=state, profile=profile, labels=pairs(labels, "--label"), deleted=deleted
            )
        )
    if as_json:
        print_json(found)
    elif quiet:
        print_table(None, ([conversation.id] for conversation in found))
    else:
        print_conversations(found)


def print_conversations(conversations: list[Conversation]) -> None:
    print_table(
        ["id", "state", "profile", "image", "created", "labels", "reason"],
        (
            [c.id, state_of(c), c.profile, c.sandbox.image, c.created_at, c.labels, c.reason]
            for c in conversations
        ),
    )


def state_of(conversation: Conversation) -> str:
    return "deleted" if conversation.workspace.deleted else conversation.state


def inspect(id: options.Id, as_json: options.Json = False) -> None:
    """Show a conversation: its workspace, sandbox, versions and receipt."""
    with connect() as client:
        info = client.attach(id).info
    if as_json:
        return print_json(info)
    print_fields(
        {
            "conversation": info.id,
            "state": state_of(info),
            "reason": info.reason,
            "error": info.error and f"{info.error.code}: {info.error.message}",
            "profile": info.profile,
            "owner": info.owner,
            "labels": info.labels,
            "created": info.created_at,
            "expires": info.expires_at,
            "workspace": info.workspace.name,
            "workspace id": info.workspace.id,
            "workdir": info.workdir,
            "backend": info.sandbox.backend,
            "sandbox": info.sandbox.id,
            "generation": info.sandbox.generation,
            "image": info.sandbox.image,
            "image digest": info.sandbox.image_digest,
            "orchestrator version": info.orchestrator_version,
            "executor version": info.sandbox.executor_version,
            "events": info.last_seq,
            "teardown verified": info.teardown and info.teardown.verified,
        }
    )
    if info.teardown:
        print()
        print_checks(info.teardown.checks)


def events(
    id: options.Id,
    after: Annotated[int, Option(metavar="SEQ", help="Only those past this one.")] = 0,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the conversation ends.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print whole events, as JSON Lines.")] = False,
) -> None:
    """Print a conversation's log."""
    with connect() as client:
        for event in client.attach(id).events(after, follow):
            if as_json:
                print_json(event, indent=None)
            else:
                print(_line(event), flush=True)


def _line(event: Event) -> str:
    said = " ".join(
        f"{name}={json.dumps(value, ensure_ascii=False)}"
        for name, value in event.data.items()
        if value not in (None, "") and name not in ("id", "action_id")
    )
    if len(said) > EVENT_WIDTH:
        said = said[:EVENT_WIDTH] + "..."
    cause = f"<-{event.cause}" if event.cause else ""
    return inert(
        f"{event.seq:>5} {cause:<7} {cell(event.time)}  {event.source:<12}  {event.kind:<11}  {said}"
    )
