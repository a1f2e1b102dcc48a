"""Compares store and engine, and removes what is ours and certainly unwanted."""

import asyncio
import logging
from collections.abc import Iterator
from functools import partial

from sqlalchemy import Connection, select

from orchestrator.backends.base import Inventory, Observed
from orchestrator.conversations.context import Context
from orchestrator.conversations.record import Record
from orchestrator.conversations.registry import Registry
from orchestrator.errors import OrchestratorError
from orchestrator.logs import contained
from orchestrator.models.service import Difference, Verification
from orchestrator.store.tables import conversations

logger = logging.getLogger(__name__)

Records = dict[str, Record]


def _unwanted(inventory: Inventory, records: Records) -> Iterator[tuple[Difference, Observed | str]]:
    """The records must be read after the inventory, since all that we create is recorded first."""
    for sandbox in inventory.sandboxes:
        record = records.get(sandbox.workspace_id)
        if not record or sandbox.name not in (box.name for box in record.boxes):
            detail = "no conversation wants it"
            yield (
                Difference(
                    kind="stray_sandbox", name=sandbox.name, conversation=record and record.id, detail=detail
                ),
                sandbox,
            )
    for key, name in inventory.workspaces.items():
        if not (record := records.get(key)):
            detail = "the store does not know it; save what you need, then remove it by hand"
            yield Difference(kind="unknown_workspace", name=name, detail=detail), key
        elif record.workspace_deleted:
            detail = "its conversation was deleted"
            yield Difference(kind="stray_workspace", name=name, conversation=record.id, detail=detail), key


def _missing(inventory: Inventory, records: Records) -> Iterator[Difference]:
    phases = {sandbox.id: sandbox.phase for sandbox in inventory.sandboxes}
    for record in records.values():
        box = record.sandbox
        if box and box.id and (box.id not in phases or (box.boot_id and phases[box.id] != "running")):
            detail = f"the conversation is {record.state}, and its sandbox is {phases.get(box.id, 'absent')}"
            yield Difference(kind="missing_sandbox", name=box.name, conversation=record.id, detail=detail)
        if record.generation and record.wanted != "deleted" and record.key not in inventory.workspaces:
            detail = "it was never deleted, and the engine does not have it"
            yield Difference(
                kind="missing_workspace", name=record.workspace_name, conversation=record.id, detail=detail
            )


def _load(keys: list[str], db: Connection) -> Records:
    rows = db.execute(
        select(conversations.c.key, conversations.c.record).where(conversations.c.key.in_(keys))
    )
    return {row.key: Record.model_validate_json(row.record) for row in rows}


class Sweeper:
    def __init__(self, context: Context, registry: Registry) -> None:
        self._context, self._registry, self._backend = context, registry, context.backend
        self._reported: set[str] = set()

    async def _records(self, keys: set[str]) -> Records:
        records: Records = {}
        ordered = sorted(keys)
        for start in range(0, len(ordered), 200):
            records |= await self._context.store.read(partial(_load, ordered[start : start + 200]))
            await asyncio.sleep(0)
        return records

    async def _survey(self, also: set[str]) -> tuple[Inventory, Records]:
        inventory = await self._backend.inventory()
        keys = inventory.workspaces.keys() | {sandbox.workspace_id for sandbox in inventory.sandboxes}
        return inventory, await self._records(keys | also)

    async def sweep(self) -> None:
        inventory, records = await self._survey(set())
        running = {sandbox.id for sandbox in inventory.sandboxes if sandbox.phase == "running"}
        for held in self._registry.by_key.values():
            if (box := held.record.sandbox) and box.boot_id and box.id not in running:
                held.link.doubt()
        unwanted = list(_unwanted(inventory, records))
        strays = [(difference, thing) for difference, thing in unwanted if isinstance(thing, Observed)]
        self._context.strays = {sandbox.workspace_id for _, sandbox in strays}
        gone = await asyncio.gather(*(self._remove(*stray) for stray in strays))
        self._context.strays = {s.workspace_id for (_, s), ok in zip(strays, gone, strict=True) if not ok}
        for difference, thing in unwanted:
            if difference.kind == "stray_workspace":
                await self._remove(difference, thing)
            elif difference.kind == "unknown_workspace" and difference.name not in self._reported:
                self._reported.add(difference.name)
                logger.warning("workspace %s: %s", difference.name, difference.detail)

    async def _remove(self, difference: Difference, thing: Observed | str) -> bool:
        logger.info("removing %s: %s", difference.name, difference.detail)
        try:
            if isinstance(thing, Observed):
                return all(check.ok for check in await self._backend.remove_sandbox(thing))
            await self._backend.remove_workspace(thing, difference.name)
        except OrchestratorError as error:
            logger.warning("cannot remove %s yet: %s", difference.name, error)
            return False
        return True

    async def keep_sweeping(self) -> None:
        failure, interval = None, self._context.settings.sweep_interval
        while True:
            with contained("a sweep"):
                try:
                    await self.sweep()
                except OrchestratorError as error:
                    if failure != (failure := str(error)):
                        logger.warning("cannot sweep: %s", error)
            await asyncio.sleep(interval if self._context.strays == set() else min(interval, 1))

    async def verify(self) -> Verification:
        """Store and engine cannot be read at one moment, so a difference counts only if it is seen twice."""
        first = await self._compare()
        if not first.differences:
            return first
        second = await self._compare()
        return second.model_copy(
            update={"differences": [d for d in second.differences if d in first.differences]}
        )

    async def _compare(self) -> Verification:
        kept = select(conversations.c.key).where(~conversations.c.deleted)
        inventory, records = await self._survey(
            set(await self._context.store.read(lambda db: db.scalars(kept).all()))
        )
        differences = [
            *(difference for difference, _ in _unwanted(inventory, records)),
            *_missing(inventory, records),
        ]
        return Verification(
            differences=differences, sandboxes=len(inventory.sandboxes), workspaces=len(inventory.workspaces)
        )
