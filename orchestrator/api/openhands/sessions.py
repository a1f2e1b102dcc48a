"""Their runtime API. A runtime is a conversation, and a session is a name for its owner's latest one."""

from typing import Annotated, Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from action_executor.protocol import VERSION
from orchestrator.api.openhands.admission import Runtime
from orchestrator.api.routes import conversations as lifecycle
from orchestrator.api.routes.service import health
from orchestrator.api.services import Id, as_role, caller, services
from orchestrator.config import DEFAULT_IMAGE
from orchestrator.errors import ConversationNotFound, InvalidRequest, NotFound
from orchestrator.models.base import ImageName, Name, Variable
from orchestrator.models.conversations import Conversation, NewConversation
from orchestrator.models.profiles import DEFAULT_PROFILE, Resources

router = APIRouter(include_in_schema=False)

LABEL = "openhands-session"
# What their client sends when its user chose none.
_THEIR_RUNTIME_CLASS = "sysbox-runc"
# Their client gives a pause or a stop 30 s. After a start or a resume, it goes on asking.
_WAIT = 25
_STATUSES = {
    "starting": ("running", "pending"),
    "running": ("running", "ready"),
    "paused": ("paused", "not found"),
}


class Start(BaseModel):
    """The other fields describe their agent server's process, which does not run here."""

    session_id: Name
    image: ImageName | Annotated[str, Field(max_length=0)] = ""
    runtime_class: Name | None = None
    resource_factor: int = Field(1, ge=1, le=8)
    environment: dict[Variable, str] = Field(default_factory=dict)


async def _find(request: Request, session: str) -> Conversation | None:
    """A conversation that was started some other way is the session of its own id."""
    conversations, key = as_role(request, "user").conversations, caller(request)
    labelled = await conversations.page(
        key, state=None, profile=None, label=[f"{LABEL}={session}"], deleted=True, cursor=None, limit=20
    )
    # An admin sees everyone's, and must not be led into a sandbox that another owner has labelled so.
    if own := next((found for found in labelled.conversations if found.owner == key.owner), None):
        return own
    try:
        return await conversations.get(key, session)
    except ConversationNotFound:
        return None


def _origin(request: Request) -> str:
    """As the client sees it. It takes no URL with a path."""
    scheme = request.headers.get("x-forwarded-proto", request.url.scheme)
    host = request.headers.get("x-forwarded-host", request.url.netloc)
    return f"{scheme.split(',')[0].strip()}://{host.split(',')[0].strip()}"


async def _describe(request: Request, session: str, conversation: Conversation) -> dict[str, Any]:
    status, pod_status = _STATUSES.get(conversation.state, ("stopped", "failed"))
    parts, key = services(request), None
    if status != "stopped":
        key = await parts.keys.standing_token(caller(request), conversation, parts.context.cipher)
    return {
        "session_id": session,
        "runtime_id": conversation.id,
        "url": _origin(request),
        "session_api_key": key,
        "status": status,
        "pod_status": pod_status,
        "pod_logs": conversation.reason or "",
    }


def _wanted(request: Request, body: Start, conversation_id: str) -> NewConversation:
    parts, key = services(request), caller(request)
    profiles = parts.context.profiles

    def has_image(name: str) -> bool:
        profile = profiles.by_name.get(name)
        return bool(profile and body.image in ("", profiles.image_name(profile) or DEFAULT_IMAGE))

    if body.runtime_class and body.runtime_class != _THEIR_RUNTIME_CLASS:
        name = body.runtime_class
    else:
        name = min(
            key.profiles, key=lambda n: (not has_image(n), n != DEFAULT_PROFILE), default=DEFAULT_PROFILE
        )
    profile, resources = parts.conversations.profile_for(key, name), None
    if (factor := body.resource_factor) > 1:
        limits = profiles.placement(profile, "").limits
        resources = Resources.model_validate({"memory": limits.memory * factor, "cpus": limits.cpus * factor})
    return NewConversation(
        id=conversation_id,
        profile=name,
        image=None if has_image(name) else body.image,
        resources=resources,
        labels={LABEL: body.session_id},
    )


@router.post("/start")
async def start(request: Request, body: Start) -> dict[str, Any]:
    session = body.session_id
    found = await _find(request, session)
    if body.environment:
        raise InvalidRequest(
            f"forward_env would put {', '.join(list(body.environment)[:10])} into the log in clear. "
            "Leave it out, and give the profile `env` or `secrets`."
        )
    if not found or found.state not in _STATUSES:
        # An id is used once. The next follows from the last, so that two starts at once make one sandbox.
        fresh = f"{session[:119]}+{found.workspace.id[:8]}" if found else session
        wanted = _wanted(request, body, fresh)
        found = await services(request).conversations.create(caller(request), wanted, _WAIT)
    return await _describe(request, session, found)


@router.get("/sessions/{session}")
async def look_up(request: Request, session: Id) -> dict[str, Any]:
    if not (found := await _find(request, session)):
        raise NotFound(f"There is no session {session}.")
    return await _describe(request, session, found)


@router.post("/pause")
async def pause(request: Request, body: Runtime) -> Response:
    return await lifecycle.pause(request, body.runtime_id, _WAIT)


@router.post("/resume")
async def resume(request: Request, body: Runtime) -> Response:
    return await lifecycle.resume(request, body.runtime_id, _WAIT)


@router.post("/stop")
async def stop(request: Request, body: Runtime) -> Response:
    """Keeps the workspace: their client also sends this when it is merely garbage-collected."""
    return await lifecycle.cancel(request, body.runtime_id, _WAIT)


router.add_api_route("/health", health)


@router.get("/server_info")
async def server_info() -> dict[str, str]:
    return {"title": "sandbox-orchestrator", "version": VERSION}
