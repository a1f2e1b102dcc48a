"""The real service behind an engine relay, forked from a process that has its imports done."""

import multiprocessing
import os
import sys

from tests.faults.docker_view import DockerView, engine_socket
from tests.faults.relay import Relay
from tests.support.service import Service

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        "orchestrator.app",
        "orchestrator.cli.serve",
        "orchestrator.backends.docker.backend",
        "sqlalchemy.dialects.sqlite",
        "uvicorn.protocols.http.httptools_impl",
        __name__,
    ]
)


def _serve(environment, log_file, patch):
    os.environ.clear()
    os.environ.update(environment)
    log = os.open(log_file, os.O_WRONLY | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    if patch:
        patch()
    from orchestrator.cli import main

    sys.argv = ["sandboxctl", "serve"]
    main()


class _Forked(_FORKS.Process):
    """As much of Popen as Service uses."""

    def poll(self):
        return self.exitcode

    def send_signal(self, number):
        os.kill(self.pid, number)

    def wait(self, timeout):
        self.join(timeout)
        assert self.exitcode is not None


class RelayedService(Service):
    """`patch` is a picklable function, which each new process calls before it serves."""

    def __init__(self, patch=None, **settings):
        super().__init__(**settings)
        self.patch = patch
        self.relay = Relay(str(self.state_dir / "engine.sock"), engine_socket())
        self.env["DOCKER_HOST"] = f"unix://{self.relay.address}"

    def spawn(self):
        self.log_file.touch()
        process = _Forked(target=_serve, args=(self.environment(), self.log_file, self.patch), daemon=True)
        process.start()
        self.process = process

    def engine(self):
        """The engine itself, past the relay."""
        return DockerView((self.state_dir / "installation").read_text().strip())

    def close(self):
        self.kill()
        self.relay.down()
        super().close()
