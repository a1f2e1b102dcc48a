"""Exact bytes into and out of a sandbox. A transfer is logged, and does not wait in the lane."""

from collections.abc import AsyncGenerator, AsyncIterable

from orchestrator.conversations.held import Held
from orchestrator.errors import TooLarge
from orchestrator.executor_client.client import Route
from orchestrator.models.conversations import Transfer


async def _log(held: Held, direction: str, route: Route, path: str, size: int | None) -> None:
    path = held.context.vault.masker.mask_text(path)
    async with held.ledger.change() as change:
        change.append(
            "file",
            "client",
            {"direction": direction, "path": path, "folder": route == "archive", "size": size},
        )


async def upload(
    held: Held,
    route: Route,
    path: str,
    body: AsyncIterable[bytes],
    length: int | None,
    mode: str | None = None,
) -> Transfer:
    limit = held.record.placement.limits.disk
    if length and length > limit:
        raise TooLarge(
            f"{length} bytes are more than the sandbox's disk limit of {limit}. Raise resources.disk."
        )
    async with held.link.use() as executor:
        size = await executor.upload(route, {"path": path} | ({"mode": mode} if mode else {}), body, length)
    await _log(held, "upload", route, path, size)
    return Transfer(path=path, size=size)


async def download(held: Held, route: Route, path: str) -> AsyncGenerator[bytes | int | None, None]:
    """Yields the length, if it is known, and then the bytes. A refusal comes before the length."""
    async with held.link.use() as executor, executor.download(route, path) as reply:
        await _log(held, "download", route, path, reply.length)
        yield reply.length
        while chunk := await reply.read():
            yield chunk
