"""What the fault test needs of an engine. All of it is about one installation, and asks the engine itself."""

from typing import Literal, NamedTuple, Protocol


class Sandbox(NamedTuple):
    id: str
    workspace_id: str
    running: bool


class Change(NamedTuple):
    time: float
    what: Literal["created", "started", "ended"]
    sandbox_id: str


class EngineView(Protocol):
    def sandboxes(self, workspace_id: str | None = None) -> list[Sandbox]:
        """In any state. Those of one workspace are as they are now, from no cache."""

    def processes(self, workspace_id: str) -> list[int]:
        """Those still alive, of any sandbox that the workspace ever had."""

    def history(self, workspace_id: str) -> list[Change]:
        """Of its sandboxes, oldest first, with Unix times."""

    def has_workspace(self, workspace_id: str) -> bool:
        """Whether any part of it exists."""

    def files(self, workspace_name: str) -> dict[str, bytes]:
        """By relative path. Empty if the workspace is missing."""

    def everything(self) -> list[str]:
        """Names whatever the installation still has, apart from what it keeps by design."""

    def strike(self, sandbox: Sandbox, remove: bool) -> None:
        """Kills it, and perhaps removes it. It may have gone already."""
