"""The ASGI application: the routers, behind the gate."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.errors import ServerErrorMiddleware
from starlette.types import ASGIApp

from action_executor.protocol import VERSION
from orchestrator.api.gate import Gate
from orchestrator.api.openhands import routes as openhands
from orchestrator.api.routes import (
    actions,
    console,
    conversations,
    events,
    files,
    keys,
    ports,
    profiles,
    schedules,
    secrets,
    service,
    snapshots,
    turns,
)
from orchestrator.api.services import Services
from orchestrator.api.statuses import ErrorReply, error_response
from orchestrator.errors import OrchestratorError

ROUTES = (
    actions,
    files,
    conversations,
    events,
    turns,
    schedules,
    ports,
    snapshots,
    secrets,
    profiles,
    keys,
    service,
    console,
    openhands,
)


class Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        schema = super().openapi()
        schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"key": []}]
        return schema

    def build_middleware_stack(self) -> ASGIApp:
        """Without the outermost layer, which answers errors in plain text: the gate answers them."""
        stack = super().build_middleware_stack()
        return stack.app if isinstance(stack, ServerErrorMiddleware) else stack


async def _refuse(request: Request, error: Exception) -> Response:
    # FastAPI wraps what is raised while it reads a body.
    return error_response(
        error.__cause__
        if isinstance(error.__cause__, OrchestratorError) and isinstance(error, HTTPException)
        else error
    )


def build(services: Services) -> Gate:
    refusal = {"model": ErrorReply, "description": "The message says what to do."}
    api = Api(
        title="sandbox-orchestrator",
        version=VERSION,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        # That guards against other sites' forms, which cannot send our Authorization header anyway.
        strict_content_type=False,
        responses={"4XX": refusal, "5XX": refusal},
        exception_handlers={RequestValidationError: _refuse, HTTPException: _refuse},
    )
    for module in ROUTES:
        api.include_router(module.router)
    return Gate(api, services)
