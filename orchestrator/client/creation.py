"""Creating a conversation, and ending it whatever happens meanwhile."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Generic, TypedDict, TypeVar

from orchestrator.client.errors import ConnectionLost, Unreachable
from orchestrator.client.handles import AsyncConversationHandle, ConversationHandle, Methods
from orchestrator.client.lifecycle import POLL_SECONDS, Lifecycle
from orchestrator.client.session import Session, given, new_id, parse, target
from orchestrator.client.twins import finish
from orchestrator.errors import (
    ConfigError,
    ConversationNotFound,
    OrchestratorError,
    Unavailable,
)
from orchestrator.models.conversations import Conversation, Repository
from orchestrator.models.profiles import Resources

H = TypeVar("H", bound=Methods)
TEARDOWN_SECONDS = 60


class ConversationOptions(TypedDict, total=False):
    """The fields of `NewConversation`."""

    id: str | None
    profile: str | None
    image: str | None
    labels: dict[str, str] | None
    allow: Sequence[str] | None
    timeout: float | None
    resources: Resources | dict[str, Any] | None
    max_lifetime: float | None
    lasting: bool
    abandon_after: float | None
    repository: Repository | dict[str, Any] | None
    snapshot: str | None
    parent: str | None


class Creation(Generic[H]):
    def __init__(self, session: Session, kind: type[H], options: Mapping[str, Any], delete: bool) -> None:
        self._session, self._delete = session, delete
        self._request = {"id": new_id(), **given(options)}
        self._id_is_new = options.get("id") is None
        self.handle = kind(session, self._request["id"])

    async def begin(self, undo: bool = True) -> H:
        """Waits until it runs. With `undo`, a failure or an interruption ends what was begun."""
        try:
            await self._wait_until_running()
        except BaseException as error:
            if undo:
                with suppress(OrchestratorError):  # The first error is the one that explains.
                    await self._session.runtime.shield(self._undo(error))
            raise
        return self.handle

    async def _wait_until_running(self) -> None:
        session, said = self._session, None
        path = target("/v1/conversations", wait=1 if session.on_progress else POLL_SECONDS)
        while True:
            reply = await session.send("POST", path, self._request)
            info = self.handle.info = parse(Conversation, reply.body)
            if reply.status != 202:
                break
            if session.on_progress and info.reason and info.reason != said:
                session.on_progress(said := info.reason)
        for notice in info.notices:
            session.on_notice(notice)

    async def _undo(self, error: BaseException) -> None:
        if not isinstance(error, OrchestratorError):
            # The create may still be on its way, and would land after the cancel. Repeating it settles that.
            try:
                await self._session.send("POST", "/v1/conversations?wait=0", self._request, queue=False)
            except OrchestratorError as refusal:
                error = refusal
        # After a refusal, an id that the caller chose may be that of some other conversation.
        ours = self._id_is_new or not isinstance(error, OrchestratorError)
        if ours and not isinstance(error, (Unreachable, ConnectionLost, ConfigError)):
            with suppress(ConversationNotFound):
                await self._end()

    async def end(self) -> None:
        await self._session.runtime.shield(self._end())

    async def _end(self) -> None:
        seconds = max(self._session.patience, TEARDOWN_SECONDS)
        if self._delete:
            info = await Lifecycle.delete(self.handle, seconds)
        else:
            info = await Lifecycle.cancel(self.handle, seconds)
        if info.state == "cancelling" or (self._delete and not info.workspace.deleted):
            raise Unavailable(
                f"The teardown of {info.id} is not verified after {seconds:g} s ({info.reason}). "
                f"The service keeps trying: see `sandboxctl inspect {info.id}`."
            )


class ConversationBlock(Creation[ConversationHandle]):
    def __enter__(self) -> ConversationHandle:
        return finish(self.begin())

    def __exit__(self, *_: object) -> None:
        finish(self.end())


class AsyncConversationBlock(Creation[AsyncConversationHandle]):
    async def __aenter__(self) -> AsyncConversationHandle:
        return await self.begin()

    async def __aexit__(self, *_: object) -> None:
        await self.end()
