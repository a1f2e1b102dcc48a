"""Makes a request that appends to the log safe to repeat."""

from collections.abc import Awaitable, Callable

from pydantic import BaseModel
from sqlalchemy import insert, select

from orchestrator.conversations.context import Context
from orchestrator.conversations.ledger import Change
from orchestrator.errors import Conflict
from orchestrator.store.agent_tables import marks
from orchestrator.store.database import Duplicate

Mark = Callable[[Change, int], None]


async def once(
    context: Context, key: str, name: str, body: BaseModel, append: Callable[[Mark], Awaitable[int]]
) -> int:
    """The seq of the first request of that name. `append` marks its event in the same commit."""
    digest = context.cipher.digest(body.model_dump_json().encode())
    known = select(marks).where(marks.c.conversation == key, marks.c.name == name)

    def mark(change: Change, seq: int) -> None:
        row = insert(marks).values(conversation=key, name=name, digest=digest, seq=seq)
        change.jobs.append(lambda db: db.execute(row))

    while not (first := await context.store.read(lambda db: db.execute(known).first())):
        try:
            return await append(mark)
        except Duplicate:
            continue
    if first.digest != digest:
        raise Conflict(f"The {name} exists with another body. Give a new one a new id.")
    return int(first.seq)
