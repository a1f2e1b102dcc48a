"""Starts `sandboxctl serve` as a fork of a process that has done its imports, which saves seconds a start."""

import multiprocessing
import os
import subprocess
import sys
from contextlib import suppress

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        "__main__",
        "pytest",
        "alembic.command",
        "alembic.config",
        "orchestrator.app",
        "orchestrator.backends.docker.backend",
        "orchestrator.backends.kubernetes.backend",
        "orchestrator.cli.serve",
    ]
)


def _serve(environment, log_file, patch):
    from orchestrator.cli import main

    log = os.open(log_file, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["sandboxctl", "serve"]
    if patch:
        patch()
    main()


class Forked:
    """A process of its own, with the parts of Popen that tests use."""

    def __init__(self, environment, log_file, patch=None):
        self._process = _context.Process(target=_serve, args=(environment, str(log_file), patch), daemon=True)
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("sandboxctl serve", timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)
