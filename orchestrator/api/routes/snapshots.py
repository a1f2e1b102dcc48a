"""Saved workspaces. A conversation starts from one by naming it when it is created."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from orchestrator.api.services import Id, as_role, caller
from orchestrator.conversations import snapshots
from orchestrator.conversations.seeding import find_snapshot, shelf
from orchestrator.models.base import Line
from orchestrator.models.snapshots import NewSnapshot, Snapshot, SnapshotPage

router = APIRouter(prefix="/v1", tags=["snapshots"])


@router.post("/conversations/{id}/snapshots")
async def save(request: Request, id: Id, body: NewSnapshot | None = None) -> Snapshot:
    async with as_role(request, "user").conversations.use(caller(request), id) as held:
        return await snapshots.save(held, body or NewSnapshot())


@router.get("/snapshots")
async def list_snapshots(
    request: Request, cursor: Line = "", limit: Annotated[int, Query(ge=1, le=1000)] = 100
) -> SnapshotPage:
    key = caller(request)
    owner = None if key.role == "admin" else key.owner
    found = await shelf(as_role(request, "user").context).page(owner, cursor, limit + 1)
    page = [saved.snapshot for saved in found[:limit]]
    return SnapshotPage(snapshots=page, next=page[-1].id if len(found) > limit else None)


@router.get("/snapshots/{id}")
async def get_snapshot(request: Request, id: Id) -> Snapshot:
    return (await find_snapshot(as_role(request, "user").context, caller(request), id)).snapshot


@router.delete("/snapshots/{id}")
async def delete_snapshot(request: Request, id: Id) -> Snapshot:
    """Conversations that were started from it keep their files."""
    context = as_role(request, "user").context
    saved = await find_snapshot(context, caller(request), id)
    await shelf(context).delete(saved.key)
    return saved.snapshot
