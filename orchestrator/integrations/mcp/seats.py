"""A client's conversation: begun at its first tool call, and ended or paused when the client goes."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator import AsyncClient, AsyncConversationHandle, OrchestratorError
from orchestrator.errors import Conflict, ConversationEnded, NotFound, Unavailable

log = logging.getLogger(__name__)

# This action is in a named conversation's log once its workspace is filled, so that is done only once.
_FILLED = "mcp-workspace-ready"
_CAPACITY_SECONDS = 20
_PAUSE_SECONDS = 60


@dataclass(frozen=True)
class Wanted:
    abandon_after: float
    name: str | None = None
    folder: Path | None = None
    profile: str | None = None
    image: str | None = None
    allow: Sequence[str] | None = None


def connect(key: str | None = None) -> AsyncClient:
    return AsyncClient(
        api_key=key, capacity_patience=_CAPACITY_SECONDS, on_notice=log.warning, on_progress=log.info
    )


class Seat:
    """One task owns the conversation, so a cancelled tool call does not undo a start that others await."""

    def __init__(self, wanted: Wanted, key: str | None = None) -> None:
        self._wanted, self._client = wanted, connect(key)
        self._options: dict[str, Any] = {
            "profile": wanted.profile,
            "image": wanted.image,
            "allow": wanted.allow,
            "labels": {"client": "mcp"},
        }
        self._owner: asyncio.Task[None] | None = None
        self._ready: asyncio.Future[AsyncConversationHandle] | None = None
        self._closed = False

    async def conversation(self) -> AsyncConversationHandle:
        if self._closed:
            raise ConversationEnded("The MCP server is stopping.")
        if self._ready is None:
            self._ready = asyncio.get_running_loop().create_future()
            self._owner = asyncio.create_task(self._own(self._ready))
        return await asyncio.shield(self._ready)

    async def close(self) -> None:
        self._closed = True
        if self._owner:
            self._owner.cancel()
            await asyncio.wait([self._owner])
        await self._client.close()

    async def _own(self, ready: asyncio.Future[AsyncConversationHandle]) -> None:
        try:
            await (self._named(self._wanted.name, ready) if self._wanted.name else self._throwaway(ready))
        except Exception as error:
            log.error("%s", error)
            if not ready.done():
                self._ready = None  # The next call tries again.
                ready.set_exception(error)
                ready.exception()  # It is logged, so it is no fault if no call waits any more.
        finally:
            ready.cancel()

    async def _throwaway(self, ready: asyncio.Future[AsyncConversationHandle]) -> None:
        block = self._client.conversation(
            delete=True, abandon_after=self._wanted.abandon_after, **self._options
        )
        async with block as conversation:
            holding = asyncio.create_task(_hold(conversation))
            try:
                await self._fill(conversation)
                await _serve(conversation, ready)
            finally:
                holding.cancel()

    async def _named(self, name: str, ready: asyncio.Future[AsyncConversationHandle]) -> None:
        conversation = await self._find(name)
        try:
            try:
                await conversation.observe(_FILLED)
            except NotFound:
                await self._fill(conversation)
                await conversation.stat(".", id=_FILLED)
            await _serve(conversation, ready)
        finally:
            with suppress(ConversationEnded):
                await conversation.pause(wait=_PAUSE_SECONDS)

    async def _find(self, name: str) -> AsyncConversationHandle:
        """Repeating a create finds the first one's conversation, and refuses one with other options."""
        afresh = f"Choose another --name, or begin afresh after `sandboxctl rm --purge {name}`."
        try:
            return await self._client.create(id=name, lasting=True, **self._options)
        except ConversationEnded:
            raise ConversationEnded(f"The conversation {name} has ended. {afresh}") from None
        except Conflict as error:
            if type(error) is not Conflict:
                raise
            raise Conflict(
                f"{name} was started with another --profile, --image or --allow, or by someone else. {afresh}"
            ) from None

    async def _fill(self, conversation: AsyncConversationHandle) -> None:
        if self._wanted.folder:
            await conversation.upload_dir(self._wanted.folder)


async def _serve(
    conversation: AsyncConversationHandle, ready: asyncio.Future[AsyncConversationHandle]
) -> None:
    log.info("Using the conversation %s.", conversation.id)
    ready.set_result(conversation)
    await asyncio.Event().wait()


async def _hold(conversation: AsyncConversationHandle) -> None:
    """Keeps it from counting as abandoned for as long as this process lives."""
    with suppress(OrchestratorError):  # The key is revoked, or the conversation is gone.
        while True:
            try:
                return await conversation.hold()
            except Unavailable:
                await asyncio.sleep(1)
