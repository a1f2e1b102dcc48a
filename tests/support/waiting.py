"""Tests wait for conditions, not for time."""

import asyncio
import time


def until(condition, timeout=60):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.02)
    return value


async def eventually(condition, timeout=60):
    async with asyncio.timeout(timeout):
        while True:
            value = condition()
            if value := await value if asyncio.iscoroutine(value) else value:
                return value
            await asyncio.sleep(0.02)
