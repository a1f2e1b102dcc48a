"""The causal tree of a conversation, and what it waits for. Both come from the log alone."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from orchestrator.models.events import Event

_ADVANCES_TICK = ("inbox", "observation")


@dataclass(eq=False)
class Node:
    event: Event
    tick: int
    cause: "Node | None"
    effects: list["Node"] = field(default_factory=list)
    duration: float | None = None
    """For an action or a turn, and for the event that ends it: seconds between the two."""

    @property
    def depth(self) -> int:
        """Among the events of its tick."""
        depth, node = 0, self
        while node.cause and node.cause.tick == self.tick:
            depth, node = depth + 1, node.cause
        return depth

    def walk(self) -> Iterator["Node"]:
        """Itself, then its effects within its tick, each before the next one's."""
        stack = [self]
        while stack:
            yield (node := stack.pop())
            stack += reversed([effect for effect in node.effects if effect.tick == self.tick])


class Tree:
    """Give it events in order. A message or an observation begins a new tick."""

    def __init__(self) -> None:
        self.nodes: dict[int, Node] = {}
        self.tick = 0
        self._actions: dict[int, Node] = {}
        self._messages: dict[str, Node] = {}
        self._turn: Node | None = None
        self._state: Event | None = None
        self._skipped: Event | None = None

    def add(self, event: Event) -> Node:
        self.tick += event.kind in _ADVANCES_TICK
        node = self.nodes[event.seq] = Node(event, self.tick, self.nodes.get(event.cause or 0))
        if node.cause:
            node.cause.effects.append(node)
        self._track(node, event)
        return node

    def _track(self, node: Node, event: Event) -> None:
        data = event.data
        match event.kind:
            case "state":
                self._state = event
            case "skipped":
                self._skipped = event
            case "action":
                self._actions[event.seq] = node
            case "observation":
                _close(self._actions.pop(event.cause or 0, None), node)
                self._delivered([m["id"] for m in data.get("messages", ()) if m["mode"] == "steer"])
            case "inbox" if not data.get("denied"):
                self._messages[data["id"]], self._skipped = node, None
            case "overflow":
                self._delivered(data["messages"])
            case "turn" if data["status"] == "started":
                self._turn = self._turn or node
                self._delivered(data["messages"])
            case "turn":
                _close(self._turn, node)
                self._turn = None

    def _delivered(self, ids: list[str]) -> None:
        for id in ids:
            self._messages.pop(id, None)

    def in_order(self) -> Iterator[Node]:
        """By tick, and within one, each effect after its cause."""
        for node in self.nodes.values():
            if not (node.cause and node.cause.tick == node.tick):
                yield from node.walk()

    def why(self, now: datetime) -> list[str]:
        """What keeps things from happening."""

        def since(event: Event) -> str:
            return f"for {max((now - event.time).total_seconds(), 0):.0f} s"

        reasons, state = [], self._state.data if self._state else {}
        if state.get("state") != "running":
            reasons.append(
                f"The conversation is {state.get('state')}: {state.get('reason') or 'no reason is logged'}."
            )
        if state.get("state") in ("cancelled", "failed"):
            return reasons + [f"Message {id} was never delivered." for id in self._messages]
        if actions := [node.event for node in self._actions.values()]:
            first = f"#{actions[0].seq}"
            reasons.append(f"Action {first} has had no observation {since(actions[0])}.")
            reasons += [f"Action #{action.seq} is queued behind {first}." for action in actions[1:]]
        turn = self._turn and self._turn.event
        if turn:
            reasons.append(f"Turn {turn.data['id']} has been open {since(turn)}.")
        behind = (
            f"behind turn {turn.data['id']}"
            if turn
            else "for a worker to claim a turn, or for room under max_turns"
        )
        for id, node in self._messages.items():
            reasons.append(
                f"Message {id} ({node.event.data['mode']}) has waited {since(node.event)}, {behind}."
            )
        if self._skipped:
            reasons.append(
                f"The last {self._skipped.data['trigger']} was skipped: {self._skipped.data['reason']}."
            )
        return reasons or ["Nothing is waiting: no action is open, and the inbox is empty."]


def _close(beginning: Node | None, end: Node) -> None:
    if beginning:
        beginning.duration = end.duration = (end.event.time - beginning.event.time).total_seconds()
