"""Creating and finding conversations, on behalf of a caller."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from pydantic_core import to_json
from sqlalchemy import Connection, Table, exists, func, insert, select, tuple_, update

from orchestrator.conversations.access import require_secrets
from orchestrator.conversations.context import Context
from orchestrator.conversations.held import Held
from orchestrator.conversations.hooking import consult, log_verdict
from orchestrator.conversations.ledger import Change
from orchestrator.conversations.pool import Pools, blank_record
from orchestrator.conversations.profiles import terms
from orchestrator.conversations.record import Record
from orchestrator.conversations.registry import Registry, Stored, not_found
from orchestrator.conversations.seeding import seed_for
from orchestrator.errors import Conflict, ConversationEnded, Denied, Forbidden, InvalidRequest, OverCapacity
from orchestrator.events import log
from orchestrator.hooks.chain import Verdict
from orchestrator.models.actions import Problem
from orchestrator.models.conversations import Conversation, ConversationPage, NewConversation, State
from orchestrator.models.keys import Key
from orchestrator.models.profiles import DEFAULT_PROFILE, Profile
from orchestrator.secrets.api_keys import require_role
from orchestrator.store.agent_tables import deliveries
from orchestrator.store.database import Duplicate
from orchestrator.store.tables import conversations, installation, labels

_LIVE = select(func.count()).where(
    conversations.c.due_at == 0,
    conversations.c.id.is_not(None),
    conversations.c.state.in_(("starting", "running", "paused", "cancelling")),
)


def _may_see(caller: Key, record: Record) -> bool:
    if caller.role == "conversation":
        return caller.workspace == record.key
    return caller.role == "admin" or (caller.role == "user" and caller.owner == record.owner)


def _assign(
    own: dict[str, Any], profile: Profile, parent: str | None, verdict: Verdict, change: Change
) -> None:
    """Makes a conversation of a blank or warm record."""
    record = change.edited = change.record.model_copy(update=own)
    change.note(
        "request", {"wanted": "running", "profile": record.profile, "labels": record.labels}, "client"
    )
    log_verdict(change, verdict, record.cause)
    if verdict.denied:
        record.error = Problem(code=Denied.code, message=verdict.denied)
        change.want("deleted", verdict.denied)
    receivers = [(webhook.model_dump_json(), None) for webhook in profile.webhooks]
    fresh = {"cursor": 0, "failures": 0, "busy_until": 0}
    rows: dict[Table, list[dict[str, Any]]] = {
        labels: [{"name": name, "value": value} for name, value in record.labels.items()],
        deliveries: [
            {"number": number, "webhook": webhook, "parent": to, **fresh}
            for number, (webhook, to) in enumerate([*receivers, *([(None, parent)] if parent else [])])
        ],
    }
    for table, values in rows.items():
        if values:
            statement = insert(table).values([{"conversation": record.key, **row} for row in values])
            change.jobs.append(partial(Connection.execute, statement=statement))


class Conversations:
    def __init__(self, context: Context, registry: Registry, pools: Pools) -> None:
        self._context, self._registry, self._pools = context, registry, pools

    @asynccontextmanager
    async def use(self, caller: Key, conversation_id: str) -> AsyncIterator[Held]:
        """Another owner's conversation is as good as absent."""
        async with self._registry.use(await self._registry.get(conversation_id)) as held:
            if not _may_see(caller, held.record):
                raise not_found(conversation_id)
            yield held

    async def _read(self, caller: Key, conversation_id: str) -> Stored:
        """Needs no commit, so it works while the store is full."""
        stored = await self._registry.stored(conversation_id)
        if not stored or not _may_see(caller, stored.record):
            raise not_found(conversation_id)
        return stored

    async def get(self, caller: Key, conversation_id: str) -> Conversation:
        if self._registry.held(conversation_id):
            async with self.use(caller, conversation_id) as held:
                return held.view()
        stored = await self._read(caller, conversation_id)
        return stored.record.view(stored.last_seq)

    async def events(
        self, caller: Key, conversation_id: str, after: int, limit: int
    ) -> tuple[list[log.Entry], bool]:
        """A page, and whether more follow."""
        stored = await self._read(caller, conversation_id)
        page = await self._context.store.read(
            partial(log.read, key=stored.record.key, after=after, limit=limit)
        )
        return page, bool(page) and page[-1].seq < stored.last_seq

    async def create(self, caller: Key, request: NewConversation, wait: float) -> Conversation:
        """Gives it once it runs, or as it is after `wait` seconds."""
        require_role(caller, "user")
        body = request.model_dump(exclude={"id"}) | {
            "labels": sorted(request.labels.items()),
            "owner": caller.owner,
        }
        digest = self._context.cipher.digest(to_json(body))
        conversation_id = request.id or f"c-{secrets.token_hex(8)}"
        while not (first := request.id and await self._registry.stored(conversation_id)):
            try:
                held = await self._begin(caller, request, conversation_id, digest)
            except Duplicate:
                continue
            return await self._running(held, wait)
        if first.record.request_digest != digest:
            raise Conflict(
                f"Conversation {conversation_id} exists, and was asked for otherwise. Choose another id."
            )
        if first.record.ending and first.record.has_run:
            raise ConversationEnded(f"Conversation {conversation_id} has ended. Choose another id.")
        if first.record.has_run:
            return await self.get(caller, conversation_id)
        if await self._registry.holder(conversation_id):
            await asyncio.sleep(min(wait, 0.25))
            return await self.get(caller, conversation_id)
        return await self._running(await self._registry.get(conversation_id), wait)

    async def _running(self, held: Held, wait: float) -> Conversation:
        async with self._registry.use(held):
            await held.reach("running", wait)
            return held.view()

    def profile_for(self, caller: Key, name: str) -> Profile:
        if caller.role != "admin" and name not in caller.profiles:
            raise Forbidden(
                f"Your key may use these profiles: {', '.join(caller.profiles) or 'none'}. Name one."
            )
        return self._context.profiles.get(name)

    async def require_live(self, caller: Key, conversation_id: str) -> Record:
        if (record := (await self._read(caller, conversation_id)).record).ending:
            raise record.end_error()
        return record

    async def _begin(self, caller: Key, request: NewConversation, conversation_id: str, digest: str) -> Held:
        context, name = self._context, request.profile or DEFAULT_PROFILE
        profile = self.profile_for(caller, name)
        image_name = context.profiles.image_name(profile)
        if caller.role != "admin" and (request.allow or request.image not in (None, image_name)):
            raise Forbidden("Only an admin may choose an image or a network beyond the profile's.")
        require_secrets(name, profile, context.vault)
        agreed = terms(profile, request, can_idle=context.backend.stop_keeps_files)
        blank = await blank_record(context, name, request.image or image_name, request.resources)
        blank.seed = await seed_for(context, caller, request, blank.placement)
        labelled = {key: context.vault.masker.mask_text(value) for key, value in request.labels.items()}
        parent = await self.require_live(caller, request.parent) if request.parent else None
        own = {
            "id": conversation_id,
            "owner": caller.owner,
            "request_digest": digest,
            "labels": labelled,
            "terms": agreed,
            "pool": None,
            "reset": None,  # What a warm sandbox lost was nobody's.
            "parent_key": parent and parent.key,
            "created_at": time.time(),
        }
        verdict = await consult(context, blank.model_copy(update=own), "start")
        assign = partial(_assign, own, profile, request.parent, verdict)
        if profile.warm and not (blank.seed or verdict.denied) and (warm := self._pools.take(blank.pool)):
            try:
                async with warm.ledger.change() as change:
                    if not change.before.ending:
                        assign(change)
                        change.jobs.append(partial(self._admit, caller, counted=1))
                        warm.ledger.active_at = warm.reconciler.requested_at = time.time()
            finally:
                self._pools.release(warm)
            if warm.record.id:
                return warm
        change = Change(blank, 0)
        assign(change)
        return await self._registry.add(change, partial(self._admit, caller, counted=0))

    def _admit(self, caller: Key, db: Connection, counted: int) -> None:
        """`counted` is 1 if the new conversation's row is there already."""
        if self._context.store.shared:
            db.execute(update(installation).values(only=1))  # Its lock makes replicas count in turn.
        limit = self._context.settings.max_conversations
        if db.execute(_LIVE).scalar_one() - counted >= limit:
            raise OverCapacity(
                f"There are {limit} live conversations. Cancel one, or raise max_conversations."
            )
        own = _LIVE.where(conversations.c.owner == caller.owner)
        if caller.role == "user" and caller.quota and db.execute(own).scalar_one() - counted >= caller.quota:
            raise OverCapacity(
                f"{caller.owner} has {caller.quota} live conversations, the quota. Cancel one."
            )

    async def page(
        self,
        caller: Key,
        *,
        state: State | None,
        profile: str | None,
        label: list[str],
        deleted: bool,
        cursor: str | None,
        limit: int,
    ) -> ConversationPage:
        """Newest first."""
        require_role(caller, "user")
        table = conversations.c
        query = (
            select(conversations)
            .where(table.id.is_not(None))
            .order_by(table.created_at.desc(), table.key.desc())
        )
        owner = None if caller.role == "admin" else caller.owner
        for column, value in ((table.state, state), (table.profile, profile), (table.owner, owner)):
            query = query.where(column == value) if value else query
        if not deleted:
            query = query.where(~table.deleted)
        for name, equals, wanted in (pair.partition("=") for pair in label):
            labelled = exists().where(labels.c.conversation == table.key, labels.c.name == name)
            query = query.where(labelled.where(labels.c.value == wanted) if equals else labelled)
        if cursor:
            try:
                created_at, key = cursor.split("_")
                query = query.where(tuple_(table.created_at, table.key) < (float(created_at), key))
            except ValueError:
                raise InvalidRequest("That cursor is not the `next` of an earlier page.") from None
        rows = await self._context.store.read(lambda db: db.execute(query.limit(limit + 1)).all())
        views = [
            held.view()
            if (held := self._registry.held(row.id))
            else Record.model_validate_json(row.record).view(row.last_seq)
            for row in rows[:limit]
        ]
        last = rows[limit - 1] if len(rows) > limit else None
        return ConversationPage(conversations=views, next=f"{last.created_at!r}_{last.key}" if last else None)
