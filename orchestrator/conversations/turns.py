"""Takes messages in, and hands turns out, one at a time and under a lease."""

import secrets
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from orchestrator.conversations.context import Context
from orchestrator.conversations.hooking import log_verdict, on_message
from orchestrator.conversations.inbox import OpenTurn
from orchestrator.conversations.lane import Lane
from orchestrator.conversations.ledger import Change, Ledger
from orchestrator.conversations.marks import Mark, once
from orchestrator.conversations.observations import mask_content
from orchestrator.errors import Denied, NotFound, TurnOver
from orchestrator.events import log
from orchestrator.models.events import Event
from orchestrator.models.turns import AgentEvent, Appended, Message, NewMessage, Turn, TurnEnd, TurnState

HEARTBEAT_OK = "HEARTBEAT_OK"
_SHORT_REPLY = 300
_LOOK_FOR_ROOM = 0.1


def is_quiet(turn: OpenTurn, reply: str) -> bool:
    """Models like to put emphasis or a full stop around the word."""
    bare = reply.strip(" \t\r\n*_`.!")
    says_ok = bare.startswith(HEARTBEAT_OK) or bare.endswith(HEARTBEAT_OK)
    short = len(bare) - len(HEARTBEAT_OK) <= _SHORT_REPLY
    return says_ok and short and all(message.origin == "heartbeat" for message in turn.messages)


