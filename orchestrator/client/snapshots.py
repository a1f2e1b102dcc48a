"""Saved workspaces, and the ways to share a conversation's work: snapshots, forks and previews."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from orchestrator.client.lifecycle import Handle, Lifecycle
from orchestrator.client.resources import Resource
from orchestrator.client.session import given, new_id, segment, target
from orchestrator.client.twins import Awaiting, Blocking, iteration, operation
from orchestrator.errors import OrchestratorError
from orchestrator.models.previews import Preview
from orchestrator.models.snapshots import Snapshot, SnapshotPage

if TYPE_CHECKING:
    from orchestrator.client.creation import ConversationOptions

# How long a fork's snapshot outlives a client that was killed before it could delete it.
_FORK_SECONDS = 3600


class SnapshotMethods(Resource):
    @iteration
    async def list(self) -> AsyncGenerator[Snapshot, None]:
        cursor = None
        while True:
            page = await self._session.call(SnapshotPage, "GET", target("/v1/snapshots", cursor=cursor))
            for snapshot in page.snapshots:
                yield snapshot
            if (cursor := page.next) is None:
                return

    @operation
    async def get(self, id: str) -> Snapshot:
        return await self._session.call(Snapshot, "GET", f"/v1/snapshots/{segment(id)}")

    @operation
    async def delete(self, id: str) -> Snapshot:
        return await self._session.call(Snapshot, "DELETE", f"/v1/snapshots/{segment(id)}")


class Snapshots(SnapshotMethods, Blocking):
    """`Client.snapshots`."""


class AsyncSnapshots(SnapshotMethods, Awaiting):
    """`AsyncClient.snapshots`."""


class Sharing(Handle):
    @operation
    async def snapshot(self, id: str | None = None, *, expires_in: float | None = None) -> Snapshot:
        """Saves the workspace. `Client.create(snapshot=ID)` starts a conversation from it."""
        body = given({"id": id or new_id(), "expires_in": expires_in})
        return await self._session.call(Snapshot, "POST", self._path + "/snapshots", body)

    async def _fork(self, options: "ConversationOptions") -> Self:
        from orchestrator.client.creation import Creation

        info = await Lifecycle.refresh(self)
        alike = {} if options.get("profile") else {"profile": info.profile, "image": info.sandbox.image}
        snapshot = await Sharing.snapshot(self, expires_in=_FORK_SECONDS)

        async def discard() -> None:
            with suppress(OrchestratorError):  # It expires.
                await SnapshotMethods.delete(SnapshotMethods(self._session), snapshot.id)

        try:
            kind: Any = type(self)
            creation = Creation(self._session, kind, alike | given(options) | {"snapshot": snapshot.id}, True)
            fork: Self = await creation.begin(undo=options.get("id") is None)
            return fork
        finally:
            await self._session.runtime.shield(discard())

    @operation
    async def preview(self, port: int, *, expires_in: float | None = None) -> Preview:
        """An address for the sandbox's server on that port, by default for an hour."""
        body = given({"port": port, "expires_in": expires_in})
        return await self._session.call(Preview, "POST", self._path + "/previews", body)

    @operation
    async def close_previews(self) -> None:
        await self._session.send("DELETE", self._path + "/previews")
