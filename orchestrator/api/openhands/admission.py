"""For the gate: who one of these requests comes from, and which conversation it is for."""

import re
from contextlib import AbstractAsyncContextManager

from pydantic import BaseModel, ValidationError
from starlette.requests import Request
from starlette.types import Message, Receive, Scope

from orchestrator.api.services import caller, services
from orchestrator.conversations.held import Held
from orchestrator.errors import Forbidden
from orchestrator.models.base import Name
from orchestrator.models.keys import Key
from orchestrator.secrets.api_keys import ApiKeys

PATHS = re.compile(r"/api/|/sessions/|/(server_info|start|pause|resume|stop)$")
UPLOAD = "/api/file/upload"
_NAMED_IN_BODY = ("/pause", "/resume", "/stop")


class Runtime(BaseModel):
    runtime_id: Name


def _in_workspace(path: str) -> bool:
    return path.startswith(("/api/", "/server_info"))


def authenticate(keys: ApiKeys, path: str, headers: dict[bytes, bytes]) -> Key:
    """Once connected, their client sends both of its keys, so the path says which one counts."""
    if not _in_workspace(path):
        key = headers.get(b"x-api-key", b"").decode("latin-1")
        return keys.authenticate(key, "Send a valid key as `X-API-Key`, which is runtime_api_key.")
    advice = "Send a conversation token as `X-Session-API-Key`, which is the workspace's api_key."
    found = keys.authenticate(headers.get(b"x-session-api-key", b"").decode("latin-1"), advice)
    if not found.conversation:
        raise Forbidden(f"This key names no conversation. {advice} `conversation.token().key` is one.")
    return found


async def destination(path: str, scope: Scope, receive: Receive) -> tuple[str | None, Receive]:
    """The conversation whose holder must answer, if any, and a `receive` that still has the whole body."""
    if _in_workspace(path):
        return scope["auth"].conversation, receive
    if path not in _NAMED_IN_BODY:
        return None, receive
    body = await Request(scope, receive).body()
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def again() -> Message:
        return unread.pop() if unread else await receive()

    try:
        return Runtime.model_validate_json(body).runtime_id, again
    except ValidationError:
        return None, again  # The route says what is wrong.


def conversation(request: Request) -> AbstractAsyncContextManager[Held]:
    """The one that the request's token is for."""
    token = caller(request)
    assert token.conversation
    return services(request).conversations.use(token, token.conversation)
