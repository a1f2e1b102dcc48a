"""A periodic turn that carries the workspace's HEARTBEAT.md."""

import asyncio
import re
import time
from contextlib import suppress
from datetime import datetime
from zoneinfo import ZoneInfo

from orchestrator.conversations.context import Context
from orchestrator.conversations.held import Held
from orchestrator.conversations.registry import Registry
from orchestrator.errors import FileNotFound, OrchestratorError, Unavailable
from orchestrator.events.signal import Signal
from orchestrator.logs import contained
from orchestrator.models.turns import MAX_MESSAGE, Heartbeat, NewMessage

FILE = "HEARTBEAT.md"
# Headings, comments and list marks with nothing after them.
_ASKS_NOTHING = re.compile(
    r"<!--.*?-->|^#+(?:[ \t][^\n]*)?$|^[ \t]*[-*+](?: \[[ xX]?\])?[ \t\r]*$", re.S | re.M
)


def is_active(heartbeat: Heartbeat, moment: float) -> bool:
    """The hours may span midnight. Their start counts, and their end does not."""
    if not heartbeat.active_hours:
        return True
    start, end = heartbeat.active_hours.split("-")
    clock = f"{datetime.fromtimestamp(moment, ZoneInfo(heartbeat.timezone)):%H:%M}"
    return start <= clock < end if start < end else not end <= clock < start


def is_empty(text: str) -> bool:
    return not _ASKS_NOTHING.sub("", text).strip()


class Heartbeats:
    def __init__(self, context: Context, registry: Registry) -> None:
        self._context, self._registry = context, registry
        self._beating: dict[Held, asyncio.Task[None]] = {}
        self._profiles_changed = Signal()
        context.catalog.listeners.append(self._profiles_changed.notify)

    async def keep_beating(self) -> None:
        profiles = self._context.profiles.by_name
        async with asyncio.TaskGroup() as group:
            while await self._profiles_changed.until(lambda: any(p.heartbeat for p in profiles.values())):
                for held in list(self._registry.by_key.values()):
                    record, profile = held.record, profiles.get(held.record.profile)
                    if (
                        profile
                        and profile.heartbeat
                        and record.id
                        and not record.ending
                        and held not in self._beating
                    ):
                        due = record.inbox.next_heartbeat or record.created_at + profile.heartbeat.every
                        if due <= time.time():
                            self._beating[held] = group.create_task(self._beat(held, profile.heartbeat, due))
                await asyncio.sleep(0.5)

    async def _beat(self, held: Held, heartbeat: Heartbeat, due: float) -> None:
        """Its message's id comes from `due`, so a crash before the last commit sends no second one."""
        with contained("a heartbeat"):
            try:
                skipped = await self._send(held, heartbeat, f"heartbeat-{due:.3f}")
            except Unavailable:
                raise
            except OrchestratorError as error:
                skipped = str(error)
            async with held.ledger.change() as change:
                if not change.before.ending:
                    change.record.inbox.next_heartbeat = time.time() + heartbeat.every
                    if skipped:
                        change.append("skipped", "trigger", {"trigger": "heartbeat", "reason": skipped})
        del self._beating[held]

    async def _send(self, held: Held, heartbeat: Heartbeat, message_id: str) -> str | None:
        """Gives the reason if it does not."""
        if not is_active(heartbeat, time.time()):
            return f"it is outside the active hours, {heartbeat.active_hours} {heartbeat.timezone}"
        if not (held.record.inbox.idle and held.lane.empty):
            return "the conversation is busy"
        content = bytearray()
        with suppress(FileNotFound):
            async with held.link.use() as executor, executor.download("files", FILE) as reply:
                while len(content) <= MAX_MESSAGE and (chunk := await reply.read()):
                    content += chunk
        if len(content) > MAX_MESSAGE:
            return f"{FILE} is longer than {MAX_MESSAGE} bytes"
        if is_empty(text := content.decode("utf-8-sig", "replace")):
            return f"{FILE} is empty or missing"
        await held.turns.post(NewMessage(id=message_id, text=text, mode="followup"), "heartbeat")
        return None
