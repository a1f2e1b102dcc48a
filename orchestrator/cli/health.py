"""`verify` and `doctor`."""

import os
import platform
import shutil
import subprocess
from collections.abc import Iterator

from typer import Exit

from orchestrator import Client, OrchestratorError
from orchestrator.cli import options
from orchestrator.cli.options import connect
from orchestrator.cli.terminal import print_checks, print_json, print_table, say
from orchestrator.client.archives import nearest_folder
from orchestrator.config import load_settings
from orchestrator.models.conversations import Check

# What a local server can run sandboxes on: a command that succeeds if it works, and how to get it.
_ENGINES = {
    "docker": (["docker", "version", "--format", "{{.Server.Version}}"], "Install Docker and start it."),
    "bubblewrap": (
        ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"],
        "On Linux, install bubblewrap.",
    ),
}


def verify(as_json: options.Json = False) -> None:
    """Compare the store with the engine. Exits with 1 on any difference."""
    with connect() as client:
        result = client.verify()
    if as_json:
        print_json(result)
    elif result.differences:
        rows = ([d.kind, d.name, d.conversation, d.detail] for d in result.differences)
        print_table(["difference", "name", "conversation", "detail"], rows)
    else:
        print(f"Store and engine agree. Sandboxes: {result.sandboxes}. Workspaces: {result.workspaces}.")
    raise Exit(1 if result.differences else 0)


def doctor(as_json: options.Json = False) -> None:
    """Check the settings, the server and its engine. Exits with 1 if something is wrong."""
    checks = list(_examine())
    if as_json:
        print_json(checks)
    else:
        print_checks(check.model_copy(update={"detail": " ".join(check.detail.split())}) for check in checks)
    raise Exit(0 if all(check.ok for check in checks) else 1)


def _examine() -> Iterator[Check]:
    try:
        settings = load_settings()
    except OrchestratorError as error:
        yield Check(name="settings", ok=False, detail=str(error))
        return
    where = settings.url or "a local server"
    yield Check(name="settings", ok=True, detail=f"{where}, from Python {platform.python_version()}")
    if not settings.url:
        folder = nearest_folder(settings.state_dir)
        free = shutil.disk_usage(folder).free >> 20
        writable = os.access(folder, os.W_OK)
        detail = f"{settings.state_dir}, {f'{free} MiB free' if writable else 'not writable'}"
        yield Check(name="state folder", ok=writable and free > 0, detail=detail)
    try:
        with Client(patience=3, on_progress=say) as client:
            info = client.info()
    except OrchestratorError as error:
        yield Check(name="server", ok=False, detail=str(error))
        if not settings.url:
            yield from (_probe(name, *engine) for name, engine in _ENGINES.items())
        return
    yield Check(name="server", ok=True, detail=f"version {info.version}, installation {info.installation}")
    yield Check(name="backend", ok=True, detail=info.backend_reason)
    yield from info.checks


def _probe(name: str, command: list[str], remedy: str) -> Check:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=20)
    except (OSError, subprocess.TimeoutExpired) as error:
        return Check(name=name, ok=False, detail=f"{error}. {remedy} One of the engines is enough.")
    works = done.returncode == 0
    return Check(name=name, ok=works, detail=f"works {done.stdout}".strip() if works else done.stderr.strip())
