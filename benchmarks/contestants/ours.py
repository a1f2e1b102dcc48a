"""This project, through its blocking SDK."""

from action_executor.protocol import MAX_OUTPUT
from benchmarks.contestants.base import serve
from orchestrator import Client

client = Client()


class Ours:
    def __init__(self, profile: str | None = None) -> None:
        self._profile = profile

    async def start(self) -> None:
        self._conversation = client.create(profile=self._profile)
        self.container = self._conversation.info.sandbox.id

    async def stop(self) -> None:
        if not self._conversation.cancel().teardown.verified:
            raise RuntimeError("the receipt is not verified")

    async def run(self, command: str) -> str:
        return self._conversation.run(command, max_output=MAX_OUTPUT).stdout

    run_in_shell = run

    async def write(self, path: str, text: str) -> None:
        self._conversation.write(path, text)

    async def read(self, path: str) -> str:
        return self._conversation.read(path).content

    async def upload(self, source: str, path: str) -> None:
        self._conversation.upload(source, path)

    async def download(self, path: str, dest: str) -> None:
        self._conversation.download(path, dest)


serve(Ours)
