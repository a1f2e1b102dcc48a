"""The inbox, turns, the agent's own events, and callbacks on the log."""

import logging
import math
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from typing import Any, Literal

from orchestrator.client.lifecycle import POLL_SECONDS, Handle, Lifecycle
from orchestrator.client.session import given, new_id, parse, target
from orchestrator.client.twins import iteration, operation
from orchestrator.errors import ConversationEnded, InvalidRequest, OrchestratorError, TurnOver
from orchestrator.models.events import Event
from orchestrator.models.turns import Appended, Mode, Turn, TurnState

logger = logging.getLogger("orchestrator.client")


class Turns(Handle):
    @operation
    async def send(self, text: str, mode: Mode = "collect", *, id: str | None = None) -> Appended:
        """Puts a message into the inbox. A full one raises OverCapacity."""
        body = {"id": id or new_id(), "text": text, "mode": mode}
        return parse(
            Appended, (await self._session.send("POST", self._path + "/messages", body, queue=False)).body
        )

    @operation
    async def append(
        self,
        kind: Literal["thought", "message", "finish"],
        text: str = "",
        *,
        data: Mapping[str, Any] | None = None,
        cause: int | None = None,
        id: str | None = None,
    ) -> Appended:
        """Logs an event of the agent's own. Give its `seq` as the `cause` of what follows from it."""
        body = given({"id": id or new_id(), "kind": kind, "text": text, "data": data, "cause": cause})
        return await self._session.call(Appended, "POST", self._path + "/events", body)

    @iteration
    async def turns(self, idle: float | None = None) -> AsyncGenerator[Turn, None]:
        """Each turn, until the conversation ends or none comes for `idle` seconds.

        Meanwhile its lease is renewed, and this handle's actions belong to it. Going on to the next
        finishes it. One that is left by an exception or `break` is offered again, unless `finish` was called.
        """
        while turn := await self._claim(math.inf if idle is None else idle):
            self._turn = {"turn": turn.id, "attempt": turn.attempt}
            stop_renewing = self._session.runtime.background(self._renew(turn))
            try:
                yield turn
                if self._turn:
                    with suppress(TurnOver):
                        await Turns.finish(self)
            finally:
                self._turn = {}
                stop_renewing()

    @operation
    async def finish(self, reply: str | None = None) -> None:
        """Ends the current turn. Raises TurnOver if another worker has taken it."""
        if not (turn := self._turn):
            raise InvalidRequest(
                "This handle has no turn. Call finish inside `for turn in conversation.turns()`."
            )
        self._turn = {}
        body = given({"reply": reply, "attempt": turn["attempt"]})
        await self._session.send("POST", f"{self._path}/turns/{turn['turn']}/finish", body)

    async def _claim(self, patience: float) -> Turn | None:
        deadline, claim = time.monotonic() + patience, new_id()
        with suppress(ConversationEnded):
            while True:
                wait = round(max(0, min(POLL_SECONDS, deadline - time.monotonic())), 3)
                reply = await self._session.send(
                    "POST", target(self._path + "/turns", wait=wait, claim=claim)
                )
                if reply.status != 204:
                    return parse(Turn, reply.body)
                if time.monotonic() >= deadline:
                    break
        return None

    async def _renew(self, turn: Turn) -> None:
        ours, path = self._turn, target(f"{self._path}/turns/{turn.id}/renew", attempt=turn.attempt)
        with suppress(OrchestratorError):  # The worker learns of it from its next call.
            await self._session.runtime.sleep(turn.lease / 4)
            while self._turn is ours and (await self._session.call(TurnState, "POST", path)).open:
                await self._session.runtime.sleep(turn.lease / 4)

    def subscribe(self, callback: Callable[[Event], object], after: int = 0) -> Callable[[], object]:
        """Calls it with each event, in order, from a thread or task of its own. Returns what stops that.

        What it raises is logged, and the next event comes all the same.
        """
        stopped = False

        async def follow() -> None:
            async with aclosing(Lifecycle.events(self, after, follow=True)) as events:
                async for event in events:
                    if stopped:
                        return
                    try:
                        if isinstance(pending := callback(event), Awaitable):
                            await pending
                    except Exception:
                        logger.exception("a subscriber of %s failed on event %d", self.id, event.seq)

        cancel = self._session.runtime.background(follow())

        def stop() -> None:
            nonlocal stopped
            stopped = True
            cancel()

        return stop
