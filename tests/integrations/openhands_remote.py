"""OpenHands' clients, as seen from the tests. They need another Python, and take seconds to import."""

import os
import pickle
import subprocess
from contextlib import contextmanager
from functools import partial
from pathlib import Path

PYTHON = os.environ.get("SANDBOX_TEST_OPENHANDS_PYTHON")
_OFFLINE = {"DO_NOT_TRACK": "1", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "LOG_LEVEL": "ERROR"}


class Raised(Exception):
    """By their client. For a refusal, it has the status and the body."""


class Workspace:
    """Has their methods, and their properties as methods. Results are plain data."""

    def __init__(self, ask, kind, **fields):
        self._call = partial(ask, "call", ask("make", kind, fields))

    def __getattr__(self, name):
        return lambda *arguments, **keywords: self._call(name, arguments, keywords)

    def out(self, command, **keywords):
        result = self.execute_command(command, **keywords)
        assert result["exit_code"] == 0, result
        return result["stdout"]


@contextmanager
def driver(home):
    """Yields `ask(function, *arguments)`, for the functions of openhands_driver.py."""
    command = [PYTHON, "-I", Path(__file__).with_name("openhands_driver.py")]
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), **_OFFLINE}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as process:

        def ask(function, *arguments):
            pickle.dump((function, arguments), process.stdin)
            process.stdin.flush()
            error, result = pickle.load(process.stdout)
            if error:
                raise Raised(error)
            return result

        try:
            yield ask
        finally:
            process.kill()
