"""What subscribers get. Each reads at its own pace from the log, and holds up nobody."""

from collections.abc import AsyncGenerator
from functools import partial
from typing import NamedTuple

from orchestrator.conversations.held import Held
from orchestrator.conversations.jobs import Job
from orchestrator.conversations.live import Reader
from orchestrator.events import log

KEEP_ALIVE_SECONDS = 15
# A subscriber that is further behind than this many actions gets their output from the observations only.
_WATCHED_ACTIONS = 8


class Frame(NamedTuple):
    type: str
    data: str = "{}"
    seq: int | None = None


KEEP_ALIVE = Frame("keep-alive")
Frames = AsyncGenerator[Frame, None]


async def follow_action(held: Held, job: Job, reader: Reader) -> Frames:
    try:
        yield KEEP_ALIVE
        while not job.observation:
            held.ledger.check()
            if frames := reader.take():
                for frame in frames:
                    yield Frame("output", frame)
            elif not await held.ledger.until(lambda: job.observation or reader.behind, KEEP_ALIVE_SECONDS):
                yield KEEP_ALIVE
        for frame in reader.rest(job.observation):
            yield Frame("output", frame)
        yield Frame("observation", job.observation)
    finally:
        reader.close()


async def follow_events(held: Held, after: int, *, output: bool) -> Frames:
    ledger = held.ledger
    watched: dict[int | None, Reader] = {}

    def watch(job: Job) -> None:
        watched.setdefault(job.seq, Reader(held.lane.watch(job)))
        if len(watched) > _WATCHED_ACTIONS:
            del watched[next(iter(watched))]

    def over() -> bool:
        return ledger.record.ended and ledger.record.due_at != 0

    def news() -> bool:
        return after < ledger.last_seq or over() or any(reader.behind for reader in watched.values())

    if output:
        held.lane.watchers.add(watch)
        if held.lane.head:
            watch(held.lane.head)
    try:
        yield KEEP_ALIVE
        while True:
            if after < ledger.last_seq and not ledger.record.purged:
                page = partial(
                    log.read, key=ledger.record.key, after=after, limit=min(ledger.last_seq - after, 500)
                )
                for entry in await held.context.store.read(page):
                    if entry.kind == "observation" and (reader := watched.pop(entry.cause, None)):
                        for frame in reader.rest(entry.data):
                            yield Frame("output", frame)
                    after = entry.seq
                    yield Frame("event", entry.as_json(), entry.seq)
                ledger.check()
            elif over():
                yield Frame("end")
                return
            elif frames := [frame for reader in watched.values() for frame in reader.take()]:
                for frame in frames:
                    yield Frame("output", frame)
            elif not await ledger.until(news, KEEP_ALIVE_SECONDS):
                yield KEEP_ALIVE
    finally:
        held.lane.watchers.discard(watch)
