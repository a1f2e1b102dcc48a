"""What the parts share: servers, contestants, a scratch folder, and the removal of all that they made."""

import base64
import io
import json
import os
import random
import secrets
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks import peers
from benchmarks.results import ENGINE, OPEN_HANDS, SWE_REX, US, Results
from tests.support.service import Service, docker

ROOT = Path(__file__).parents[1]
_LABEL = "sandbox-orchestrator/benchmark"


class Contestant:
    """Calling it calls a method of `Trials` in its process."""

    def __init__(self, python: str | Path, module: str, variables: dict[str, str], log: Path) -> None:
        self._log = log
        with log.open("w") as errors:
            self.process = subprocess.Popen(
                [python, "-m", f"benchmarks.contestants.{module}"],
                cwd=ROOT,
                env=os.environ | variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )
        self._reply()

    def __call__(self, *request: object) -> Any:
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return self._reply()

    def _reply(self) -> Any:
        if not (line := self.process.stdout.readline()):
            raise RuntimeError(f"{self._log.stem} failed:\n{self._log.read_text()[-3000:]}")
        return json.loads(line)

    def close(self) -> None:
        self.process.communicate()


class Arena(ExitStack):
    def __init__(self, options: Namespace, results: Results) -> None:
        super().__init__()
        self.options, self.results = options, results
        self.scratch = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="sandbox-benchmark-")))
        self._id = secrets.token_hex(4)
        self._contestants: dict[str, Contestant] = {}
        self.callback(self._clear_engine)

    def size(self, full: int, quick: int) -> int:
        return quick if self.options.quick else full

    @contextmanager
    def new_server(self, module: str = "orchestrator") -> Iterator[Service]:
        """At default settings. Its default profile has a secret, so that masking has work to do."""
        server = Service(launcher=[sys.executable, "-m", module], image=self.options.image)
        try:
            with server.start().client() as client:
                client.secrets.put("TOKEN", secrets.token_urlsafe(30))
                client.profiles.put("default", secrets=["TOKEN"])
            yield server
        finally:
            with redirect_stdout(io.StringIO()):  # It prints its log.
                server.close()

    @cached_property
    def server(self) -> Service:
        return self.enter_context(self.new_server())

    @cached_property
    def hundred_mib(self) -> Path:
        """Of text, since SWE-ReX can bring back nothing else."""
        (path := self.scratch / "text").write_bytes(base64.b64encode(random.Random(0).randbytes(75 << 20)))
        return path

    @property
    def variables(self) -> dict[str, str]:
        """They lead a client to `server`."""
        return {"ORCHESTRATOR_URL": self.server.url, "ORCHESTRATOR_API_KEY": self.server.api_key}

    def entered(self, *names: str) -> dict[str, Contestant]:
        """Those of them that this run includes."""
        return {name: self[name] for name in names if name == US or name not in self.options.without}

    def __getitem__(self, name: str) -> Contestant:
        if name not in self._contestants:
            self._contestants[name] = Contestant(*self._recipe(name), self.scratch / f"{name}.log")
            self.callback(self._contestants[name].close)
        return self._contestants[name]

    def _recipe(self, name: str) -> tuple[str | Path, str, dict[str, str]]:
        if name == US:
            return sys.executable, "ours", self.variables
        if name == ENGINE:
            return sys.executable, "engine", {"BENCHMARK_CONTAINER": json.dumps(self._model())}
        peer, interpreter = {
            SWE_REX: (peers.SWE_REX, sys.executable),
            OPEN_HANDS: (peers.OPEN_HANDS, self.options.openhands_python),
        }[name]
        python = peers.install(peer, interpreter, self.options.cache)
        self.results.facts[name] = peers.version(peer, python)
        return python, peer.module, peers.prepare(peer, python, self.options.image, self.scratch)

    def _model(self) -> dict[str, Any]:
        """The image and mounts of one of our sandboxes, which stays, since its folders must."""
        client = self.enter_context(self.server.client())
        (found,) = json.loads(docker("inspect", client.create().info.sandbox.id))
        labels = {_LABEL: self._id}
        return {"image": found["Image"], "mounts": found["HostConfig"]["Mounts"], "labels": labels}

    def _clear_engine(self) -> None:
        for kind, listing in (("container", "-aq"), ("volume", "-q")):
            if made := docker(kind, "ls", listing, f"--filter=label={_LABEL}={self._id}"):
                docker(kind, "rm", "-f", *made.split(), check=False)
