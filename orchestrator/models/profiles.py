"""A profile: what its conversations run in, and what they may reach."""

from typing import Annotated, Literal

from pydantic import ByteSize, Field, StringConstraints

from orchestrator.models.base import (
    AbsolutePath,
    Environment,
    ImageName,
    Line,
    Name,
    Reply,
    Request,
    Seconds,
    Variable,
)
from orchestrator.models.hooks import Hook, Webhook
from orchestrator.models.turns import Heartbeat, InboxOptions

DEFAULT_PROFILE = "default"


class Resources(Request):
    """Limits of one sandbox. Sizes are bytes, or text such as "2GiB"."""

    memory: ByteSize | None = Field(None, ge=32 << 20, le=1 << 50)
    cpus: float | None = Field(None, ge=0.01, le=4096)
    processes: int | None = Field(None, ge=16, le=1 << 22)
    disk: ByteSize | None = Field(None, ge=1 << 20, le=1 << 50)


class Network(Request):
    allow: list[Line] = Field([], max_length=1000)
    mode: Literal["proxy", "direct"] = "proxy"


class Mount(Request):
    source: AbsolutePath
    target: AbsolutePath
    writable: bool = False


class Toleration(Request):
    key: Line | None = None
    operator: Literal["Equal", "Exists"] | None = None
    value: Line | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    toleration_seconds: int | None = None


class KubernetesOptions(Request):
    requests: dict[Line, Line] = {"cpu": "50m", "memory": "64Mi"}
    storage_class: Line | None = None
    node_selector: dict[Line, Line] = {}
    tolerations: list[Toleration] = []
    pull_secrets: list[Line] = []


class Profile(Request):
    image: ImageName | None = None
    user: Annotated[str, StringConstraints(pattern=r"^[\w.-]{1,64}(:[\w.-]{1,64})?$")] | None = None
    workdir: AbsolutePath = "/workspace"
    env: Environment = {}
    secrets: list[Variable] | dict[Variable, Name] = []
    network: Network = Field(default_factory=Network)
    warm: int = Field(0, ge=0, le=1000)

    timeout: Seconds = 600
    max_timeout: Seconds = 86400
    resources: Resources = Field(default_factory=Resources)
    max_resources: Resources = Field(default_factory=Resources)
    idle_pause: Seconds | None = 3600
    lifetime: Seconds | None = 7 * 86400
    max_lifetime: Seconds | None = None
    retention: Seconds | None = None

    inbox: InboxOptions = Field(default_factory=InboxOptions)
    heartbeat: Heartbeat | None = None
    hooks: list[Hook] = Field([], max_length=32)
    webhooks: list[Webhook] = Field([], max_length=32)

    runtime: Name | None = None
    mounts: list[Mount] = Field([], max_length=32)
    kubernetes: KubernetesOptions = Field(default_factory=KubernetesOptions)

    def secret_names(self) -> dict[str, str]:
        """Variable -> the secret that fills it."""
        return self.secrets if isinstance(self.secrets, dict) else {name: name for name in self.secrets}


class ProfileList(Reply):
    profiles: dict[str, Profile]
