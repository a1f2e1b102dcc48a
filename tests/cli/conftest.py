import json
import os
import signal
import subprocess
import sys

import pytest

from orchestrator import Client
from tests.support.images import IMAGE


class Sandboxctl:
    """The real command, in a process of its own."""

    def __init__(self, folder, **settings):
        self._folder = folder
        self.launcher = [sys.executable, "-m", "orchestrator"]
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("ORCHESTRATOR_")}
        self.env |= {f"ORCHESTRATOR_{name.upper()}": str(value) for name, value in settings.items()}
        self.env |= {"XDG_CONFIG_HOME": str(folder), "XDG_STATE_HOME": str(folder)}

    def spawn(self, *args, stdin=subprocess.DEVNULL, **env):
        return subprocess.Popen(
            [*self.launcher, *map(str, args)],
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=self._folder,
            env=self.env | env,
            # A shell's background job, as CI may be, would inherit an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def __call__(self, *args, input=b"", status=0, **env):
        process = self.spawn(*args, stdin=subprocess.PIPE, **env)
        stdout, stderr = process.communicate(input)
        assert process.returncode == status, stderr.decode(errors="replace") + stdout.decode(errors="replace")
        return subprocess.CompletedProcess(args, status, stdout, stderr)

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options).stdout)


@pytest.fixture
def ctl(service, tmp_path):
    return Sandboxctl(tmp_path, url=service.url, api_key=service.api_key)


@pytest.fixture
def serverless(tmp_path):
    return Sandboxctl(tmp_path, exit_when_idle=1)


@pytest.fixture(scope="module")
def shared(service):
    with Client(service.url, service.api_key) as client, client.conversation(image=IMAGE, delete=True) as c:
        yield c
