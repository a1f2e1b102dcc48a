"""All of them as one router, with an answer for what is not served."""

from fastapi import APIRouter

from orchestrator.api.openhands import commands, files, git, sessions
from orchestrator.errors import NotFound

router = APIRouter(include_in_schema=False)
for module in (commands, files, git, sessions):
    router.include_router(module.router)


@router.api_route("/api/{rest:path}", methods=["GET", "POST", "PUT", "PATCH", "DELETE"])
async def not_served() -> None:
    raise NotFound(
        "This service has OpenHands' commands, files and git, but not its agent server's conversations, "
        "settings or skills. Run the agent in your own process, and have its tools call the workspace."
    )
