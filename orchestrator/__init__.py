"""A container or pod for each agent conversation.

These names are the SDK. They load on first use, so service and CLI pay only for what they need.
The errors are in `orchestrator.errors`, and the types of replies in `orchestrator.models`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "AsyncClient",
    "AsyncConversationHandle",
    "Client",
    "Conversation",
    "ConversationHandle",
    "Event",
    "Observation",
    "OrchestratorError",
    "Output",
]

if TYPE_CHECKING:
    from orchestrator.client.clients import AsyncClient, Client
    from orchestrator.client.handles import AsyncConversationHandle, ConversationHandle
    from orchestrator.errors import OrchestratorError
    from orchestrator.models.actions import Observation
    from orchestrator.models.conversations import Conversation
    from orchestrator.models.events import Event, Output
else:
    _MODULES = {
        "AsyncClient": "client.clients",
        "AsyncConversationHandle": "client.handles",
        "Client": "client.clients",
        "Conversation": "models.conversations",
        "ConversationHandle": "client.handles",
        "Event": "models.events",
        "Observation": "models.actions",
        "OrchestratorError": "errors",
        "Output": "models.events",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
