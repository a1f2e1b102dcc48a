"""Saving a workspace, on behalf of a caller."""

import asyncio
import secrets
from collections.abc import AsyncGenerator
from contextlib import aclosing
from datetime import UTC, datetime, timedelta

from sqlalchemy import select

from orchestrator.conversations.held import Held
from orchestrator.conversations.seeding import refuse_mounts, shelf
from orchestrator.errors import Conflict
from orchestrator.executor_client.client import Executor
from orchestrator.models.snapshots import NewSnapshot, Snapshot
from orchestrator.store.database import Duplicate
from orchestrator.store.tables import grants


async def save(held: Held, request: NewSnapshot) -> Snapshot:
    """A known id gives the first snapshot. It belongs to the conversation's owner."""
    snapshot_id = request.id or f"s-{secrets.token_hex(8)}"
    while not (first := await shelf(held.context).find(id=snapshot_id)):
        try:
            return await _save(held, snapshot_id, request.expires_in)
        except Duplicate:
            continue
    if first.workspace != held.record.key:
        raise Conflict(f"Snapshot {snapshot_id} exists, and is of another conversation. Choose another id.")
    return first.snapshot


async def _archive(executor: Executor) -> AsyncGenerator[bytes, None]:
    async with executor.download("archive", ".") as reply:
        while chunk := await reply.read():
            yield chunk


async def _save(held: Held, snapshot_id: str, expires_in: float | None) -> Snapshot:
    context, record, saved = held.context, held.record, shelf(held.context)
    refuse_mounts(record.placement)
    key = await saved.begin(record.owner, record.key, context.settings.max_snapshots)
    try:
        async with held.link.use() as executor, aclosing(_archive(executor)) as archive:
            size = await saved.write(key, archive, context.settings.max_snapshot_size)
        received = select(grants.c.secret).filter_by(conversation=record.key, placeholder=False).distinct()
        names = await context.store.read(lambda db: list(db.scalars(received)))
        now = datetime.now(UTC)
        snapshot = Snapshot(
            id=snapshot_id,
            owner=record.owner,
            conversation=record.id or "",
            profile=record.profile,
            image=record.placement.image,
            size=size,
            created_at=now,
            expires_at=now + timedelta(seconds=expires_in) if expires_in else None,
        )
        async with held.ledger.change() as change:
            change.append("snapshot", "client", {"id": snapshot_id, "size": size})
            change.jobs.append(saved.publication(key, snapshot, names))
    except BaseException:
        await asyncio.shield(saved.discard_draft(key))
        raise
    return snapshot
