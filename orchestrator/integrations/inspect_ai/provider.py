"""When Inspect's sandboxes begin and end: a conversation for each sample."""

import asyncio
import getpass
import logging
import re
import socket
from contextlib import AsyncExitStack
from contextvars import ContextVar
from functools import cache
from typing import Any

import anyio
from inspect_ai.util import SandboxEnvironment, SandboxEnvironmentConfigType, sandboxenv

from orchestrator import AsyncClient, AsyncConversationHandle, OrchestratorError
from orchestrator.errors import ImageUnavailable, InvalidRequest
from orchestrator.integrations.inspect_ai.config import OrchestratorConfig, resolve
from orchestrator.integrations.inspect_ai.environment import ConversationSandbox

Config = SandboxEnvironmentConfigType | None

# Its value says who started the conversation, so that a cleanup spares others on a shared service.
LABEL = "inspect"
_TEARDOWN_SECONDS = 60
_notice = cache(logging.getLogger(__name__).warning)
# Inspect carries what `task_init` binds to that config's samples, and to its `task_cleanup`.
_unfinished: ContextVar[set["OrchestratorSandbox"]] = ContextVar("unfinished")


def _connect() -> AsyncClient:
    return AsyncClient(on_notice=_notice)


def _line(value: object) -> str:
    return re.sub(r"[\x00-\x1f]", " ", str(value))[:512]


def _starter() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = "unknown"
    return _line(f"{user}@{socket.gethostname()}")


async def _delete(conversation: AsyncConversationHandle) -> None:
    info = await conversation.delete(_TEARDOWN_SECONDS)
    if not info.workspace.deleted:
        _notice(f"The teardown of {info.id} is not verified yet ({info.reason}). The service keeps trying.")


@sandboxenv(name="orchestrator")
class OrchestratorSandbox(ConversationSandbox):
    """`sandbox().as_type(OrchestratorSandbox).conversation` is the SDK's handle."""

    def __init__(
        self, client: AsyncClient, conversation: AsyncConversationHandle, max_timeout: float
    ) -> None:
        super().__init__(conversation, max_timeout)
        self._client = client
        self._peers = _unfinished.get(set())
        self._peers.add(self)

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> OrchestratorConfig:
        return OrchestratorConfig.model_validate(config)

    @classmethod
    async def task_init(cls, task_name: str, config: Config) -> None:
        """A wrong URL, key or profile fails the task once, and not each of its samples."""
        async with _connect() as client:
            await client.profiles.get((await resolve(client, config)).profile or "default")
        _unfinished.set(set())

    @classmethod
    async def sample_init(
        cls, task_name: str, config: Config, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        labels = {LABEL: _starter(), "task": _line(task_name), "sample": _line(metadata.get("__sample_id__"))}
        async with AsyncExitStack() as on_failure:
            client = await on_failure.enter_async_context(_connect())
            wanted = await resolve(client, config)
            profile = await client.profiles.get(wanted.profile or "default")
            resources = wanted.model_dump(include={"memory", "cpus"}, exclude_none=True) or None
            try:
                conversation = await client.create(
                    profile=wanted.profile,
                    image=wanted.image,
                    allow=wanted.allow,
                    resources=resources,
                    labels=labels,
                )
            except ImageUnavailable as error:
                if wanted.image == config:
                    raise ImageUnavailable(f"{error} There is no profile of that name either.") from None
                raise
            on_failure.pop_all()
        return {"default": cls(client, conversation, profile.max_timeout)}

    async def _finish(self, delete: bool) -> None:
        """A deletion that fails is reported, and costs the sample nothing."""
        with anyio.CancelScope(shield=True):
            try:
                if delete:
                    await _delete(self.conversation)
            except OrchestratorError as error:
                _notice(f"{error} Later, run `inspect sandbox cleanup orchestrator {self.conversation.id}`.")
            self._peers.discard(self)
            await self._client.close()

    @classmethod
    async def sample_cleanup(
        cls, task_name: str, config: Config, environments: dict[str, SandboxEnvironment], interrupted: bool
    ) -> None:
        for environment in environments.values():
            await environment.as_type(cls)._finish(delete=True)

    @classmethod
    async def task_cleanup(cls, task_name: str, config: Config, cleanup: bool) -> None:
        left = list(_unfinished.get(set()))
        await asyncio.gather(*(sandbox._finish(cleanup) for sandbox in left))
        if left and not cleanup:
            print("These sandboxes are kept. `inspect sandbox cleanup orchestrator [ID]` removes them.")
            for sandbox in left:
                info = sandbox.conversation.info
                print(f"  sandboxctl shell {info.id}    # sample {info.labels['sample']!r}")

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        async def remove(id: str) -> None:
            conversation = await client.attach(id)
            if LABEL not in conversation.info.labels:
                raise InvalidRequest(f"Inspect did not start {id}. `sandboxctl rm {id}` removes it anyway.")
            await _delete(conversation)
            print(f"Removed {id}")

        try:
            async with _connect() as client:
                ids = [id] if id else [c.id async for c in client.conversations(labels={LABEL: _starter()})]
                await asyncio.gather(*map(remove, ids))
        except OrchestratorError as error:
            raise SystemExit(f"Error: {error}") from None
        if not ids:
            print(f"There are no sandboxes that Inspect started as {_starter()}.")
