"""A conversation's handle, put together from its groups of methods."""

from orchestrator.client.actions import Actions
from orchestrator.client.files import Files
from orchestrator.client.lifecycle import Lifecycle
from orchestrator.client.twins import Awaiting, Blocking


class Methods(Lifecycle, Actions, Files):
    """A new group of methods is named here."""


class ConversationHandle(Methods, Blocking):
    """One conversation, from `Client.conversation`, `create` or `attach`."""


class AsyncConversationHandle(Methods, Awaiting):
    """One conversation, from `AsyncClient.conversation`, `create` or `attach`."""
