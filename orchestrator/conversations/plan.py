"""What the reconciler does next: a pure function of what is wanted and what is known."""

from dataclasses import dataclass
from enum import Enum, auto

from orchestrator.backends.base import Observed
from orchestrator.conversations.record import Box, Record


class Step(Enum):
    WAIT = auto()
    PULL = auto()
    CREATE = auto()
    LOOK = auto()
    START = auto()
    ATTACH = auto()
    FILL = auto()
    REPLACE = auto()
    BURY = auto()
    GO_IDLE = auto()
    PAUSE = auto()
    STOP = auto()
    EXPIRE = auto()
    COMPLETE = auto()
    DISCARD = auto()
    RESOLVE = auto()
    REMOVE = auto()
    FINISH = auto()
    DELETE = auto()


@dataclass(frozen=True)
class Facts:
    now: float
    have_image: bool = True
    looked: bool = True
    """Whether `observed` is what the engine said of the current sandbox, with no doubt since."""
    observed: Observed | None = None
    attached: bool = False
    unfit: str | None = None
    """Why the sandbox may take no further action."""
    lane_empty: bool = True
    in_flight: bool = False
    idle_at: float | None = None
    abandoned_at: float | None = None
    resolve_at: float = 0


def plan(record: Record, facts: Facts) -> Step:
    def due(moment: float | None) -> bool:
        return moment is not None and moment <= facts.now

    box = record.sandbox
    if record.wanted != "deleted" and due(record.due_at if record.ended else facts.abandoned_at):
        return Step.DISCARD
    if not record.ending and due(record.terms.expires_at):
        return Step.EXPIRE
    if record.when_done and not record.ending and facts.lane_empty and record.inbox.idle:
        return Step.COMPLETE
    if record.ending and not facts.lane_empty:
        return Step.WAIT  # The lane has a moment to fetch the output so far.
    if any(old.id for old in record.retired):
        return Step.REMOVE  # Before any successor, as a workspace has one writer.
    if record.retired and due(facts.resolve_at):
        return Step.RESOLVE
    if record.ending:
        if record.retired:
            return Step.WAIT
        return Step.FINISH if not record.ended else Step.DELETE if due(record.due_at) else Step.WAIT
    if box and facts.unfit and not facts.in_flight:
        return Step.REPLACE
    if box and box.stopping:
        return Step.STOP
    if record.wanted == "paused" and facts.lane_empty:
        return Step.WAIT if record.state == "paused" else Step.PAUSE
    if not box:
        return Step.CREATE if facts.have_image else Step.PULL
    if not facts.looked:
        return Step.LOOK
    if not alive(box, facts.observed):
        return Step.BURY
    if not facts.attached:
        return Step.ATTACH if box.boot_id else Step.START
    if record.seed:
        return Step.FILL
    return Step.GO_IDLE if due(facts.idle_at) else Step.WAIT


def alive(box: Box, seen: Observed | None) -> bool:
    """Whether the sandbox is there, and still in the boot that is on record, if any."""
    if seen is None or box.id not in (None, seen.id):
        return False
    # For a moment after its process has ended, an engine still calls it running, and knows no cause yet.
    return not box.boot_id or (seen.phase == "running" and seen.process in (box.process, None))


def next_deadline(record: Record, facts: Facts) -> float | None:
    """When time alone may next change the plan."""
    moments = (
        facts.idle_at,
        facts.abandoned_at,
        record.terms.expires_at,
        facts.resolve_at if record.retired else None,
    )
    return min((moment for moment in moments if moment and moment > facts.now), default=None)
