"""Which messages wait, and which turn is open: the rules of the modes, with no I/O.

It is part of the record, so it changes only together with the events that report the change.
"""

from pydantic import BaseModel

from orchestrator.errors import OverCapacity
from orchestrator.models.turns import MAX_MESSAGE, InboxOptions, Message, Mode

_DIGEST_HEAD = "Earlier messages, each cut to its first line:"
# A burst that never pauses is offered after this many times the debounce.
_LONGEST_BURST = 10
_AFTER_ITS_TURN: dict[Mode, Mode] = {"steer": "followup", "steer-backlog": "collect"}


class Waiting(BaseModel):
    message: Message
    acts_as: Mode
    at: float


class OpenTurn(BaseModel):
    seq: int
    messages: list[Message]
    attempt: int = 1
    claim: str | None
    """The id of the request that took it. A worker that gives one also names the turn in its actions."""

    @property
    def id(self) -> str:
        return f"t{self.seq}"


class Inbox(BaseModel):
    waiting: list[Waiting] = []
    turn: OpenTurn | None = None
    interrupted_at: int = 0
    """Actions accepted before this seq are to stop."""
    next_heartbeat: float | None = None

    def add(self, message: Message, now: float, options: InboxOptions) -> list[Message]:
        """Gives the messages that had to make room. The caller ends the turn for an interrupt."""
        displaced = self._make_room(options) if len(self.waiting) >= options.cap else []
        acts_as = message.mode if self.turn else _AFTER_ITS_TURN.get(message.mode, message.mode)
        place = self._interrupts() if message.mode == "interrupt" else len(self.waiting)
        self.waiting.insert(place, Waiting(message=message, acts_as=acts_as, at=now))
        return displaced

    @property
    def idle(self) -> bool:
        return not (self.turn or self.waiting)

    def _interrupts(self) -> int:
        return sum(entry.acts_as == "interrupt" for entry in self.waiting)

    def _make_room(self, options: InboxOptions) -> list[Message]:
        first, count = self._interrupts(), 2 if options.overflow == "digest" else 1
        old = self.waiting[first : first + count]
        if options.overflow == "refuse" or len(old) < count:
            raise OverCapacity(
                f"The inbox is full, with {len(self.waiting)} messages. Let the agent take a turn."
            )
        self.waiting[first : first + count] = [_digest(old)] if options.overflow == "digest" else []
        return [entry.message for entry in old if entry.message.origin != "digest"]

    @property
    def steers(self) -> bool:
        return any(entry.acts_as in _AFTER_ITS_TURN for entry in self.waiting)

    def steer(self) -> list[Message]:
        """The messages that go with the open turn's next observation."""
        steering = [entry.message for entry in self.waiting if entry.acts_as in _AFTER_ITS_TURN]
        self.waiting = [entry for entry in self.waiting if entry.acts_as != "steer"]
        self._settle()
        return steering

    def turn_of(self, named: str | None, attempt: int | None) -> OpenTurn | None:
        """The open turn, if a client's action with these fields belongs to it."""
        turn = self.turn
        if not turn or not named:
            return turn if turn and not turn.claim else None
        return turn if named == turn.id and attempt in (None, turn.attempt) else None

    def end_turn(self) -> None:
        self.turn = None
        self._settle()

    def _settle(self) -> None:
        for entry in self.waiting:
            entry.acts_as = _AFTER_ITS_TURN.get(entry.acts_as, entry.acts_as)

    def _next(self) -> list[Waiting]:
        """Collecting stops at a message that needs a turn of its own, so that none overtakes it."""
        end = next(
            (n for n, entry in enumerate(self.waiting) if entry.acts_as != "collect"), len(self.waiting)
        )
        return self.waiting[: end or 1]

    def ready_at(self, debounce: float) -> float | None:
        if not (batch := self._next()):
            return None
        if batch[0].acts_as != "collect" or len(batch) < len(self.waiting):
            return 0
        return min(batch[-1].at + debounce, batch[0].at + _LONGEST_BURST * debounce)

    def begin_turn(self, seq: int, claim: str | None) -> OpenTurn:
        batch = self._next()
        self.waiting = self.waiting[len(batch) :]
        self.turn = OpenTurn(seq=seq, messages=[entry.message for entry in batch], claim=claim)
        return self.turn


def _digest(old: list[Waiting]) -> Waiting:
    lines = [
        line
        for entry in old
        for line in (
            entry.message.text.split("\n")[1:]
            if entry.message.origin == "digest"
            else ["- " + entry.message.text.strip().partition("\n")[0][:200]]
        )
    ]
    text = "\n".join([_DIGEST_HEAD, *lines[-(MAX_MESSAGE // 204) :]])
    seq = old[-1].message.seq
    message = Message(id=f"digest-{seq}", text=text, mode="collect", seq=seq, origin="digest")
    return Waiting(message=message, acts_as="collect", at=old[0].at)
