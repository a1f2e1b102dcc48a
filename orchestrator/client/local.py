"""Finds the user's one local server, or starts it."""

import fcntl
import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from orchestrator import locations
from orchestrator.errors import ConfigError

START_LOCK_FILE = "start.lock"
LOG_FILE = "server.log"
START_SECONDS = 120
IDLE_SECONDS = 300


class Address(NamedTuple):
    url: str
    pid: int


@contextmanager
def _locked(path: Path, mode: int) -> Iterator[bool]:
    """Yields whether the lock was had."""
    descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)
    try:
        try:
            fcntl.flock(descriptor, mode)
            had = True
        except BlockingIOError:
            had = False
        yield had
    finally:
        os.close(descriptor)


class LocalServer:
    def __init__(self, state_dir: Path, idle_seconds: object = None) -> None:
        self.state_dir = state_dir.expanduser().absolute()
        self._idle_seconds = idle_seconds or IDLE_SECONDS

    def find(self) -> Address | None:
        """The address of a server that is alive. A crash leaves the file, so process and lock decide."""
        try:
            saved = json.loads((self.state_dir / locations.ADDRESS_FILE).read_bytes())
            address = Address(saved["url"], saved["pid"])
            os.kill(address.pid, 0)
            with _locked(self.state_dir / locations.LOCK_FILE, fcntl.LOCK_SH | fcntl.LOCK_NB) as free:
                return None if free else address
        except (OSError, ValueError):
            return None

    def key(self) -> str | None:
        try:
            return (self.state_dir / locations.API_KEY_FILE).read_text("utf-8-sig").strip()
        except FileNotFoundError:
            return None

    def start(self) -> tuple[Address, bool]:
        """The server, and whether this call started it. Of clients that race, one starts it."""
        deadline = time.monotonic() + START_SECONDS
        try:
            self.state_dir.mkdir(0o700, parents=True, exist_ok=True)
            with _locked(self.state_dir / START_LOCK_FILE, fcntl.LOCK_EX):
                while (address := self.find()) is None:
                    if self._clear():
                        return self._spawn(deadline)
                    self._pause(deadline)
                return address, False
        except OSError as error:
            raise ConfigError(
                f"Cannot start a server in {self.state_dir}: {error}. "
                "Set ORCHESTRATOR_STATE_DIR to a folder that you can write to."
            ) from None

    def _clear(self) -> bool:
        """Drops a stale address. False while a server holds the lock, because it is starting or stopping."""
        with _locked(self.state_dir / locations.LOCK_FILE, fcntl.LOCK_SH | fcntl.LOCK_NB) as free:
            if free:
                (self.state_dir / locations.ADDRESS_FILE).unlink(missing_ok=True)
            return free

    def _spawn(self, deadline: float) -> tuple[Address, bool]:
        import subprocess
        import threading

        # -P keeps a package named `orchestrator` in the user's folder from being taken for ours.
        command = [sys.executable, "-P", "-m", "orchestrator", "serve", "--port", "0"]
        command += ["--exit-when-idle", str(self._idle_seconds)]
        with open(self.state_dir / LOG_FILE, "a+b", opener=lambda p, f: os.open(p, f, 0o600)) as log:
            start = log.tell()
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
            threading.Thread(target=process.wait, daemon=True, name="reap-local-server").start()
            while (address := self.find()) is None:
                # It may have lost the lock to another server, which then serves as well.
                if process.returncode is not None and self._clear():
                    said = os.pread(log.fileno(), 1 << 20, start).decode(errors="replace").strip()[-2000:]
                    raise ConfigError(f"The local server did not start. From {log.name}:\n{said}")
                self._pause(deadline)
            return address, address.pid == process.pid

    def _pause(self, deadline: float) -> None:
        if time.monotonic() > deadline:
            raise ConfigError(
                f"The local server is not listening after {START_SECONDS} s. See {self.state_dir / LOG_FILE}."
            )
        time.sleep(0.01)
