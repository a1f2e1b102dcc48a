"""Calls for a caller that may be cancelled, and that holds in memory whatever it reads."""

import io
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from uuid import uuid4

import anyio

from orchestrator import AsyncConversationHandle, Observation, OrchestratorError
from orchestrator.errors import Conflict, NotFound

# A caller that is leaving does not wait out a service that is down.
_INTERRUPT_SECONDS = 15


async def download(conversation: AsyncConversationHandle, path: str, limit: int, excess: Exception) -> bytes:
    """Raises `excess` as soon as the file proves to have more than `limit` bytes."""

    class Limited(io.BytesIO):
        def write(self, piece: Any) -> int:
            if self.tell() + len(piece) > limit:
                raise excess
            return super().write(piece)

    await conversation.download(path, buffer := Limited())
    return buffer.getvalue()


async def perform(conversation: AsyncConversationHandle, action: Mapping[str, Any]) -> Observation:
    """As `act`, but cancelling the caller interrupts the action."""
    action_id = uuid4().hex
    try:
        return await conversation.act({**action, "id": action_id})
    except anyio.get_cancelled_exc_class():
        with anyio.move_on_after(_INTERRUPT_SECONDS, shield=True), suppress(OrchestratorError):
            await _withdraw(conversation, action_id)
        raise


async def _withdraw(conversation: AsyncConversationHandle, action_id: str) -> None:
    try:
        await conversation.interrupt(action_id)
    except NotFound:
        # It may still be on its way. Once a harmless action has taken its id, it can never run.
        try:
            await conversation.submit({"kind": "stat", "path": ".", "id": action_id})
        except Conflict:
            await conversation.interrupt(action_id)
