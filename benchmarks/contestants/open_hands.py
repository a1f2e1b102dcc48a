"""OpenHands, through its DockerWorkspace, which has no call for a stateful shell.

Commands use the server's one-request route, since the workspace's `execute_command` polls every 0.1 s.
"""

import json
import os

from openhands.workspace import DockerWorkspace

from benchmarks.contestants.base import serve


class OpenHands:
    async def start(self) -> None:
        self._workspace = DockerWorkspace(
            server_image=os.environ["BENCHMARK_IMAGE"],
            volumes=json.loads(os.environ["BENCHMARK_VOLUMES"]),
            platform=os.environ["BENCHMARK_PLATFORM"],
            detach_logs=False,
            health_check_timeout=600,
        )
        self.container = self._workspace._container_id

    async def stop(self) -> None:
        self._workspace.cleanup()

    async def run(self, command: str) -> str:
        reply = self._workspace.client.post("/api/bash/execute_bash_command", json={"command": command})
        return reply.raise_for_status().json()["stdout"] or ""

    async def write(self, path: str, text: str) -> None:
        self._workspace.file_upload(text.encode(), path)

    async def read(self, path: str) -> str:
        return self._workspace.client.get("/api/file/download", params={"path": path}).text

    async def upload(self, source: str, path: str) -> None:
        self._workspace.file_upload(source, path)

    async def download(self, path: str, dest: str) -> None:
        self._workspace.file_download(path, dest)

    async def tidy(self) -> None:
        """Each command's output is searched for among all that are stored."""
        self._workspace.client.delete("/api/bash/bash_events").raise_for_status()


serve(OpenHands)
