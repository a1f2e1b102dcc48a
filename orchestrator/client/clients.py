"""`Client` and `AsyncClient`."""

import json
import math
from collections.abc import AsyncGenerator, Callable, Mapping
from typing import Generic, Self, Unpack

from orchestrator.client import resources, schedules, snapshots
from orchestrator.client.creation import (
    AsyncConversationBlock,
    ConversationBlock,
    ConversationOptions,
    Creation,
    H,
)
from orchestrator.client.endpoints import Locator
from orchestrator.client.errors import Unreachable
from orchestrator.client.handles import AsyncConversationHandle, ConversationHandle
from orchestrator.client.lifecycle import Lifecycle
from orchestrator.client.runtimes import AsyncRuntime, BlockingRuntime
from orchestrator.client.session import Session, target
from orchestrator.client.twins import Awaiting, Blocking, iteration, operation
from orchestrator.models.conversations import Conversation, ConversationPage, State
from orchestrator.models.service import Info, Verification


class BaseClient(Generic[H]):
    _handle: type[H]

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        patience: float = 60,
        capacity_patience: float = math.inf,
        on_notice: Callable[[str], None] | None = None,
        on_progress: Callable[[str], None] | None = None,
    ) -> None:
        """With no URL here, in ORCHESTRATOR_URL or in config.toml, finds or starts the local server.

        `patience` is the seconds of continuous failure after which a call gives up, and `capacity_patience`
        those that it waits for capacity. Notices are logged as warnings unless `on_notice` takes them.
        """
        runtime = BlockingRuntime() if isinstance(self, Blocking) else AsyncRuntime()
        self._session = Session(
            Locator(url, api_key), runtime, patience, capacity_patience, on_notice, on_progress
        )

    @operation
    async def create(self, **options: Unpack[ConversationOptions]) -> H:
        """A running conversation, which outlives this client."""
        # Without an id of its own, the caller could never find a conversation whose create did not return.
        creation = Creation(self._session, self._handle, options, delete=True)
        return await creation.begin(undo=options.get("id") is None)

    @operation
    async def attach(self, id: str) -> H:
        handle = self._handle(self._session, id)
        await Lifecycle.refresh(handle)
        return handle

    @iteration
    async def conversations(
        self,
        *,
        state: State | None = None,
        profile: str | None = None,
        labels: Mapping[str, str] | None = None,
        deleted: bool = False,
        page_size: int | None = None,
    ) -> AsyncGenerator[Conversation, None]:
        """Every conversation that matches, fetched a page at a time. `deleted` includes the deleted."""
        label = [f"{name}={value}" for name, value in labels.items()] if labels else None
        filters = {"state": state, "profile": profile, "label": label, "deleted": deleted, "limit": page_size}
        cursor = None
        while True:
            path = target("/v1/conversations", cursor=cursor, **filters)
            page = await self._session.call(ConversationPage, "GET", path)
            for conversation in page.conversations:
                yield conversation
            if (cursor := page.next) is None:
                return

    @operation
    async def info(self) -> Info:
        return await self._session.call(Info, "GET", "/v1/info")

    @operation
    async def verify(self) -> Verification:
        """Compares the store with the engine."""
        return await self._session.call(Verification, "GET", "/v1/verify")

    @operation
    async def rotate_master_key(self) -> str:
        """Encrypts the store's secrets under a new key, and returns the path of its file on the server."""
        reply = await self._session.send("POST", "/v1/master-key/rotate", idempotent=False)
        return str(json.loads(reply.body)["key_file"])

    @operation
    async def console_link(self) -> str:
        """A link that signs a browser in to the console with this client's key, once and for two minutes."""
        ticket = json.loads((await self._session.send("POST", "/console/ticket")).body)["ticket"]
        if (endpoint := self._session.pool.locator.find()) is None:
            raise Unreachable("The local server has just stopped. Try again.")
        return f"{endpoint.url}/console/#ticket={ticket}"

    @operation
    async def close(self) -> None:
        """Closes the connections. Conversations go on."""
        await self._session.pool.close()


class Client(BaseClient[ConversationHandle], Blocking):
    """The blocking client. Threads may share one."""

    _handle = ConversationHandle

    def conversation(
        self, *, delete: bool = False, **options: Unpack[ConversationOptions]
    ) -> ConversationBlock:
        """For `with`: entering creates it, and leaving cancels it. `delete` removes the workspace too."""
        return ConversationBlock(self._session, self._handle, options, delete)

    @property
    def secrets(self) -> resources.Secrets:
        return resources.Secrets(self._session)

    @property
    def profiles(self) -> resources.Profiles:
        return resources.Profiles(self._session)

    @property
    def keys(self) -> resources.Keys:
        return resources.Keys(self._session)

    @property
    def snapshots(self) -> snapshots.Snapshots:
        return snapshots.Snapshots(self._session)

    @property
    def schedules(self) -> schedules.Schedules:
        return schedules.Schedules(self._session)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(BaseClient[AsyncConversationHandle], Awaiting):
    """The twin of `Client` for asyncio."""

    _handle = AsyncConversationHandle

    def conversation(
        self, *, delete: bool = False, **options: Unpack[ConversationOptions]
    ) -> AsyncConversationBlock:
        """For `async with`: entering creates it, leaving cancels it. `delete` removes the workspace too."""
        return AsyncConversationBlock(self._session, self._handle, options, delete)

    @property
    def secrets(self) -> resources.AsyncSecrets:
        return resources.AsyncSecrets(self._session)

    @property
    def profiles(self) -> resources.AsyncProfiles:
        return resources.AsyncProfiles(self._session)

    @property
    def keys(self) -> resources.AsyncKeys:
        return resources.AsyncKeys(self._session)

    @property
    def snapshots(self) -> snapshots.AsyncSnapshots:
        return snapshots.AsyncSnapshots(self._session)

    @property
    def schedules(self) -> schedules.AsyncSchedules:
        return schedules.AsyncSchedules(self._session)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
