"""Wakes those who wait for a change. It carries no data, so a slow waiter misses nothing."""

import asyncio
from collections.abc import Callable


class Signal:
    def __init__(self) -> None:
        self._waiters: set[asyncio.Future[None]] = set()

    def notify(self) -> None:
        for waiter in self._waiters:
            _release(waiter)

    async def wait(self, timeout: float | None = None) -> None:
        """Returns at the next notification or the timeout. Check the state first, with no await between."""
        loop = asyncio.get_running_loop()
        waiter: asyncio.Future[None] = loop.create_future()
        timer = None if timeout is None else loop.call_later(max(timeout, 0.001), _release, waiter)
        self._waiters.add(waiter)
        try:
            await waiter
        finally:
            self._waiters.discard(waiter)
            if timer:
                timer.cancel()

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        clock = asyncio.get_running_loop().time
        deadline = None if timeout is None else clock() + timeout
        while not condition():
            if deadline is not None and clock() >= deadline:
                return False
            await self.wait(None if deadline is None else deadline - clock())
        return True


def _release(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
