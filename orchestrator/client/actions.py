"""Actions. Each is sent with an id, so resending it cannot run it twice."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing
from typing import Any

from orchestrator.client.lifecycle import Handle
from orchestrator.client.session import given, new_id, parse, segment, target
from orchestrator.client.twins import operation
from orchestrator.models.actions import BaseAction, Observation
from orchestrator.models.events import Output

# AsyncClient awaits what it returns, if that can be awaited.
OnOutput = Callable[[Output], object]


def _with_id(action: BaseAction | Mapping[str, Any], turn: dict[str, object]) -> dict[str, Any]:
    fields = turn | given(dict(action))
    if "id" not in fields:
        fields["id"] = new_id()
    return fields


class Actions(Handle):
    """An action that fails in the sandbox raises nothing: its observation's `status` and `error` say so."""

    @operation
    async def run(
        self,
        command: str,
        *,
        timeout: float | None = None,
        stdin: str | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        max_output: int | None = None,
        subshell: bool | None = None,
        id: str | None = None,
        on_output: OnOutput | None = None,
        raw: bool = False,
    ) -> Observation:
        """Runs a line in the conversation's shell.

        `on_output` gets all output as it comes, also past `max_output`: as text, or exact bytes if `raw`.
        """
        action = {
            "kind": "run",
            "id": id,
            "command": command,
            "timeout": timeout,
            "stdin": stdin,
            "cwd": cwd,
            "env": None if env is None else dict(env),
            "max_output": max_output,
            "subshell": subshell,
        }
        return await Actions.act(self, action, on_output=on_output, raw=raw)

    @operation
    async def read(
        self, path: str, start_line: int | None = None, end_line: int | None = None, *, id: str | None = None
    ) -> Observation:
        action = {"kind": "read", "id": id, "path": path, "start_line": start_line, "end_line": end_line}
        return await Actions.act(self, action)

    @operation
    async def write(self, path: str, content: str, *, id: str | None = None) -> Observation:
        return await Actions.act(self, {"kind": "write", "id": id, "path": path, "content": content})

    @operation
    async def edit(self, path: str, old: str, new: str, *, id: str | None = None) -> Observation:
        """Replaces `old`, which must match once."""
        return await Actions.act(self, {"kind": "edit", "id": id, "path": path, "old": old, "new": new})

    @operation
    async def act(
        self, action: BaseAction | Mapping[str, Any], *, on_output: OnOutput | None = None, raw: bool = False
    ) -> Observation:
        """Runs an action of any kind, and waits for its observation."""
        return await self._observe(
            "POST", self._path + "/actions", _with_id(action, self._turn), on_output, raw
        )

    @operation
    async def submit(self, action: BaseAction | Mapping[str, Any]) -> str:
        """Queues an action without waiting for it, and returns its id."""
        fields = _with_id(action, self._turn)
        await self._session.send("POST", target(self._path + "/actions", wait=False), fields)
        return str(fields["id"])

    @operation
    async def observe(
        self, action_id: str, *, on_output: OnOutput | None = None, raw: bool = False
    ) -> Observation:
        """Waits for the observation of an action that was sent earlier."""
        return await self._observe("GET", f"{self._path}/actions/{segment(action_id)}", None, on_output, raw)

    @operation
    async def interrupt(self, action_id: str) -> Observation:
        """Ends one action as `cancelled`. The conversation goes on."""
        path = f"{self._path}/actions/{segment(action_id)}/interrupt"
        return await self._session.call(Observation, "POST", path)

    async def _observe(
        self, method: str, path: str, action: object, on_output: OnOutput | None, raw: bool
    ) -> Observation:
        if on_output is None:
            return await self._session.call(Observation, method, path, action)
        offsets: dict[str, int] = {}
        stream = self._session.stream(
            method, lambda: target(path, raw=raw or None, **offsets), action, last="observation"
        )
        async with aclosing(stream) as frames:
            async for frame in frames:
                if frame.event == "output":
                    output = parse(Output, frame.data)
                    offsets[output.stream] = output.offset
                    if isinstance(pending := on_output(output), Awaitable):
                        await pending
        return parse(Observation, frame.data)
