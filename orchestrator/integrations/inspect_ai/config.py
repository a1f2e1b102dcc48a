"""What a task says of its sandbox."""

from pathlib import Path

from pydantic import BaseModel

from orchestrator import AsyncClient
from orchestrator.errors import ConfigError


class OrchestratorConfig(BaseModel, frozen=True, extra="forbid"):
    """For when a name is not enough. Inspect needs it to be hashable."""

    profile: str | None = None
    image: str | None = None
    allow: tuple[str, ...] = ()
    memory: int | str | None = None
    cpus: float | None = None


async def resolve(client: AsyncClient, config: BaseModel | str | None) -> OrchestratorConfig:
    """A string is a profile if there is one of that name, and else an image."""
    if not config:
        return OrchestratorConfig()
    if isinstance(config, OrchestratorConfig):
        return config
    if isinstance(config, str):
        # Inspect makes a path of any string that happens to name something in the task's folder.
        path = Path(config)
        name = path.name if path.is_absolute() else config
        if name in await client.profiles.list():
            return OrchestratorConfig(profile=name)
        if not (path.is_absolute() or config.endswith((".yaml", ".yml", "Dockerfile"))):
            return OrchestratorConfig(image=config)
    raise ConfigError(
        "The sandbox `orchestrator` takes a profile's name, an image or an OrchestratorConfig, and not "
        f"{config if isinstance(config, str) else type(config).__name__}. It reads no Dockerfile or compose "
        "file: build the image, and name it with its tag."
    )
