"""All that is stored of a conversation but its log. A `Record` is replaced at each commit, never changed."""

import secrets
import time
from typing import Any, Literal

from pydantic import BaseModel

from action_executor.protocol import VERSION
from orchestrator.backends.base import Limits, Observed, SandboxSpec
from orchestrator.conversations.inbox import Inbox
from orchestrator.errors import ConversationEnded, OrchestratorError
from orchestrator.models.actions import Problem, Reset
from orchestrator.models.conversations import Check, Conversation, Receipt, Repository, State
from orchestrator.models.hooks import Hook
from orchestrator.models.profiles import KubernetesOptions, Mount
from orchestrator.models.turns import InboxOptions

Wanted = Literal["running", "paused", "cancelled", "deleted"]


class Placement(BaseModel):
    """What every sandbox of the conversation is made of. A later change to the profile leaves it alone."""

    image: str
    user: str | None
    workdir: str
    limits: Limits
    direct_network: bool
    runtime: str | None
    mounts: tuple[Mount, ...]
    kubernetes: KubernetesOptions


class Terms(BaseModel):
    timeout: float = 600
    max_timeout: float = 600
    allow: list[str] = []
    idle_pause: float | None = None
    expires_at: float | None = None
    retention: float | None = None
    abandon_after: float | None = None
    inbox: InboxOptions = InboxOptions()
    hooks: list[Hook] = []


class Seed(BaseModel):
    """What a new workspace is to be filled from."""

    repository: Repository | None = None
    snapshot: str | None = None
    """Its key."""


class Box(BaseModel):
    """One sandbox, from the intent to create it until it is observed gone."""

    name: str
    generation: int
    settle_at: float
    """While `id` is unknown, the create may still land until this time."""
    id: str | None = None
    process: str | None = None
    boot_id: str | None = None
    stopping: bool = False
    executor_version: str | None = None
    executor_revision: int | None = None
    values: dict[str, int] = {}
    """Secret -> the latest version whose real value it received."""
    placeholders: dict[str, int] = {}


