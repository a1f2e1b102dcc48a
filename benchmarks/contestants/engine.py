"""The bare engine: a container that only sleeps, with the image and the mounts of one of ours."""

import json
import os
import uuid

import docker

from benchmarks.contestants.base import serve

api = docker.from_env(max_pool_size=200, timeout=300).api
model = json.loads(os.environ["BENCHMARK_CONTAINER"])


class Bare:
    def __init__(self, skip_network: bool = False) -> None:
        self._skip_network = skip_network

    async def start(self) -> None:
        mounts = [
            mount | {"Source": uuid.uuid4().hex, "VolumeOptions": {"Labels": model["labels"]}}
            if mount["Type"] == "volume"
            else mount
            for mount in model["mounts"]
        ]
        self.container = api.create_container_from_config(
            {
                "Image": model["image"],
                "Entrypoint": ["sleep", "86400"],
                "Labels": model["labels"],
                "NetworkDisabled": self._skip_network,
                "HostConfig": {"Mounts": mounts, "NetworkMode": "none"},
            }
        )["Id"]
        api.start(self.container)

    async def stop(self) -> None:
        api.remove_container(self.container, force=True)

    async def run(self, command: str) -> str:
        return api.exec_start(api.exec_create(self.container, ["sh", "-c", command])).decode()


serve(Bare, answers=False)
