"""The chart's last hook: deletes the pods that no service is left to watch. Their claims stay."""

import asyncio
import sys

from orchestrator.backends.base import WORKSPACE_LABEL
from orchestrator.backends.kubernetes.api import PODS, Api, Json
from orchestrator.backends.kubernetes.manifest import WITHOUT_FINALIZER
from orchestrator.config import load_settings
from orchestrator.errors import OrchestratorError


async def release_pods() -> None:
    settings = load_settings()
    api = await Api.open(settings)

    async def release(pod: Json) -> None:
        # A graceful deletion keeps the pod in the API until its kubelet has ended it, finalizer or not.
        await api.delete(PODS, pod)
        await api.find("PATCH", api.path(PODS, pod["metadata"]["name"]), WITHOUT_FINALIZER)

    selector = ",".join([WORKSPACE_LABEL, *map("=".join, settings.kubernetes_labels.items())])
    try:
        async for page in api.pages(PODS, selector):
            await asyncio.gather(*map(release, page["items"]))
    finally:
        await api.close()


if __name__ == "__main__":
    try:
        asyncio.run(release_pods())
    except OrchestratorError as error:
        sys.exit(str(error))
