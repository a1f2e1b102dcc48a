"""Named background processes and terminals. `until` waits for that text to be printed."""

from collections.abc import Sequence
from typing import Unpack

from orchestrator.client.actions import Actions
from orchestrator.client.kinds import Identified, Timed, act
from orchestrator.client.twins import operation
from orchestrator.models.actions import Observation


class Waiting(Timed, total=False):
    until: str | None


class Starting(Waiting, total=False):
    cwd: str | None
    env: dict[str, str] | None


class Looking(Waiting, total=False):
    scrollback: int | None


class Opening(Starting, Looking, total=False):
    rows: int | None
    columns: int | None


class Processes(Actions):
    @operation
    async def process_start(self, name: str, command: str, **more: Unpack[Starting]) -> Observation:
        return await act(self, "process_start", name=name, command=command, **more)

    @operation
    async def process_logs(
        self, name: str, offset: int | None = None, *, max_output: int | None = None, **more: Unpack[Waiting]
    ) -> Observation:
        """The log from `offset` on, or else its end. The observation's `offset` is where to go on."""
        return await act(self, "process_logs", name=name, offset=offset, max_output=max_output, **more)

    @operation
    async def process_input(
        self, name: str, text: str = "", *, close: bool | None = None, **more: Unpack[Timed]
    ) -> Observation:
        return await act(self, "process_input", name=name, text=text, close=close, **more)

    @operation
    async def process_signal(
        self, name: str, signal: str = "TERM", **more: Unpack[Identified]
    ) -> Observation:
        return await act(self, "process_signal", name=name, signal=signal.upper().removeprefix("SIG"), **more)

    @operation
    async def process_wait(self, name: str, **more: Unpack[Timed]) -> Observation:
        return await act(self, "process_wait", name=name, **more)

    @operation
    async def process_stop(self, name: str, **more: Unpack[Timed]) -> Observation:
        """Ends a process or a terminal, with all that it started, and drops its log."""
        return await act(self, "process_stop", name=name, **more)

    @operation
    async def process_list(self, **more: Unpack[Identified]) -> Observation:
        return await act(self, "process_list", **more)

    @operation
    async def terminal_open(
        self, name: str, command: str | None = None, **more: Unpack[Opening]
    ) -> Observation:
        """With no command, it has an interactive shell."""
        return await act(self, "terminal_open", name=name, command=command, **more)

    @operation
    async def terminal_send(
        self,
        name: str,
        text: str | None = None,
        *,
        keys: Sequence[str] | None = None,
        **more: Unpack[Looking],
    ) -> Observation:
        """Types the text, then presses the keys, such as Enter, Up or Ctrl-C."""
        return await act(self, "terminal_send", name=name, text=text, keys=keys, **more)

    @operation
    async def terminal_read(self, name: str, **more: Unpack[Looking]) -> Observation:
        return await act(self, "terminal_read", name=name, **more)

    @operation
    async def terminal_resize(
        self, name: str, rows: int, columns: int, **more: Unpack[Looking]
    ) -> Observation:
        return await act(self, "terminal_resize", name=name, rows=rows, columns=columns, **more)
