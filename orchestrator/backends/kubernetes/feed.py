"""One watch on all our pods, begun afresh from a listing every few minutes."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from orchestrator.backends.kubernetes import status
from orchestrator.backends.kubernetes.api import PODS, Api, Json
from orchestrator.errors import EngineUnavailable

logger = logging.getLogger(__name__)

News = asyncio.Queue[Json | None]
"""Each state of one pod, and None when it has left the API."""


class Live(NamedTuple):
    uid: str
    workspace_id: str
    address: str


class PodFeed:
    def __init__(self, api: Api, selector: str) -> None:
        self._api, self._selector = api, selector
        self._followers: dict[str, list[News]] = {}
        self._task: asyncio.Task[None] | None = None
        self.live: dict[str, Live] = {}
        """By name, the pods whose sandbox ran when we last heard."""
        self.listeners: list[Callable[[str], None]] = []

    def begin(self) -> asyncio.Task[None]:
        self._task = self._task or asyncio.create_task(self._run())
        return self._task

    @contextmanager
    def follow(self, name: str) -> Iterator[News]:
        self.begin()
        self._followers.setdefault(name, []).append(news := News())
        try:
            yield news
        finally:
            self._followers[name].remove(news)
            if not self._followers[name]:
                del self._followers[name]

    async def _run(self) -> None:
        while True:
            try:
                version = await self._list()
                async for event in self._api.watch(PODS, self._selector, version):
                    pod = event["object"]
                    self._hear(pod["metadata"]["name"], None if event["type"] == "DELETED" else pod)
            except (EngineUnavailable, ValueError) as error:
                logger.debug("the watch on pods ended: %s", error)
            await asyncio.sleep(1)

    async def _list(self) -> str:
        unseen = set(self.live)
        async for page in self._api.pages(PODS, self._selector):
            for pod in page["items"]:
                unseen.discard(pod["metadata"]["name"])
                self._hear(pod["metadata"]["name"], pod)
        for name in unseen:
            self._hear(name, None)
        return str(page["metadata"]["resourceVersion"])

    def _hear(self, name: str, pod: Json | None) -> None:
        before = self.live.pop(name, None)
        if pod and (now := live(pod)):
            self.live[name] = now
        for news in self._followers.get(name, ()):
            news.put_nowait(pod)
        if before and before != self.live.get(name):
            for listener in self.listeners:
                listener(before.workspace_id)

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])


def live(pod: Json) -> Live | None:
    seen, address = status.observed(pod), pod["status"].get("podIP")
    return (
        Live(pod["metadata"]["uid"], seen.workspace_id, address)
        if address and seen.phase == "running"
        else None
    )
