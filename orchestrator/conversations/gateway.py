"""Fetches the clients of a sandbox's proxy port, and gives them to the egress proxy."""

import asyncio
import logging
import math
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from orchestrator.conversations.access import Access, Share
from orchestrator.conversations.context import Context
from orchestrator.conversations.ledger import Ledger
from orchestrator.egress.proxy import MAX_CONNECTIONS
from orchestrator.egress.rules import Binding, Rules
from orchestrator.errors import ConversationEnded, OrchestratorError
from orchestrator.executor_client.client import Executor
from orchestrator.executor_client.connection import Lost

logger = logging.getLogger(__name__)

MAX_LOGGED_DESTINATIONS = 1000
_MAX_TOLD = 5


class Gateway:
    """The proxy's scope for one conversation. A destination is logged once for each action."""

    def __init__(self, context: Context, ledger: Ledger, access: Access) -> None:
        self._context, self._ledger, self._access = context, ledger, access
        self._chores: list[asyncio.Task[None]] = []
        self._logged: set[tuple[str, int, bool, str]] = set()
        self._action: int | None = None
        self.refused: list[str] = []
        """Why, since the action began. Most clients show no more of a refused tunnel than its status."""
        self.connections: set[asyncio.Task[None]] = set()

    def begin_action(self, seq: int) -> None:
        if seq != self._action:
            self._action, self._logged, self.refused = seq, set(), []

    def open(self, executor: Executor, on_lost: Callable[[], None]) -> None:
        self._chores = list(map(asyncio.create_task, (self._accept(executor, on_lost), self._enforce())))

    def close(self) -> None:
        for task in (*self._chores, *self.connections):
            if not task.cancelling():
                task.cancel()

    async def _accept(self, executor: Executor, on_lost: Callable[[], None]) -> None:
        while True:
            # The proxy refuses those past its limit, with a reason. This bounds the ones being refused.
            if len(self.connections) >= 2 * MAX_CONNECTIONS:
                await asyncio.wait(self.connections, return_when=asyncio.FIRST_COMPLETED)
                continue
            try:
                client = await executor.tunnel("/egress")
            except Lost:
                on_lost()  # The waiting connection is also the first to know of the executor's death.
                return
            task = asyncio.create_task(self._serve(client))
            self.connections.add(task)
            task.add_done_callback(self.connections.discard)
            task.add_done_callback(lambda _, client=client: client.close())  # type: ignore[misc]

    async def _serve(self, client: socket.socket) -> None:
        try:
            await self._context.proxy.serve(client, self)
        except OrchestratorError as error:
            logger.info("proxy connection ended: %s", error)

    async def _enforce(self) -> None:
        """Ends what a change of profile or secret, or an expiry, no longer allows."""
        changed, listeners = asyncio.Event(), self._context.catalog.listeners
        listeners.append(changed.set)
        try:
            while True:
                changed.clear()
                left = self._access.current().good_until - time.time()
                await self.recheck()
                with suppress(TimeoutError):
                    async with asyncio.timeout(left if left < math.inf else None):
                        await changed.wait()
        finally:
            listeners.remove(changed.set)

    async def recheck(self) -> None:
        with suppress(OrchestratorError):
            await self._context.proxy.recheck(self)
            await self._access.end_lapsed_grants()

    async def rules(self) -> Rules:
        await self._context.catalog.refresh()
        self._ledger.check()
        if self._ledger.record.ending:
            raise ConversationEnded("The conversation has ended.")
        return self._access.current().rules

    async def record(self, host: str, port: int, allowed: bool, reason: str) -> None:
        if (host, port, allowed, reason) in self._logged or len(self._logged) > MAX_LOGGED_DESTINATIONS:
            return
        self._logged.add((host, port, allowed, reason))
        mask = self._context.vault.masker.mask_text
        data = {"host": mask(host), "port": port, "allowed": allowed, "reason": mask(reason)}
        if not allowed and len(self.refused) < _MAX_TOLD:
            self.refused.append(mask(reason))
        if len(self._logged) > MAX_LOGGED_DESTINATIONS:
            data["further_destinations_unlogged"] = True
        async with self._ledger.change() as change:
            change.append("egress", "sandbox", data, self._action)

    async def using(self, binding: Binding) -> None:
        await self._access.grant([Share(binding.secret, binding.version, placeholder=True)], self._action)
