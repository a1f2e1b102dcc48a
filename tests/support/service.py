"""A real server process, with a state folder and an installation of its own."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from orchestrator import Client
from tests.support import cluster
from tests.support.forking import Forked
from tests.support.images import IMAGE
from tests.support.leaks import assert_no_leaks
from tests.support.waiting import until


def docker(*arguments, check=True):
    done = subprocess.run(["docker", *arguments], capture_output=True, text=True)
    assert done.returncode == 0 or not check, done.stderr
    return done.stdout.strip()


class Service:
    """Keywords are settings. `env` adds variables, and a `launcher` command replaces the fork."""

    api_key = "test-operator-key"

    def __init__(self, *, env=None, launcher=None, state_dir=None, **settings):
        self.state_dir = Path(state_dir or tempfile.mkdtemp(prefix="sbx-test-"))
        self.settings = {"backend": "docker", "image": IMAGE, "api_key": self.api_key, "port": 0, **settings}
        self.env = env or {}
        self._forks = launcher is None
        self.launcher = launcher or [sys.executable, "-m", "orchestrator"]
        self.log_file = self.state_dir / f"test-{id(self)}.log"
        self.process = None

    def environment(self):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("ORCHESTRATOR_")}
        settings = {
            f"ORCHESTRATOR_{name.upper()}": json.dumps(value) if isinstance(value, list) else str(value)
            for name, value in {"state_dir": self.state_dir, **self.settings}.items()
            if value is not None
        }
        return inherited | {"XDG_CONFIG_HOME": str(self.state_dir)} | settings | self.env

    def spawn(self):
        if self._forks:
            self.log_file.touch()
            self.process = Forked(self.environment(), self.log_file)
            return
        with open(self.log_file, "ab") as log:
            command = [*self.launcher, "serve"]
            self.process = subprocess.Popen(command, env=self.environment(), stdout=log, stderr=log)

    def start(self):
        """A restart keeps the port."""
        self.spawn()
        self.url = until(self._address, 120)
        self.settings["port"] = int(self.url.rsplit(":", 1)[1])
        return self

    def _address(self):
        assert self.process.poll() is None, self.log
        try:
            address = json.loads((self.state_dir / "server.json").read_text())
        except FileNotFoundError:
            return None
        return address["pid"] == self.process.pid and address["url"]

    def stop(self, how=signal.SIGTERM):
        if self.process and self.process.poll() is None:
            self.process.send_signal(how)
            self.process.wait(60)

    def kill(self):
        self.stop(signal.SIGKILL)

    def restart(self):
        self.kill()
        return self.start()

    @property
    def log(self):
        return self.log_file.read_text(errors="replace")

    @property
    def label(self):
        """A Docker filter for all that it owns."""
        installation = (self.state_dir / "installation").read_text().strip()
        return f"label=sandbox-orchestrator/installation={installation}"

    def client(self, key=None, **options):
        return Client(self.url, api_key=key or self.api_key, **options)

    def http(self, key=None):
        headers = {"Authorization": f"Bearer {key or self.api_key}"}
        return httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)

    def metrics(self):
        """Each value, under its short name followed by its labels' values."""
        with self.http() as http:
            families = text_string_to_metric_families(http.get("/metrics").raise_for_status().text)
        return {
            " ".join((sample.name.removeprefix("orchestrator_"), *sample.labels.values())): sample.value
            for family in families
            for sample in family.samples
        }

    def close(self):
        """Leaves nothing behind, whatever the test did."""
        try:
            if self.settings["backend"] == "local" and self.process and self.process.poll() is None:
                with self.client() as client:
                    for conversation in list(client.conversations()):
                        client.attach(conversation.id).delete()
        finally:
            self.kill()
            if self.settings["backend"] in ("docker", None) and (self.state_dir / "installation").exists():
                for _ in range(3):  # A create that was under way at the kill can land after a listing.
                    if not self._clear_engine():
                        break
            if self.settings["backend"] == "kubernetes" and (self.state_dir / "installation").exists():
                cluster.clear((self.state_dir / "installation").read_text().strip())
            print(self.log[-20_000:] if self.log_file.exists() else "")
            shutil.rmtree(self.state_dir, ignore_errors=True)

    def _clear_engine(self):
        """Whether there was anything."""
        removed = []
        for listing, removal in (
            (("ps", "-aq"), ("rm", "-fv")),
            (("volume", "ls", "-q"), ("volume", "rm")),
            (("network", "ls", "-q"), ("network", "rm")),
        ):
            if found := docker(*listing, "--filter", self.label).split():
                docker(*removal, *found, check=False)
                removed += found
        return bool(removed)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        try:
            assert_no_leaks(self)
        finally:
            self.close()
