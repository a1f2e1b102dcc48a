"""What routes and actions share."""

from __future__ import annotations

import os
from _socket import AF_INET

from action_executor import sockets
from action_executor.protocol import PROXY_PORT
from action_executor.shell.session import Session
from action_executor.wire import Refusal, bad_request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from action_executor.protocol import Activation
    from action_executor.trust import Trust


class Sandbox:
    def __init__(self, image_environment: dict[str, str]) -> None:
        self.image_environment = image_environment
        self.session = Session(image_environment)
        self.proxy = sockets.bind(AF_INET, ("127.0.0.1", PROXY_PORT))
        # These come with activation.
        self.workdir = "/"
        self.file_size_limit = 0
        self.trust: Trust | None = None

    async def activate(self, activation: Activation) -> None:
        self.workdir = activation["workdir"]
        self.file_size_limit = activation["file_size_limit"]
        self.session.activate(self.workdir, self.file_size_limit)
        self.trust = None
        if activation["trust"]:
            from action_executor.trust import Trust

            self.trust = Trust(activation["trust"], self.image_environment)
            await self.trust.keep()

    def folder(self, path: str) -> str:
        """A folder that a command can be started in."""
        cwd = self.resolve(path)
        if not os.path.isdir(cwd):
            raise Refusal(404, "file_not_found", f"There is no folder {cwd} to run the command in.")
        if not os.access(cwd, os.X_OK):
            raise Refusal(403, "file_not_permitted", f"The sandbox's user may not enter {cwd}.")
        return cwd

    def resolve(self, path: str | None) -> str:
        if not path or "\0" in path:
            raise bad_request("Give a path that is not empty and has no NUL.")
        return os.path.join(self.workdir, path)
