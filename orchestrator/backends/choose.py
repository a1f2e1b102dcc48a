"""Which backend a service runs on."""

import asyncio
import pkgutil

from orchestrator.backends.base import Backend
from orchestrator.config import Settings
from orchestrator.errors import ConfigError, EngineUnavailable

# Imported only when chosen. Each has the class method `async open(settings, installation)`.
BACKENDS = {
    "docker": "orchestrator.backends.docker.backend:DockerBackend",
    "kubernetes": "orchestrator.backends.kubernetes.backend:KubernetesBackend",
    "local": "orchestrator.backends.local.backend:LocalBackend",
}


async def open_backend(settings: Settings, installation: str) -> tuple[Backend, str]:
    """The backend, and a sentence that says which and why."""
    if settings.backend:
        return await _open(settings.backend, settings, installation), f"{settings.backend}, as configured"
    try:
        backend = await _open("docker", settings, installation)
        return backend, "docker, because a Docker engine answers"
    except EngineUnavailable as error:
        no_docker = error
    try:
        backend = await _open("local", settings, installation)
        return backend, f"local (bubblewrap), because Docker is not to be had. {no_docker}"
    except ConfigError as no_local:
        raise ConfigError(
            f"Nothing here can run a sandbox: install Docker, or on Linux bubblewrap. {no_docker} {no_local}"
        ) from None


async def _open(name: str, settings: Settings, installation: str) -> Backend:
    try:
        kind = await asyncio.to_thread(pkgutil.resolve_name, BACKENDS[name])
    except ModuleNotFoundError as error:
        if name != "kubernetes":  # The one whose libraries are an extra.
            raise
        raise ConfigError(
            f"The {name} backend needs {error.name}: pip install 'sandbox-orchestrator[{name}]'"
        ) from None
    backend: Backend = await kind.open(settings, installation)
    return backend
