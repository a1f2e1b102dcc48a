"""The service itself."""

import asyncio

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from action_executor.protocol import VERSION
from orchestrator.api.services import as_role, services
from orchestrator.api.streaming import event_stream
from orchestrator.config import DEFAULT_IMAGE
from orchestrator.conversations.streams import KEEP_ALIVE, KEEP_ALIVE_SECONDS, Frames
from orchestrator.errors import StoreUnavailable
from orchestrator.models.service import Info, Verification

router = APIRouter(tags=["service"])


@router.get("/healthz", openapi_extra={"security": []})
async def health(request: Request, ready: bool = False) -> dict[str, str]:
    """With `ready`, 503 unless this replica has its lease."""
    if ready and not services(request).context.lease.valid:
        raise StoreUnavailable("This replica cannot renew its lease in the store.")
    return {"status": "ok"}


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(request: Request) -> Response:
    """This replica's, for Prometheus."""
    registry = as_role(request, "monitor").context.telemetry.registry
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)


@router.get("/v1/info")
async def info(request: Request) -> Info:
    parts = as_role(request, "user")
    return Info(
        version=VERSION,
        installation=parts.installation,
        backend=parts.context.backend.name,
        backend_reason=parts.backend_reason,
        default_image=parts.context.settings.image or DEFAULT_IMAGE,
        checks=await parts.context.backend.diagnose(),
    )


@router.get("/v1/verify")
async def verify(request: Request) -> Verification:
    """Compares store and engine. It changes nothing."""
    return await as_role(request).sweeper.verify()


@router.get("/v1/presence", response_class=Response, responses={200: {"content": {"text/event-stream": {}}}})
async def presence(request: Request) -> Response:
    """Keep-alives, without end. A server that exits when idle stays while this is open."""

    async def frames() -> Frames:
        while True:
            yield KEEP_ALIVE
            await asyncio.sleep(KEEP_ALIVE_SECONDS)

    return event_stream(request, frames())
