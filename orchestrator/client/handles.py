"""A conversation's handle, put together from its groups of methods."""

from typing import TYPE_CHECKING, Self, Unpack

from orchestrator.client.actions import Actions
from orchestrator.client.files import Files
from orchestrator.client.lifecycle import Lifecycle
from orchestrator.client.plugins import Plugins
from orchestrator.client.processes import Processes
from orchestrator.client.snapshots import Sharing
from orchestrator.client.turns import Turns
from orchestrator.client.twins import Awaiting, Blocking, finish
from orchestrator.client.workspace import Workspace

if TYPE_CHECKING:
    from orchestrator.client.creation import ConversationOptions


class Methods(Lifecycle, Workspace, Processes, Plugins, Actions, Files, Sharing, Turns):
    """A new group of methods is named here."""


class ConversationHandle(Methods, Blocking):
    """One conversation, from `Client.conversation`, `create` or `attach`."""

    def fork(self, **options: "Unpack[ConversationOptions]") -> Self:
        """A new conversation with a copy of this workspace. Unless a profile is named, it has this one's."""
        return finish(self._fork(options))


class AsyncConversationHandle(Methods, Awaiting):
    """One conversation, from `AsyncClient.conversation`, `create` or `attach`."""

    async def fork(self, **options: "Unpack[ConversationOptions]") -> Self:
        """A new conversation with a copy of this workspace. Unless a profile is named, it has this one's."""
        return await self._fork(options)
