"""The MCP server for one client, on any transport."""

import asyncio
import itertools
import signal
from functools import cache
from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from pydantic import ValidationError

from orchestrator import OrchestratorError
from orchestrator.errors import ConversationEnded, ConversationNotFound
from orchestrator.integrations.mcp.results import result
from orchestrator.integrations.mcp.seats import Seat
from orchestrator.integrations.mcp.tools import TOOLS

_PROGRESS_SECONDS = 5
_INSTRUCTIONS = (
    "These tools act in one isolated Linux sandbox, and not on the user's machine. They share its files, and "
    "run one at a time. It reaches only the hosts that its operator has allowed. "
)
_FATE = {
    True: "Its workspace is kept for the next session.",
    False: "It is deleted, with its files, when this session ends.",
}


def _schema(tool: type[Any]) -> dict[str, Any]:
    """Without titles and nulls, which cost tokens in every request and which some model APIs refuse."""
    schema = tool.model_json_schema()
    fields = {
        name: {
            key: value for key, value in field.items() if key not in ("title", "anyOf") and value is not None
        }
        | field.get("anyOf", [{}])[0]
        for name, field in schema["properties"].items()
    }
    return {"type": "object", "properties": fields, "required": schema.get("required", [])}


@cache
def _listing() -> list[types.Tool]:
    return [
        types.Tool(
            name=name,
            description=" ".join((tool.__doc__ or "").split()),
            input_schema=_schema(tool),
            annotations=types.ToolAnnotations(read_only_hint=tool.read_only),
        )
        for name, tool in TOOLS.items()
    ]


async def _call(seat: Seat, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
    """What the model can mend, or should pass on, is a result and not a protocol error."""
    try:
        tool = TOOLS[name].model_validate(arguments)
    except ValidationError as error:
        problems = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:10])
        return result(f"Bad arguments. {problems}", failed=True)
    try:
        conversation = await seat.conversation()
    except (OrchestratorError, OSError) as error:
        return result(f"No sandbox could be started. {error}", failed=True)
    try:
        return await tool.call(conversation)
    except (ConversationEnded, ConversationNotFound) as error:
        return result(f"{error} The user has to reconnect this MCP server for a new sandbox.", failed=True)
    except OrchestratorError as error:
        return result(str(error), failed=True)


async def _report_progress(context: ServerRequestContext[Any]) -> None:
    """Clients give up on a call that stays silent."""
    for seconds in itertools.count(_PROGRESS_SECONDS, _PROGRESS_SECONDS):
        await asyncio.sleep(_PROGRESS_SECONDS)
        await context.session.report_progress(seconds, message=f"Running for {seconds} s")


async def serve(seat: Seat, kept: bool, streams: tuple[Any, Any]) -> None:
    """Returns when the client's stream ends."""

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=_listing())

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if params.name not in TOOLS:
            raise MCPError(types.INVALID_PARAMS, f"No such tool. There are: {', '.join(TOOLS)}.")
        progress = asyncio.create_task(_report_progress(context))
        try:
            return await _call(seat, params.name, params.arguments or {})
        finally:
            progress.cancel()

    server: Server[Any] = Server(
        "sandbox-orchestrator",
        version=version("sandbox-orchestrator"),
        instructions=_INSTRUCTIONS + _FATE[kept],
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    await server.run(*streams, server.create_initialization_options())


def stop_signal() -> asyncio.Future[int]:
    """Gives the first signal that asks us to stop. Later ones are dropped, so the cleanup can finish."""
    loop = asyncio.get_running_loop()
    first: asyncio.Future[int] = loop.create_future()

    def note(number: int) -> None:
        if not first.done():
            first.set_result(number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            loop.add_signal_handler(number, note, number)
    return first


async def until_either(*futures: asyncio.Future[Any]) -> None:
    await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
