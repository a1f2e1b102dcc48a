"""The core of a handle: which conversation it is, and the changes of its state."""

import math
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from orchestrator.client.session import Session, parse, segment, target
from orchestrator.client.twins import iteration, operation
from orchestrator.models.conversations import Conversation
from orchestrator.models.events import Event, EventPage
from orchestrator.models.keys import IssuedKey

POLL_SECONDS = 10
_PAST_ALL_EVENTS = 1 << 53


class Handle:
    """What every group of a conversation's methods builds on."""

    info: Conversation
    """The conversation as last seen. `refresh` asks again."""

    def __init__(self, session: Session, id: str) -> None:
        self.id = id
        self._session = session
        self._turn: dict[str, object] = {}
        """What its actions say of the turn that they belong to."""
        self._path = f"/v1/conversations/{segment(id)}"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"


class Lifecycle(Handle):
    """`wait` is True to wait until the change is verified, False not to, or the most seconds to wait."""

    @operation
    async def refresh(self) -> Conversation:
        self.info = await self._session.call(Conversation, "GET", self._path)
        return self.info

    @operation
    async def pause(self, wait: bool | float = True) -> Conversation:
        return await self._change("POST", "/pause", wait)

    @operation
    async def resume(self, wait: bool | float = True) -> Conversation:
        return await self._change("POST", "/resume", wait)

    @operation
    async def cancel(self, wait: bool | float = True) -> Conversation:
        """Ends the sandbox and keeps the workspace. The receipt is the result's `teardown`."""
        return await self._change("POST", "/cancel", wait)

    @operation
    async def delete(self, wait: bool | float = True, *, purge: bool = False) -> Conversation:
        """Cancels, then removes the workspace. `purge` drops the event log too."""
        return await self._change("DELETE", "", wait, purge=purge or None)

    async def _change(self, method: str, verb: str, wait: bool | float, **query: object) -> Conversation:
        deadline = math.inf if wait is True else time.monotonic() + wait
        while True:
            seconds = round(max(0, min(POLL_SECONDS, deadline - time.monotonic())), 3)
            reply = await self._session.send(method, target(self._path + verb, wait=seconds, **query))
            self.info = parse(Conversation, reply.body)
            if reply.status != 202 or time.monotonic() >= deadline:
                return self.info
            if self._session.on_progress:
                self._session.on_progress(f"{self.id} is {self.info.state}: {self.info.reason or 'waiting'}")

    @operation
    async def token(self) -> IssuedKey:
        """A new key that can act in this conversation and nothing else."""
        return await self._session.call(IssuedKey, "POST", self._path + "/tokens", idempotent=False)

    @operation
    async def hold(self) -> None:
        """Returns when the conversation has ended. Until then it does not count as abandoned."""
        async for _ in Lifecycle.events(self, _PAST_ALL_EVENTS, follow=True):
            pass

    @iteration
    async def events(self, after: int = 0, follow: bool = False) -> AsyncGenerator[Event, None]:
        """The log past that `seq`, each event once. `follow` goes on until the conversation has ended."""

        def resume() -> str:
            return target(self._path + "/events", after=after)

        if follow:
            async with aclosing(self._session.stream("GET", resume, last="end")) as frames:
                async for frame in frames:
                    if frame.event == "event":
                        event = parse(Event, frame.data)
                        after = event.seq
                        yield event
            return
        while True:
            page = await self._session.call(EventPage, "GET", resume())
            for event in page.events:
                after = event.seq
                yield event
            if not page.more:
                return
