"""Warm sandboxes: started ahead, each on a new workspace. They hold no secret, as those come with actions."""

import asyncio
import logging
import math
import secrets
import time

from orchestrator.conversations.context import Context
from orchestrator.conversations.held import Held
from orchestrator.conversations.images import Image
from orchestrator.conversations.ledger import Change
from orchestrator.conversations.record import Record
from orchestrator.conversations.registry import Registry
from orchestrator.errors import OrchestratorError
from orchestrator.logs import contained
from orchestrator.models.profiles import Profile, Resources

logger = logging.getLogger(__name__)

# A refill would otherwise compete with the first action of the conversation that caused it.
_REFILL_DELAY = 0.1


async def blank_record(
    context: Context, profile_name: str, image_name: str | None, resources: Resources | None
) -> Record:
    """A record of no conversation yet. Its `pool` is the same for all that are interchangeable."""
    profile = context.profiles.get(profile_name)
    image: Image = await context.images.find(image_name)
    placement = context.profiles.placement(profile, image.name, resources)
    likeness = (
        profile_name,
        profile.model_dump_json(exclude={"warm"}),
        placement.model_dump_json(),
        image.digest,
    )
    return Record(
        key=secrets.token_hex(10),
        id=None,
        pool=context.cipher.digest(repr(likeness).encode()),
        profile=profile_name,
        created_at=time.time(),
        backend=context.backend.name,
        engine=await context.backend.identity(),
        placement=placement,
        default_image=image_name is None,
        image_digest=image.digest,
        notices=list(image.notices),
    )


class Pools:
    """Each replica keeps its share of a pool, and claims from that share only, through the fenced ledger."""

    def __init__(self, context: Context, registry: Registry) -> None:
        self._context, self._registry = context, registry
        self._changed = asyncio.Event()
        self._taken: set[str] = set()
        context.catalog.listeners.append(self._changed.set)

    def warm(self) -> list[Held]:
        unclaimed = (held for held in self._registry.by_key.values() if not held.record.id)
        return [held for held in unclaimed if not held.record.ending and held.record.key not in self._taken]

    def share(self, profile: Profile) -> int:
        return math.ceil(profile.warm / max(len(self._context.lease.replicas), 1))

    def take(self, pool: str | None) -> Held | None:
        """Sets a ready sandbox aside, until `release`."""
        for held in self.warm():
            if held.record.pool == pool and held.record.state == "running":
                self._taken.add(held.record.key)
                return held
        return None

    def release(self, held: Held) -> None:
        self._taken.discard(held.record.key)
        self._changed.set()

    async def drain(self) -> None:
        """For a service that will not be back soon. Stop `keep_filled` first."""
        await asyncio.gather(*(held.request("deleted", 30) for held in self.warm()))

    async def keep_filled(self) -> None:
        while True:
            self._changed.clear()
            profiles = self._context.profiles.by_name
            for name in {held.record.profile for held in self.warm()} | {
                n for n, p in profiles.items() if p.warm
            }:
                with contained(f"the pool of profile {name}"):
                    try:
                        await self._adjust(name, profiles.get(name) or Profile())
                    except OrchestratorError as error:
                        logger.warning("the pool of profile %s cannot be filled: %s", name, error)
            try:
                await asyncio.wait_for(self._changed.wait(), self._context.settings.sweep_interval)
            except TimeoutError:
                continue
            await asyncio.sleep(_REFILL_DELAY)

    async def _adjust(self, name: str, profile: Profile) -> None:
        context, model = self._context, None
        if share := self.share(profile):
            image_name = context.profiles.image_name(profile)
            await context.images.pull(image_name, lambda _: None)
            model = await blank_record(context, name, image_name, None)
        ours = [held for held in self.warm() if held.record.profile == name]
        kept = [held for held in ours if model and held.record.pool == model.pool][:share]
        for held in ours:
            if held not in kept:
                async with held.ledger.change() as change:
                    if not change.before.id and change.before.key not in self._taken:
                        change.want("deleted", "its pool has changed")
        for _ in range(share - len(kept)):
            assert model
            fresh = model.model_copy(update={"key": secrets.token_hex(10)})
            await self._registry.add(Change(fresh, 0), lambda db: None)
