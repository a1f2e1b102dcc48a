"""The one table from errors to statuses, and the one form of an error."""

import logging

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from orchestrator import errors
from orchestrator.models.actions import Problem
from orchestrator.store.database import Duplicate

logger = logging.getLogger(__name__)

STATUSES: dict[type[errors.OrchestratorError], int] = {
    errors.InvalidRequest: 400,
    errors.Unauthorized: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.TooLarge: 413,
    errors.OverCapacity: 429,
    errors.Unavailable: 503,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}


class ErrorReply(BaseModel):
    error: Problem


def error_response(error: Exception) -> JSONResponse:
    headers = None
    if isinstance(error, Duplicate):
        error = errors.Interrupted("Another request stored the same name just now. Send this again.")
    if isinstance(error, RequestValidationError):
        # Pydantic's messages name the place and the rule, and never the value, which may be a secret.
        problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:10])
        status, problem = 422, errors.InvalidRequest("; ".join(problems)[:2000]).as_json()
    elif isinstance(error, HTTPException):
        kind = errors.NotFound if error.status_code == 404 else errors.InvalidRequest
        status, headers = error.status_code, error.headers
        problem = kind(f"{error.detail}. /openapi.json describes the routes.").as_json()
    elif isinstance(error, errors.OrchestratorError):
        status = next((STATUSES[kind] for kind in type(error).__mro__ if kind in STATUSES), 500)
        problem = error.as_json()
    else:
        logger.error("a request failed", exc_info=error)
        status, problem = (
            500,
            errors.OrchestratorError("Something broke. The service's log has more.").as_json(),
        )
    problem["message"] = problem["message"].encode(errors="replace").decode()
    return JSONResponse({"error": problem}, status, headers or _HEADERS.get(status))
