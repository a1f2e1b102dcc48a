"""`trace` and `send`."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from typer import Argument, Option

from orchestrator.cli import options
from orchestrator.cli.options import connect
from orchestrator.cli.terminal import inert, print_json
from orchestrator.client.tree import Node, Tree

# The fields that say most about an event, in the order shown.
_TELLING = (
    *(
        "wanted",
        "state",
        "kind",
        "point",
        "hook",
        "decision",
        "trigger",
        "how",
        "status",
        "mode",
        "exit_code",
    ),
    *("direction", "secret", "host", "command", "code", "path", "text", "reason", "stdout"),
)
_WIDTH = 100
_DEEPEST = 20


def _line(node: Node) -> str:
    event, depth = node.event, node.depth
    words = [
        str(event.data[name])[: _WIDTH + 1].strip()
        for name in _TELLING
        if event.data.get(name) not in (None, "")
    ]
    told = " ".join([event.data["id"], *words] if event.kind == "turn" else words)
    took = "" if node.duration is None else f"  [{node.duration:.3f} s]"
    after = f"  (from #{node.cause.event.seq})" if node.cause and not depth else ""
    branch = "   " * min(depth - 1, _DEEPEST) + "└─ " if depth else ""
    return inert(
        f"  {branch}#{event.seq} {event.kind}: {told[:_WIDTH]}{'…' * (len(told) > _WIDTH)}{took}{after}"
    )


def trace(
    id: options.Id,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the conversation ends.")] = False,
    why: Annotated[bool, Option("--why", help="Only say what it is waiting for.")] = False,
    as_json: Annotated[
        bool, Option("--json", help="Print JSON Lines: each event, with tick and duration.")
    ] = False,
) -> None:
    """Draw a conversation by tick, each effect under its cause."""
    tree, tick = Tree(), -1

    def show(node: Node) -> None:
        nonlocal tick
        if as_json:
            return print_json(
                node.event.model_dump() | {"tick": node.tick, "duration": node.duration}, indent=None
            )
        if tick != (tick := node.tick):
            print(f"tick {tick}  {node.event.time.astimezone():%H:%M:%S}")
        print(_line(node), flush=True)

    with connect() as client:
        conversation = client.attach(id)
        for event in conversation.events():
            tree.add(event)
        reasons = tree.why(datetime.now(UTC))
        if conversation.info.state in ("starting", "cancelling") and conversation.info.reason:
            reasons.append(f"The service says: {conversation.info.reason}")
        if why:
            return print_json(reasons) if as_json else print(*map(inert, reasons), sep="\n")
        for node in tree.nodes.values() if as_json else tree.in_order():
            show(node)
        if follow:
            for event in conversation.events(after=len(tree.nodes), follow=True):
                show(tree.add(event))
        elif not as_json:
            print("", *map(inert, reasons), sep="\n")


def send(
    id: options.Id,
    text: Annotated[str, Argument(metavar="TEXT")],
    mode: Annotated[
        Literal["collect", "followup", "steer", "steer-backlog", "interrupt"],
        Option(help="What happens if a turn is running."),
    ] = "collect",
    as_json: options.Json = False,
) -> None:
    """Put a message into a conversation's inbox."""
    with connect() as client:
        sent = client.attach(id).send(text, mode)
    print_json(sent) if as_json else print(sent.id)
