"""The parts of the service that all conversations share."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from orchestrator.backends.base import Backend
from orchestrator.config import Settings
from orchestrator.conversations.images import Images
from orchestrator.conversations.profiles import Profiles
from orchestrator.egress.proxy import Proxy
from orchestrator.hooks.chain import Hooks
from orchestrator.hooks.webhooks import Webhooks
from orchestrator.secrets.cipher import Cipher
from orchestrator.secrets.vault import Vault
from orchestrator.store.catalog import Catalog
from orchestrator.store.database import Store
from orchestrator.store.lease import Lease
from orchestrator.telemetry import Telemetry


@dataclass
class Context:
    settings: Settings
    store: Store
    catalog: Catalog
    lease: Lease
    cipher: Cipher
    vault: Vault
    profiles: Profiles
    backend: Backend
    images: Images
    proxy: Proxy
    webhooks: Webhooks
    hooks: Hooks
    running_actions: asyncio.Semaphore
    telemetry: Telemetry = field(default_factory=Telemetry)
    strays: set[str] | None = None
    """The workspaces that a sandbox unknown to the store still uses. None before the first sweep."""
    leased_turns: set[Callable[[], bool]] = field(default_factory=set)
    """For each turn that was handed out, whether its lease still holds."""
    creates: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(16))
