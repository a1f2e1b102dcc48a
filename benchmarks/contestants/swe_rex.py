"""SWE-ReX, through its DockerDeployment."""

import json
import os
from pathlib import Path

from swerex.deployment.docker import DockerDeployment
from swerex.runtime import abstract as rex

from benchmarks.contestants.base import serve

# Nobody reads its server's access log, which would fill a pipe and stall it.
ARGUMENTS = ["--attach=stderr", "--log-driver=none"]
ARGUMENTS += ["--workdir=/workspace", f"--env=PATH={os.environ['BENCHMARK_PATH']}"]
ARGUMENTS += [f"--volume={volume}" for volume in json.loads(os.environ["BENCHMARK_VOLUMES"])]


class SweRex:
    _has_shell = False

    async def start(self) -> None:
        self._deployment = DockerDeployment(
            image=os.environ["BENCHMARK_IMAGE"], pull="never", docker_args=ARGUMENTS, startup_timeout=600
        )
        await self._deployment.start()
        self._runtime, self.container = self._deployment.runtime, self._deployment.container_name

    async def stop(self) -> None:
        await self._deployment.stop()

    async def run(self, command: str) -> str:
        return (await self._runtime.execute(rex.Command(command=command, shell=True))).stdout

    async def run_in_shell(self, command: str) -> str:
        if not self._has_shell:
            await self._runtime.create_session(rex.CreateBashSessionRequest(startup_timeout=10))
            self._has_shell = True
        return (await self._runtime.run_in_session(rex.BashAction(command=command, check="silent"))).output

    async def write(self, path: str, text: str) -> None:
        await self._runtime.write_file(rex.WriteFileRequest(path=path, content=text))

    async def read(self, path: str) -> str:
        return (await self._runtime.read_file(rex.ReadFileRequest(path=path))).content

    async def upload(self, source: str, path: str) -> None:
        await self._runtime.upload(rex.UploadRequest(source_path=source, target_path=path))

    async def download(self, path: str, dest: str) -> None:
        """It has no download, so the file must be text."""
        Path(dest).write_text(await self.read(path))


serve(SweRex)
