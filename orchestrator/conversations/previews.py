"""Tokens that each open one port of one conversation, for a time."""

import secrets
import time
from typing import NamedTuple

from sqlalchemy import Connection, delete, func, insert, select

from orchestrator.conversations.context import Context
from orchestrator.conversations.held import Held
from orchestrator.errors import NotFound, TooLarge
from orchestrator.models.keys import Key
from orchestrator.models.previews import NewPreview
from orchestrator.store.sharing_tables import previews

TOKEN = "p[0-9a-f]{32}"
MAX_PREVIEWS = 1000


class Admission(NamedTuple):
    conversation_id: str
    workspace: str
    port: int
    issuer: Key
    expires_at: float


def unknown() -> NotFound:
    return NotFound("This preview has expired, or never was. Ask for a new one.")


async def issue(held: Held, caller: Key, request: NewPreview) -> tuple[str, float]:
    """The token, which is a valid label of a host name, and when it expires."""
    token, expires_at, record = "p" + secrets.token_hex(16), time.time() + request.expires_in, held.record

    def add(db: Connection) -> None:
        db.execute(delete(previews).where(previews.c.expires_at < time.time()))
        count = select(func.count()).where(previews.c.workspace == record.key)
        if db.execute(count).scalar_one() >= MAX_PREVIEWS:
            raise TooLarge(f"The conversation has {MAX_PREVIEWS} previews. Use one of them, or close them.")
        db.execute(
            insert(previews).values(
                digest=held.context.cipher.digest(token.encode()),
                conversation_id=record.id,
                workspace=record.key,
                port=request.port,
                issuer=caller.model_dump_json(),
                expires_at=expires_at,
            )
        )

    async with held.ledger.change() as change:
        if change.before.ending:
            raise change.before.end_error()
        change.append("preview", "client", {"port": request.port, "expires_at": expires_at})
        change.jobs.append(add)
    return token, expires_at


async def close_all(held: Held) -> None:
    ours = delete(previews).where(previews.c.workspace == held.record.key)
    async with held.ledger.change() as change:
        change.append("preview", "client", {"closed": True})
        change.jobs.append(lambda db: db.execute(ours))


async def admit(context: Context, token: str) -> Admission:
    query = select(previews).filter_by(digest=context.cipher.digest(token.encode()))
    row = await context.store.read(lambda db: db.execute(query).first())
    if not row or row.expires_at <= time.time():
        raise unknown()
    issuer = Key.model_validate_json(row.issuer)
    return Admission(row.conversation_id, row.workspace, row.port, issuer, row.expires_at)
