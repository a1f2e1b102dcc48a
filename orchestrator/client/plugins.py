"""Python, the browser, and plug-ins of others."""

from typing import Literal, Unpack

from orchestrator.client.actions import Actions, OnOutput
from orchestrator.client.kinds import Timed, act
from orchestrator.client.twins import operation
from orchestrator.models.actions import Observation

Do = Literal["goto", "back", "click", "type", "press", "scroll", "text", "tree", "screenshot"]


class Options(Timed, total=False):
    restart: bool | None
    max_output: int | None


class Browsing(Options, total=False):
    url: str | None
    selector: str | None
    text: str | None
    key: str | None
    down: int | None
    right: int | None
    full_page: bool | None


class Plugins(Actions):
    @operation
    async def python(
        self, code: str, *, on_output: OnOutput | None = None, **more: Unpack[Options]
    ) -> Observation:
        """Runs code in the conversation's interpreter. `result` is the value of a last expression."""
        return await Actions.act(self, {"kind": "python", "code": code, **more}, on_output=on_output)

    @operation
    async def browser(self, do: Do, **more: Unpack[Browsing]) -> Observation:
        """Such as `browser("goto", url=URL)`, or `browser("click", selector="text=Save")`."""
        return await act(self, "browser", do=do, **more)

    @operation
    async def plugin(
        self, name: str, input: object = None, *, on_output: OnOutput | None = None, **more: Unpack[Options]
    ) -> Observation:
        """Gives `input` to the sandbox's program sandbox-plugin-NAME."""
        return await Actions.act(
            self, {"kind": "plugin", "name": name, "input": input, **more}, on_output=on_output
        )
