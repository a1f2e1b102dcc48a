"""Exact bytes into and out of a sandbox. A transfer is logged, and does not wait in the lane."""

from collections.abc import AsyncGenerator, AsyncIterable

from orchestrator.conversations.held import Held
from orchestrator.conversations.observations import mask_content
from orchestrator.errors import TooLarge
from orchestrator.executor_client.client import Executor, Refused, Route
from orchestrator.models.conversations import Transfer, View
from orchestrator.secrets.masking import Masker

VIEWED_BYTES = 256 << 10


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


async def view(held: Held, path: str) -> View:
    """For an onlooker. An action would wait in the lane, and take the agent's steering and `reset`."""
    masker = held.context.vault.masker
    async with held.link.use(wake=False) as executor:
        try:
            seen = await _beginning(executor, path, masker)
        except Refused as refusal:
            if refusal.code != "not_a_file":
                raise
            listing = (await executor.folder(path)).model_dump()
            shown = mask_content(listing, masker)
            seen = View(**shown, masked=shown != listing)
    await _log(held, "view", "files" if seen.entries is None else "archive", path, seen.size)
    return seen


async def _beginning(executor: Executor, path: str, masker: Masker) -> View:
    data = bytearray()
    async with executor.download("files", path) as reply:
        while len(data) <= VIEWED_BYTES + masker.margin and (chunk := await reply.read()):
            data += chunk
    if b"\0" in (head := data[:VIEWED_BYTES]):
        return View(size=reply.length)
    shown = masker.mask_slice(bytes(data), 0, len(head))
    content = shown.decode(errors="replace")
    return View(size=reply.length, content=content, truncated=len(data) > len(head), masked=shown != head)
