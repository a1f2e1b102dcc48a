"""The real service, behind an engine relay, and patched if a test asks for it."""

from tests.faults.docker_view import DockerView, engine_socket
from tests.faults.relay import Relay
from tests.support.forking import Forked
from tests.support.service import Service


class RelayedService(Service):
    """`patch` is a picklable function, which each new process calls before it serves."""

    def __init__(self, patch=None, **settings):
        super().__init__(**settings)
        self.patch = patch
        self.relay = Relay(str(self.state_dir / "engine.sock"), engine_socket())
        self.env["DOCKER_HOST"] = f"unix://{self.relay.address}"

    def spawn(self):
        self.log_file.touch()
        self.process = Forked(self.environment(), self.log_file, self.patch)

    def engine(self):
        """The engine itself, past the relay."""
        return DockerView((self.state_dir / "installation").read_text().strip())

    def close(self):
        self.kill()
        self.relay.down()
        super().close()
