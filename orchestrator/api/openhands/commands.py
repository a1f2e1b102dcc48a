"""Their commands. Each is a `run` action of the same id, and its one piece of output is the observation."""

import secrets
import time
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field
from pydantic_core import to_json
from sqlalchemy import select

from orchestrator.api.openhands.admission import conversation
from orchestrator.api.services import Id
from orchestrator.api.streaming import json_reply
from orchestrator.conversations.held import Held
from orchestrator.conversations.jobs import Job
from orchestrator.models.actions import Observation, Run
from orchestrator.models.base import FilePath, Name, NoNul
from orchestrator.store.tables import actions

router = APIRouter(prefix="/api/bash", include_in_schema=False)

# Their clients cannot ask for more, and expect all of it.
MAX_OUTPUT = 16 << 20
_PREFIX = "bash-"
# Their client rounds its timeout down, so 0 stands for any below a second.
_UNDER_A_SECOND = 0.99
# Well within what proxies allow a silent request.
_LONGEST_HOLD = 20
# For a running command to meet its own timeout, which starts a little after it was accepted.
_LEEWAY = 0.2


class Command(BaseModel):
    command: NoNul
    cwd: FilePath | None = None
    timeout: float = Field(300, ge=0, allow_inf_nan=False)


@router.post("/start_bash_command")
async def start(request: Request, body: Command) -> Response:
    async with conversation(request) as held:
        action = Run(
            id=_PREFIX + secrets.token_hex(16),
            command=body.command,
            cwd=body.cwd or ".",
            timeout=min(max(body.timeout, _UNDER_A_SECOND), held.record.terms.max_timeout),
            max_output=MAX_OUTPUT,
            subshell=True,
        )
        job = await held.lane.submit(action)
    return json_reply(to_json({"kind": "BashCommand", "id": job.id}).decode())


async def _hold(held: Held, job: Job) -> bool:
    """Waits for the observation while the client will. True if the job was ended here, for being late.

    The client gives each poll the command's timeout, and sends none once that has passed. So a poll is
    either answered well before the deadline, or kept until the output so far can go with its answer.
    """

    async def ends_in(seconds: float) -> bool:
        return await held.ledger.until(lambda: job.observation, seconds)

    timeout = job.action.get("timeout") or held.record.terms.timeout
    left, last_stretch = job.accepted_at + timeout - time.time(), min(timeout / 2, _LONGEST_HOLD)
    if timeout < 1 and left > 0:
        await ends_in(0.05)
    elif left > last_stretch:
        await ends_in(min(left - last_stretch, _LONGEST_HOLD))
    elif not await ends_in(max(left, 0) + _LEEWAY):
        # It began late, or is still queued, and must not run on after the client has given it up.
        await held.lane.interrupt(job)
        await ends_in(last_stretch / 2)
        return True
    return False


def _output(observation: str, late: bool) -> dict[str, Any]:
    seen = Observation.model_validate_json(observation)
    exit_code, stderr = seen.exit_code, seen.stderr
    if seen.status != "ok":
        # Their client knows a timeout by -1 and the words "timed out".
        timed_out = seen.status == "timeout" or (late and seen.status == "cancelled")
        why = "The command timed out." if timed_out else seen.error.message if seen.error else seen.status
        exit_code, stderr = -1, stderr + ("\n" if stderr[-1:] not in ("", "\n") else "") + why
    return {
        "kind": "BashOutput",
        "id": f"{seen.action_id}-0",
        "command_id": seen.action_id,
        "order": 0,
        "exit_code": exit_code or 0,
        "stdout": seen.stdout or None,
        "stderr": stderr or None,
    }


async def _last_ended(held: Held) -> str | None:
    ours = actions.c.conversation == held.record.key, actions.c.id.startswith(_PREFIX)
    query = select(actions.c.id).where(*ours, actions.c.observation.is_not(None))
    query = query.order_by(actions.c.observation.desc()).limit(1)
    found: str | None = await held.context.store.read(lambda db: db.scalar(query))
    return found


@router.get("/bash_events/search")
async def search(
    request: Request,
    command_id__eq: Name | None = None,
    order__gt: int = -1,
    sort_order: Literal["TIMESTAMP", "TIMESTAMP_DESC"] = "TIMESTAMP",
) -> Response:
    """Oldest first is `execute_command`, which waits. Newest first is `get_command_output`, a glance."""
    items = []
    async with conversation(request) as held:
        if order__gt < 0 and (action_id := command_id__eq or await _last_ended(held)):
            job = await held.lane.find(action_id)
            late = sort_order == "TIMESTAMP" and not job.observation and await _hold(held, job)
            items = [_output(job.observation, late)] if job.observation else []
    return json_reply(to_json({"items": items, "next_page_id": None}).decode())


@router.post("/bash_commands/{command_id}/stop")
async def stop(request: Request, command_id: Id) -> dict[str, bool]:
    async with conversation(request) as held:
        job = await held.lane.find(command_id)
        await held.lane.interrupt(job)
        await held.ledger.until(lambda: job.observation, _LONGEST_HOLD)
    return {"success": True}
