"""The Backend protocol. The reconciler decides; a backend does one thing when asked, and reports."""

import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, Protocol

from orchestrator.errors import EngineUnavailable
from orchestrator.models.conversations import Check
from orchestrator.models.profiles import KubernetesOptions, Mount

HOST_IMAGE = "host"
INSTALLATION_LABEL = "sandbox-orchestrator/installation"
WORKSPACE_LABEL = "sandbox-orchestrator/workspace"
CONVERSATION_LABEL = "sandbox-orchestrator/conversation"


class NoAnswer(EngineUnavailable):
    """The engine may have received the call, so it may still take effect."""


@dataclass(frozen=True)
class Limits:
    memory: int
    cpus: float
    processes: int
    disk: int


@dataclass(frozen=True)
class SandboxSpec:
    name: str
    """Unique, recorded before the create, and never used for a second one. A DNS label."""
    conversation: str | None
    """For people who read the engine's labels. A warm sandbox has none."""
    workspace_id: str
    workspace_name: str
    new_workspace: bool
    """No action has ever run in it: make it, or finish making it. Otherwise it must exist."""
    image: str
    image_digest: str | None
    """None only where the engine learns it at the first start."""
    token_sha256: str
    limits: Limits
    workdir: str = "/workspace"
    user: str | None = None
    direct_network: bool = False
    runtime: str | None = None
    mounts: tuple[Mount, ...] = ()
    kubernetes: KubernetesOptions = field(default_factory=KubernetesOptions)


@dataclass(frozen=True)
class Observed:
    """A sandbox as the engine shows it."""

    id: str
    name: str
    workspace_id: str
    phase: Literal["created", "running", "exited"]
    """`created` has not run yet. One that the engine cannot vouch for counts as `running`."""
    detail: str = ""
    """Why it exited or waits, in the engine's words, such as "killed: out of memory"."""
    image_digest: str | None = None
    process: str | None = None
    """Identifies its first process, such that `remove_sandbox` can look for it after a restart of ours."""


@dataclass(frozen=True)
class Inventory:
    """All that carries our installation's label."""

    sandboxes: list[Observed]
    workspaces: dict[str, str]
    """Id -> name. A workspace is listed while any part of it exists."""


class Backend(Protocol):
    """Any call may follow a crash in the middle of any other, and all but `create` may be repeated.

    Calls never block the event loop, and end within `engine_timeout` unless they report progress. They
    raise NoAnswer when the outcome is open, and EngineUnavailable when the engine was not reached or
    refused for now. They touch nothing that lacks our installation's label.
    """

    name: str
    stop_keeps_files: bool
    """If not, `stop` is never called: a pause removes the sandbox, and idle pause is off."""
    has_host_image: bool
    urls: tuple[str, ...]
    """Where the engine listens on a network. No sandbox may reach these through the proxy."""

    async def identity(self) -> str:
        """Tells this engine from any other, and outlasts its restarts. Cheap once it has answered."""

    async def find_image(self, image: str) -> str | None:
        """The image's digest, or None if it has to be pulled."""

    async def pull_image(self, image: str, progress: Callable[[str], None]) -> str | None:
        """Fetch it and give its digest, or None if that is left to `start`. Raises ImageUnavailable."""

    async def create(self, spec: SandboxSpec) -> Observed:
        """Make the sandbox, and the workspace if it is new. Called once for a name.

        Raises IdentityMismatch if a workspace that should exist is missing or another, and
        SandboxFailed or ImageUnavailable if the engine will never accept this spec. Short of NoAnswer,
        nothing lands after it returns, though `observe` may find what it made before it failed.
        """

    async def start(self, spec: SandboxSpec, sandbox: Observed, progress: Callable[[str], None]) -> Observed:
        """Bring a sandbox with no live boot on record, in any phase, to where `dial` reaches its executor.

        May be cancelled. Checks identity as `check` does, and raises as `create` does.
        """

    async def check(self, spec: SandboxSpec, sandbox: Observed | None) -> None:
        """Raise IdentityMismatch, naming it, unless workspace, mounts and image are those of the spec."""

    async def observe(self, name: str) -> Observed | None:
        """None only if the engine says that we have no sandbox of that name."""

    async def inventory(self) -> Inventory: ...

    async def watch(self, changed: Callable[[str], None]) -> None:
        """Until cancelled, call `changed(workspace_id)` on the loop when a sandbox may have died. A hint."""

    async def dial(self, spec: SandboxSpec, sandbox: Observed) -> socket.socket:
        """A new non-blocking stream to the executor. Raises OSError if nothing listens."""

    async def disk_outside_workspace(self, sandbox: Observed) -> int:
        """Bytes that the sandbox wrote elsewhere than in its workdir and HOME."""

    async def stop(self, sandbox: Observed) -> None:
        """Return once its processes are gone. Its files stay, for `start`."""

    async def remove_sandbox(self, sandbox: Observed) -> list[Check]:
        """Remove it by id, if it is there, then look: checks `sandbox_absent` and `processes_gone`.

        A refusal, or a removal still under way, is a check that is not ok, with the reason.
        """

    async def remove_workspace(self, workspace_id: str, name: str) -> None:
        """Return once all its parts are observed gone. A foreign one of that name is left alone."""

    async def diagnose(self) -> list[Check]:
        """For `sandboxctl doctor`: the engine's version, and each limit that it cannot enforce."""

    async def close(self) -> None:
        """Release our handles. Sandboxes go on running."""
