"""The service's state folder: its lock, and the small files that outlast any store."""

import fcntl
import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from orchestrator import locations
from orchestrator.errors import ConfigError
from orchestrator.secrets.api_keys import new_key
from orchestrator.secrets.private_file import write_private


@contextmanager
def locked(path: Path, *, shared: bool = False) -> Iterator[None]:
    """The kernel frees it however we end. Clients take it for a moment, to see whether we run."""
    with open(path, "a", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        deadline = time.monotonic() + 1
        while True:
            try:
                fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise ConfigError(
                        f"Another server has {path} locked. SQLite takes one process: stop that one, "
                        "choose another --state-dir, or set database_url to PostgreSQL for replicas."
                    ) from None
                time.sleep(0.02)
        yield


def _read(path: Path) -> str | None:
    return path.read_text("utf-8-sig").strip() if path.exists() else None


def operator_key(state_dir: Path) -> str:
    path = state_dir / locations.API_KEY_FILE
    if not (key := _read(path)):
        write_private(path, (key := new_key()) + "\n")
    return key


def remembered_installation(state_dir: Path) -> str | None:
    """It lets a new store recognise, and list, the workspaces of the one before."""
    found = _read(state_dir / "installation")
    return found if found and re.fullmatch("[0-9a-f]{12}", found) else None


def remember_installation(state_dir: Path, installation: str) -> None:
    if remembered_installation(state_dir) != installation:
        write_private(state_dir / "installation", installation + "\n")


def announce(state_dir: Path, url: str) -> None:
    write_private(state_dir / locations.ADDRESS_FILE, json.dumps({"url": url, "pid": os.getpid()}))
