"""Work that many creates need, done once."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Once(Generic[T]):
    """Keeps the most recently used results, and no failure. The work goes on when a caller gives up."""

    def __init__(self, keep: int = 64) -> None:
        self._keep = keep
        self._tasks: dict[Hashable, asyncio.Task[T]] = {}

    async def get(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        task = self._tasks.pop(key, None)
        if task is None or (task.done() and (task.cancelled() or task.exception())):
            task = asyncio.create_task(work())
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
            if len(self._tasks) >= self._keep:
                self.forget(next((old for old in self._tasks if self._tasks[old].done()), None))
        self._tasks[key] = task
        return task.result() if task.done() else await asyncio.shield(task)

    def forget(self, key: Hashable) -> None:
        if key in self._tasks and self._tasks[key].done():
            del self._tasks[key]

    async def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)
        self._tasks.clear()
