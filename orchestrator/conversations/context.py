"""The parts of the service that all conversations share."""

import asyncio
from dataclasses import dataclass, field

from orchestrator.backends.base import Backend
from orchestrator.config import Settings
from orchestrator.conversations.images import Images
from orchestrator.conversations.profiles import Profiles
from orchestrator.egress.proxy import Proxy
from orchestrator.secrets.cipher import Cipher
from orchestrator.secrets.vault import Vault
from orchestrator.store.catalog import Catalog
from orchestrator.store.database import Store
from orchestrator.store.lease import Lease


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
    running_actions: asyncio.Semaphore
    strays: set[str] | None = None
    """The workspaces that a sandbox unknown to the store still uses. None before the first sweep."""
    creates: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(16))
