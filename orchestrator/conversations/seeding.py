"""Fills a new workspace from a repository or a snapshot, before the conversation counts as running.

The record keeps its `seed` until the commit that ends the filling. No action can run before that, so an
attempt may always empty the workspace and begin again.
"""

import secrets
from collections.abc import AsyncIterator
from pathlib import PurePosixPath
from typing import Any

from orchestrator.conversations.context import Context
from orchestrator.conversations.ledger import Ledger
from orchestrator.conversations.link import Link
from orchestrator.conversations.observations import from_outcome
from orchestrator.conversations.record import Placement, Seed
from orchestrator.conversations.teardown import NotYet
from orchestrator.errors import InvalidRequest, NotFound, OrchestratorError, SandboxFailed
from orchestrator.executor_client.client import Executor, Refused
from orchestrator.executor_client.connection import Lost
from orchestrator.models.conversations import NewConversation
from orchestrator.models.keys import Key
from orchestrator.store.snapshots import Saved, Shelf

MAX_ATTEMPTS = 3
_MESSAGE_BYTES = 2000


def shelf(context: Context) -> Shelf:
    return Shelf(context.store, context.cipher)


async def find_snapshot(context: Context, caller: Key, snapshot_id: str) -> Saved:
    """Another owner's snapshot is as good as absent."""
    saved = await shelf(context).find(id=snapshot_id)
    if not saved or not (caller.role == "admin" or caller.owner == saved.snapshot.owner):
        raise NotFound(f"There is no snapshot {snapshot_id}. `sandboxctl snapshot ls` lists them.")
    return saved


def refuse_mounts(placement: Placement) -> None:
    """What is mounted is not the workspace's, to be copied or replaced."""
    for mount in placement.mounts:
        if PurePosixPath(mount.target).is_relative_to(placement.workdir):
            raise InvalidRequest(
                f"The profile mounts {mount.target} in the workspace, which rules out snapshots and "
                "starting from a repository. Mount it elsewhere."
            )


async def seed_for(context: Context, caller: Key, request: NewConversation, place: Placement) -> Seed | None:
    if not (request.snapshot or request.repository):
        return None
    refuse_mounts(place)
    if request.snapshot:
        return Seed(snapshot=(await find_snapshot(context, caller, request.snapshot)).key)
    if context.vault.masker.mask_text(text := repr(request.repository)) != text:
        raise InvalidRequest("The repository's URL or ref holds a secret. Give that to the profile instead.")
    return Seed(repository=request.repository)


class Seeder:
    def __init__(self, context: Context, ledger: Ledger, link: Link) -> None:
        self._context, self._ledger, self._link = context, ledger, link
        self._attempts = 0

    async def fill(self) -> None:
        seed, executor = self._ledger.record.seed, self._link.executor
        assert seed
        assert executor
        try:
            await self._link.access.grant(self._link.access.current().shares, self._ledger.record.cause)
            if seed.repository:
                self._link.tell(f"cloning {seed.repository.url}")
                source = seed.repository.model_dump(exclude_none=True)
                # After a restart of the service, this id joins the clone that is under way.
                cloned = await self._act(executor, "clone", {"kind": "clone", **source})
                facts = {"repository": source, "commit": cloned.get("base")}
            else:
                facts = await self._restore(executor, seed.snapshot or "")
        except (Lost, Refused) as error:
            message = self._context.vault.masker.mask_text(str(error))
            self._attempts += 1
            lasting = isinstance(error, Refused) and error.status not in (401, 409, 503)
            if lasting or self._attempts >= MAX_ATTEMPTS:
                raise SandboxFailed(f"The workspace could not be filled: {message}") from None
            self._link.lose(executor)
            raise NotYet(f"filling the workspace was cut off: {message}") from None
        async with self._ledger.change() as change:
            if not change.before.ending:
                change.note("seed", facts)
                change.record.seed, change.record.reset = None, None
                if change.before.sandbox and change.before.sandbox.boot_id:
                    change.record.state = "running"
                if blanked := facts.get("blanked"):
                    change.record.notices.append(
                        f"Values of secrets that this profile lacks ({', '.join(blanked)}) were overwritten "
                        "with * in the snapshot's files."
                    )

    async def _act(self, executor: Executor, run_id: str, action: dict[str, Any]) -> dict[str, Any]:
        entitled, masker = self._link.access.current(), self._context.vault.masker
        timeout = self._ledger.record.terms.max_timeout
        outcome = await executor.act(
            run_id,
            {
                "action": action | {"timeout": timeout, "max_output": _MESSAGE_BYTES},
                "environment": entitled.environment,
                "secrets": entitled.secrets,
                "margin": masker.margin,
                "live": False,
            },
            None,
        )
        fields = from_outcome(outcome, masker, _MESSAGE_BYTES)
        if fields["status"] != "ok":
            error = fields.get("error") or {"code": "", "message": f"It took more than {timeout:g} s."}
            message = f"The workspace could not be filled. {error['message']} {fields.get('stderr', '')}"
            raise OrchestratorError.from_code(error["code"], message.strip(), InvalidRequest)
        return fields

    async def _restore(self, executor: Executor, key: str) -> dict[str, Any]:
        if not (saved := await shelf(self._context).find(key=key)):
            raise NotFound("The snapshot was deleted before it could be copied.")
        self._link.tell(f"copying snapshot {saved.snapshot.id}")
        await self._act(executor, f"empty-{secrets.token_hex(8)}", {"kind": "empty"})
        given = {share.secret for share in self._link.access.current().shares if not share.placeholder}
        foreign = saved.secrets - given
        blanking = self._context.vault.masker.blanking_stream(foreign)

        async def archive() -> AsyncIterator[bytes]:
            async for chunk in shelf(self._context).read(saved):
                yield blanking.feed(chunk) if foreign else chunk
            yield blanking.flush()

        await executor.upload("archive", {"path": "."}, archive(), None)
        return {"snapshot": saved.snapshot.id, "blanked": sorted(foreign) if blanking.found else []}
