"""Turns an image's name into its digest. Conversations that wait for one image share one pull."""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple

from orchestrator.backends.base import HOST_IMAGE, Backend
from orchestrator.config import DEFAULT_IMAGE
from orchestrator.errors import ImageUnavailable

_RETRY_DEFAULT_AFTER = 600
_USING_HOST = (
    f"The default image, {DEFAULT_IMAGE}, cannot be had here, so this sandbox uses `host`: this machine's "
    "/usr, read-only. To use another, name an image."
)


class Image(NamedTuple):
    name: str
    digest: str | None
    notices: tuple[str, ...] = ()


class Images:
    """A name of None means that the user named no image."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._pulls: dict[str, tuple[asyncio.Task[str | None], set[Callable[[str], None]]]] = {}
        self._host_until = 0.0

    async def find(self, name: str | None) -> Image:
        """Its digest is None if it has to be pulled."""
        digest = await self._backend.find_image(name or DEFAULT_IMAGE)
        if name or digest or time.monotonic() > self._host_until:
            return Image(name or DEFAULT_IMAGE, digest)
        return Image(HOST_IMAGE, await self._backend.find_image(HOST_IMAGE), (_USING_HOST,))

    async def pull(self, name: str | None, progress: Callable[[str], None]) -> Image:
        if (found := await self.find(name)).digest:
            return found
        try:
            return Image(found.name, await self._share_pull(found.name, progress))
        except ImageUnavailable:
            if name or not self._backend.has_host_image:
                raise
        self._host_until = time.monotonic() + _RETRY_DEFAULT_AFTER
        return await self.find(None)

    async def _share_pull(self, name: str, progress: Callable[[str], None]) -> str | None:
        if name not in self._pulls or self._pulls[name][0].done():
            self._pulls[name] = asyncio.create_task(self._pull(name)), set()
        task, listeners = self._pulls[name]
        listeners.add(progress)
        try:
            return await asyncio.shield(task)
        finally:
            listeners.discard(progress)
            if not listeners and self._pulls.get(name, (None,))[0] is task:
                task.cancel()
                del self._pulls[name]

    async def _pull(self, name: str) -> str | None:
        listeners = self._pulls[name][1]

        def tell(text: str) -> None:
            for listener in tuple(listeners):
                listener(text)

        return await self._backend.pull_image(name, tell)
