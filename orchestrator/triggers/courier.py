"""Delivers a conversation's log to its webhooks, and its end to its parent: in order, and at least once."""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import Connection, Row, bindparam, delete, exists, select, update

from orchestrator.conversations.context import Context
from orchestrator.conversations.record import Record
from orchestrator.conversations.registry import Registry
from orchestrator.errors import OrchestratorError, OverCapacity, Unavailable
from orchestrator.events import log
from orchestrator.hooks.webhooks import Failed
from orchestrator.logs import contained
from orchestrator.models.hooks import Webhook
from orchestrator.models.turns import NewMessage
from orchestrator.store.agent_tables import deliveries
from orchestrator.store.tables import conversations, events

logger = logging.getLogger(__name__)

Delivery = Row[*tuple[Any, ...]]
TIMEOUT = 10
_LONGEST_PAUSE = 300
_LOOK_EVERY = 0.2

_OVER = conversations.c.due_at.is_distinct_from(0)
_BEHIND = deliveries.c.webhook.is_not(None) & (deliveries.c.cursor < conversations.c.last_seq)
_PENDING = (
    select(deliveries, conversations.c.last_seq, conversations.c.record, _OVER.label("over"))
    .join(conversations, conversations.c.key == deliveries.c.conversation)
    .where(deliveries.c.busy_until <= bindparam("now"), _BEHIND | _OVER)
    .limit(500)
)


def _pending(db: Connection) -> list[Delivery] | None:
    if not db.scalar(select(exists().select_from(deliveries))):
        return None
    return list(db.execute(_PENDING, {"now": time.time()}))


def _last_word(key: str, db: Connection) -> str:
    said = select(events.c.data).where(
        events.c.conversation == key, events.c.kind.in_(("finish", "observation"))
    )
    data = from_json(db.scalar(said.order_by(events.c.seq.desc()).limit(1)) or "{}")
    if "status" in data:
        outcome = f"Its last action: {data['status']}, exit code {data.get('exit_code')}."
        return f"{outcome}\n{(data.get('stdout', '') + data.get('stderr', ''))[-4000:]}"
    return str(data.get("text", ""))[:4000]


class Courier:
    """Each delivery has its own cursor and task, so one that is slow or failing affects no other."""

    def __init__(self, context: Context, registry: Registry) -> None:
        self._context, self._registry, self._store = context, registry, context.store
        self._under_way: set[tuple[str, int]] = set()

    async def keep_delivering(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                pending: list[Delivery] | None = []
                with suppress(Unavailable):
                    pending = await self._store.read(_pending)
                for delivery in pending or ():
                    if (delivery.conversation, delivery.number) not in self._under_way:
                        self._under_way.add((delivery.conversation, delivery.number))
                        group.create_task(self._carry(delivery))
                await asyncio.sleep(1 if pending is None else _LOOK_EVERY)

    async def _carry(self, delivery: Delivery) -> None:
        with contained("a delivery"):
            if not (delivery.parent and await self._registry.holder(delivery.parent)):
                await self._claim_and_send(delivery)
        self._under_way.discard((delivery.conversation, delivery.number))

    async def _claim_and_send(self, delivery: Delivery) -> None:
        row = deliveries.c
        this = (
            (row.conversation == delivery.conversation)
            & (row.number == delivery.number)
            & (row.cursor == delivery.cursor)
        )
        claim = (
            update(deliveries)
            .where(this, row.busy_until == delivery.busy_until)
            .values(busy_until=time.time() + TIMEOUT + 2)
        )
        if not await self._store.write(lambda db: db.execute(claim).rowcount):
            return
        record, change = Record.model_validate_json(delivery.record), update(deliveries).where(this)
        try:
            async with asyncio.timeout(TIMEOUT):
                cursor = await (self._tell_parent if delivery.parent else self._post)(delivery, record)
            done = delivery.over and cursor >= delivery.last_seq
            ending = (
                delete(deliveries).where(this)
                if done
                else change.values(cursor=cursor, failures=0, busy_until=0)
            )
        except (Failed, TimeoutError, Unavailable, OverCapacity) as error:
            logger.warning(
                "a delivery of conversation %s will be tried again: %s", record.id, str(error) or "timed out"
            )
            pause = min(0.25 * 2 ** min(delivery.failures, 20), _LONGEST_PAUSE)
            ending = change.values(failures=delivery.failures + 1, busy_until=time.time() + pause)
        await self._store.write(lambda db: db.execute(ending).rowcount)

    async def _post(self, delivery: Delivery, record: Record) -> int:
        webhook = Webhook.model_validate_json(delivery.webhook)
        page = await self._store.read(partial(log.read, key=record.key, after=delivery.cursor, limit=100))
        if wanted := [
            entry.as_json() for entry in page if webhook.kinds is None or entry.kind in webhook.kinds
        ]:
            body = b'{"conversation":%b,"events":[%b]}' % (to_json(record.id), ",".join(wanted).encode())
            await self._context.webhooks.post(webhook.url, webhook.secret, body)
        return page[-1].seq if page else int(delivery.last_seq)

    async def _tell_parent(self, delivery: Delivery, record: Record) -> int:
        last_word = await self._store.read(partial(_last_word, record.key))
        text = f"Conversation {record.id} is {record.state}: {record.reason}.\n{last_word}".rstrip()
        try:
            async with self._registry.use(await self._registry.get(delivery.parent)) as parent:
                if parent.record.key == record.parent_key:
                    await parent.turns.post(NewMessage(id=f"child-{record.key}", text=text), "child")
        except (Unavailable, OverCapacity):
            raise
        except OrchestratorError as error:
            logger.info("the parent of conversation %s is not told of its end: %s", record.id, error)
        return int(delivery.last_seq)