class Record(BaseModel):
    key: str
    """The workspace's id."""
    id: str | None
    """None while it is a warm sandbox."""
    pool: str | None = None
    owner: str = ""
    profile: str
    labels: dict[str, str] = {}
    request_digest: str = ""
    created_at: float
    backend: str
    engine: str
    placement: Placement
    default_image: bool
    image_digest: str | None
    terms: Terms = Terms()
    notices: list[str] = []
    seed: Seed | None = None
    """Until the workspace is filled. No action runs before."""

    parent_key: str | None = None
    inbox: Inbox = Inbox()
    when_done: Literal["cancelled", "deleted"] | None = None
    """What it is to become once no action, message or turn is left."""

    wanted: Wanted = "running"
    purge: bool = False
    state: State = "starting"
    reason: str | None = None
    error: Problem | None = None
    cause: int | None = None
    """The seq of the latest event about its life, which causes the next."""
    ended_at: float | None = None
    cleanup_since: float | None = None
    """Since when something has been unwanted, and not yet observed gone."""

    generation: int = 0
    """How many of its sandboxes have booted."""
    sandbox: Box | None = None
    retired: list[Box] = []
    last_removed: Box | None = None
    removal: list[Check] = []
    reset: Reset | None = None
    """Still to be told, in the next observation."""
    untold: dict[str, Reset] = {}
    """What the boot that was lost last had yet to tell. A result of it may still come in."""
    teardown: Receipt | None = None
    workspace_deleted: bool = False
    purged: bool = False

    @property
    def workspace_name(self) -> str:
        return f"ws-{self.key}"

    @property
    def has_run(self) -> bool:
        """Until then, its workspace holds nothing of the user's."""
        return bool(self.generation and not self.seed)

    @property
    def ending(self) -> bool:
        return self.wanted in ("cancelled", "deleted")

    @property
    def ended(self) -> bool:
        return self.ended_at is not None

    @property
    def due_at(self) -> float | None:
        """From when on a reconciler has work to do here."""
        if not self.ended or self.purge != self.purged:
            return 0
        if self.workspace_deleted:
            return None
        if self.wanted == "deleted":
            return 0
        return self.ended_at + self.terms.retention if self.ended_at and self.terms.retention else None

    @property
    def boxes(self) -> list[Box]:
        return [*self.retired, self.sandbox] if self.sandbox else self.retired

    def end_error(self) -> OrchestratorError:
        if self.error:
            return OrchestratorError.from_code(self.error.code, self.error.message)
        return ConversationEnded(f"Conversation {self.id} has ended: {self.reason}. Start a new one.")

    def new_box(self, settle_after: float) -> Box:
        generation = self.generation + 1
        name = f"sbx-{self.key}-{generation}-{secrets.token_hex(2)}"
        return Box(name=name, generation=generation, settle_at=time.time() + settle_after)

    def lose_boot(self, cause: str, *, files: bool) -> None:
        """Note what the end of the current boot costs the agent, together with losses not yet told."""
        box = self.sandbox
        if box and box.executor_version:
            if box.boot_id:
                reset = self.reset_for(box.boot_id)
                self.untold = {box.boot_id: reset} if reset else {}
            files = files or bool(self.reset and "files_outside_workspace" in self.reset.lost)
            self.reset = Reset(cause=cause, lost=["processes", "shell_state"], generation=box.generation)
            if files:
                self.reset.lost.append("files_outside_workspace")
            box.boot_id = None

    def reset_for(self, boot_id: str) -> Reset | None:
        """What was lost before that boot, unless it has been told."""
        if self.reset and self.sandbox and self.sandbox.boot_id == boot_id:
            return self.reset.model_copy(update={"generation": self.sandbox.generation})
        return self.untold.get(boot_id)

    def retire(self, cause: str) -> None:
        if self.sandbox:
            self.lose_boot(cause, files=True)
            self.retired.append(self.sandbox)
            self.sandbox = None

    def spec(self, box: Box, token_sha256: str) -> SandboxSpec:
        return SandboxSpec(
            name=box.name,
            conversation=self.id,
            workspace_id=self.key,
            workspace_name=self.workspace_name,
            new_workspace=self.generation == 0,
            image_digest=self.image_digest,
            token_sha256=token_sha256,
            **dict(self.placement),
        )

    def last_seen(self, box: Box) -> Observed:
        assert box.id
        return Observed(id=box.id, name=box.name, workspace_id=self.key, phase="running", process=box.process)

    def columns(self) -> dict[str, Any]:
        return {
            "id": None if self.purged else self.id,
            "owner": self.owner,
            "profile": self.profile,
            "state": self.state,
            "deleted": self.workspace_deleted,
            "due_at": self.due_at,
            "created_at": self.created_at,
            "record": self.model_dump_json(),
        }

    def view(self, last_seq: int, note: str | None = None) -> Conversation:
        box = self.boxes[-1] if self.boxes else self.last_removed
        if self.state == "cancelling" and self.teardown and not note:
            note = "; ".join(check.detail for check in self.teardown.checks if not check.ok)
        return Conversation.model_validate(
            {
                "id": self.id,
                "state": self.state,
                "reason": note or self.reason,
                "error": self.error,
                "notices": self.notices,
                "profile": self.profile,
                "owner": self.owner,
                "labels": self.labels,
                "workdir": self.placement.workdir,
                "workspace": {"id": self.key, "name": self.workspace_name, "deleted": self.workspace_deleted},
                "sandbox": {
                    "id": box and box.id,
                    "backend": self.backend,
                    "generation": box.generation if box else self.generation,
                    "image": self.placement.image,
                    "image_digest": self.image_digest,
                    "executor_version": box and box.executor_version,
                },
                "teardown": self.teardown,
                "orchestrator_version": VERSION,
                "created_at": self.created_at,
                "expires_at": self.terms.expires_at,
                "last_seq": last_seq,
            }
        )