class Turns:
    """The lease is not stored: whoever adopts the conversation gives an open turn a whole new one."""

    def __init__(self, context: Context, ledger: Ledger, lane: Lane) -> None:
        self._context, self._ledger, self._lane = context, ledger, lane
        self._renewed_at = 0.0
        if ledger.record.inbox.turn:
            self._lease()

    def _lease(self) -> None:
        self._renewed_at = time.time()
        self._context.leased_turns.add(self._is_leased)

    def _lease_ends(self) -> float:
        if not self._renewed_at or self._ledger.lost or self._ledger.record.ending:
            return 0
        return max(self._renewed_at, self._lane.turn_active_at) + self._ledger.record.terms.inbox.lease

    def _is_leased(self) -> bool:
        return self._lease_ends() > time.time()

    def _has_room(self) -> bool:
        leased = self._context.leased_turns
        leased.difference_update([is_leased for is_leased in leased if not is_leased()])
        return len(leased) < self._context.settings.max_turns

    async def post(self, message: NewMessage, origin: str = "client", cause: int | None = None) -> Appended:
        message = message.model_copy(update={"id": message.id or secrets.token_hex(16)})
        append = partial(self._post, message.model_dump(), origin, cause)
        seq = await once(self._context, self._ledger.record.key, f"message {message.id}", message, append)
        return Appended(id=message.id, seq=seq)

    async def _post(self, fields: dict[str, Any], origin: str, cause: int | None, mark: Mark) -> int:
        verdict = await on_message(self._context, self._ledger.record, fields)
        data = mask_content(fields, self._context.vault.masker) | {"origin": origin}
        async with self._ledger.change() as change:
            if change.before.ending:
                raise change.before.end_error()
            source = "client" if origin == "client" else "trigger"
            seq = change.append("inbox", source, data | {"denied": True} if verdict.denied else data, cause)
            log_verdict(change, verdict, seq)
            if not verdict.denied:
                self._enqueue(change, Message(seq=seq, **data | (verdict.rewritten or {})))
                mark(change, seq)
        if verdict.denied:
            raise Denied(verdict.denied)
        return seq

    def _enqueue(self, change: Change, message: Message) -> None:
        inbox, options = change.record.inbox, change.record.terms.inbox
        if displaced := inbox.add(message, time.time(), options):
            data = {"how": options.overflow, "messages": [old.id for old in displaced]}
            change.append("overflow", "orchestrator", data, message.seq)
        if message.mode == "interrupt":
            inbox.interrupted_at = message.seq
            if inbox.turn:
                self._end(change, "interrupted", message.seq)

    def _end(self, change: Change, status: str, cause: int) -> None:
        turn = change.record.inbox.turn
        assert turn
        change.append("turn", "orchestrator", {"id": turn.id, "status": status}, cause)
        change.record.inbox.end_turn()
        change.on_commit.append(partial(setattr, self, "_renewed_at", 0.0))

    async def claim(self, wait: float, claim: str | None, gone: Callable[[], Awaitable[bool]]) -> Turn | None:
        """A burst that has begun is waited out, even past `wait`. A repeated `claim` gives the same turn."""
        deadline = time.time() + wait
        while not await gone():
            async with self._ledger.change() as change:
                record, now, turn = change.before, time.time(), None
                if record.ending:
                    raise record.end_error()
                current = record.inbox.turn
                ready_at = (
                    self._lease_ends() if current else record.inbox.ready_at(record.terms.inbox.debounce)
                )
                if current and claim and current.claim == claim:
                    turn = current
                    self._lease()
                elif ready_at is not None and ready_at <= now and self._has_room():
                    turn = self._begin(change, claim)
            if turn:
                return await self._offer(turn)
            debouncing = not current and ready_at is not None and ready_at > now
            if now >= deadline and not debouncing:
                return None
            wake_at = deadline if ready_at is None else ready_at if ready_at > now else now + _LOOK_FOR_ROOM
            await self._changed(record, (wake_at if debouncing else min(wake_at, deadline)) - now)
        return None

    async def _changed(self, record: object, seconds: float) -> None:
        await self._ledger.until(lambda: self._ledger.record is not record, min(seconds, 5))

    def _begin(self, change: Change, claim: str | None) -> OpenTurn:
        inbox = change.record.inbox
        if turn := inbox.turn:
            turn.attempt, turn.claim, cause = turn.attempt + 1, claim, turn.seq
        else:
            turn = inbox.begin_turn(change.last_seq + 1, claim)
            cause = turn.messages[-1].seq
        data = {"id": turn.id, "status": "started", "attempt": turn.attempt}
        change.append("turn", "orchestrator", data | {"messages": [m.id for m in turn.messages]}, cause)
        self._lease()
        return turn

    async def _offer(self, turn: OpenTurn) -> Turn:
        record, last = self._ledger.record, self._ledger.last_seq
        offer = Turn(
            id=turn.id,
            seq=turn.seq,
            attempt=turn.attempt,
            messages=turn.messages,
            lease=record.terms.inbox.lease,
        )
        if turn.attempt > 1:
            since = await self._context.store.read(
                partial(log.read, key=record.key, after=turn.seq, limit=1000)
            )
            offer.events = [Event.model_validate_json(entry.as_json()) for entry in since]
            offer.more = since[-1].seq < last
        return offer

    def _open(self, turn_id: str, attempt: int | None) -> OpenTurn | None:
        turn = self._ledger.record.inbox.turn
        if not turn or turn.id != turn_id or self._ledger.record.ending:
            return None
        if attempt not in (None, turn.attempt):
            raise TurnOver(f"The lease on turn {turn_id} ran out, and another worker has it now. Drop it.")
        return turn

    async def _ended(self, turn_id: str) -> TurnState:
        if (
            turn_id[:1] == "t"
            and turn_id[1:].isdigit()
            and 0 < (seq := int(turn_id[1:])) <= self._ledger.last_seq
        ):
            read = partial(log.read, key=self._ledger.record.key, after=seq - 1, limit=1)
            if any(entry.kind == "turn" for entry in await self._context.store.read(read)):
                return TurnState(id=turn_id, open=False)
        raise NotFound(f"This conversation has no turn {turn_id}.")

    async def renew(self, turn_id: str, attempt: int | None) -> TurnState:
        async with self._ledger.change():
            if turn := self._open(turn_id, attempt):
                self._lease()
        return TurnState(id=turn_id, open=True) if turn else await self._ended(turn_id)

    async def finish(self, turn_id: str, end: TurnEnd) -> TurnState:
        async with self._ledger.change() as change:
            if turn := self._open(turn_id, end.attempt):
                quiet = end.reply is not None and is_quiet(turn, end.reply)
                if end.reply is not None and not quiet:
                    change.append(
                        "finish", "agent", {"text": self._context.vault.masker.mask_text(end.reply)}, turn.seq
                    )
                self._end(change, "quiet" if quiet else "finished", turn.seq)
        return TurnState(id=turn_id, open=False) if turn else await self._ended(turn_id)

    async def append(self, event: AgentEvent) -> Appended:
        event = event.model_copy(update={"id": event.id or secrets.token_hex(16)})
        data = mask_content(
            event.model_dump(exclude={"kind", "cause"}, exclude_none=True), self._context.vault.masker
        )

        async def append(mark: Mark) -> int:
            async with self._ledger.change() as change:
                if change.before.ending:
                    raise change.before.end_error()
                turn = change.before.inbox.turn
                seq = change.append(
                    event.kind, "agent", data, change.known(event.cause) or (turn.seq if turn else None)
                )
                mark(change, seq)
            return seq

        return Appended(
            id=event.id,
            seq=await once(self._context, self._ledger.record.key, f"event {event.id}", event, append),
        )
