"""What routes and actions share."""

from __future__ import annotations

import os

from action_executor.wire import bad_request


class Sandbox:
    def __init__(self, image_environment: dict[str, str]) -> None:
        self.image_environment = image_environment
        # These come with activation.
        self.workdir = "/"
        self.file_size_limit = 0

    def resolve(self, path: str | None) -> str:
        if not path or "\0" in path:
            raise bad_request("Give a path that is not empty and has no NUL.")
        return os.path.join(self.workdir, path)
