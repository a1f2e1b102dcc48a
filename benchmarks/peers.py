"""Installs the peers by package name, each in an environment of its own.

An environment is mounted into its containers, as our bundle is into ours. That starts faster than a copy
in the image would, and leaves the base image the same for all.
"""

import hashlib
import json
import os
import resource
import secrets
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.service import docker

# The fastest event loop and parser for their uvicorn, which it takes up by itself.
_FASTER = ("uvloop", "httptools")
# OpenHands asks for 65,536 open files, which an engine with a lower hard limit refuses. This asks for less.
_DOCKER_WRAPPER = """#!/bin/sh
for word; do shift; case $word in nofile=*) word=nofile={limit}:{limit};; esac; set -- "$@" "$word"; done
PATH=${{PATH#*:}} exec docker "$@"
"""


@dataclass(frozen=True)
class Peer:
    module: str
    packages: tuple[str, ...]
    entrypoint: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)


SWE_REX = Peer("swe_rex", ("swe-rex", "aiohttp"), variables={"SWE_REX_LOG_STREAM_LEVEL": "ERROR"})
OPEN_HANDS = Peer(
    "open_hands",
    # They work only as one release, and do not say so.
    tuple(f"openhands-{part}==1.58.*" for part in ("agent-server", "workspace", "tools", "sdk")),
    ("python", "-m", "openhands.agent_server"),
    {
        "OH_ENABLE_VSCODE": "false",
        "OH_PRELOAD_TOOLS": "false",
        "DO_NOT_TRACK": "1",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LOG_LEVEL": "ERROR",
    },
)


def _ask(python: Path, expression: str) -> str:
    program = f"import importlib.metadata, sys; print({expression})"
    return subprocess.check_output([python, "-c", program], text=True).strip()


def install(peer: Peer, interpreter: str, cache: Path) -> Path:
    """The Python of its environment."""
    folder = cache / peer.module
    python, done = folder / "bin/python", folder / "installed"
    if not done.exists() or done.read_text() != repr(peer.packages):
        subprocess.run(["uv", "venv", "--quiet", "--clear", "--python", interpreter, folder], check=True)
        command = ["uv", "pip", "install", "--quiet", "--compile-bytecode", "--python", python]
        subprocess.run([*command, *peer.packages, *_FASTER], check=True)
        done.write_text(repr(peer.packages))
    return python


def version(peer: Peer, python: Path) -> str:
    name = peer.packages[0].partition("=")[0]
    return _ask(python, f"importlib.metadata.version({name!r}), 'on', sys.version.split()[0]")


def _image(base: str, entrypoint: tuple[str, ...], variables: dict[str, str]) -> str:
    """The base, with other settings and no other files. It is kept for later runs."""
    changes = [f"ENTRYPOINT {json.dumps(entrypoint)}", "WORKDIR /workspace"]
    changes += [f"ENV {name}={json.dumps(value)}" for name, value in variables.items()]
    recipe = repr((docker("inspect", "--format={{.Id}}", base), changes))
    image = f"sandbox-orchestrator/benchmark-peer:{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    if not docker("images", "--quiet", image):
        container = docker("create", base, "true")
        try:
            docker("commit", *(f"--change={change}" for change in changes), container, image)
        finally:
            docker("rm", "-v", container)
    return image


def prepare(peer: Peer, python: Path, base: str, scratch: Path) -> dict[str, str]:
    """The variables for its contestant."""
    inside = peer.variables | {"PATH": f"{python.parent}:/usr/local/bin:/usr/bin:/bin"}
    folders = {str(python.parents[1]), _ask(python, "sys.base_prefix")}
    if "/usr" in folders:
        raise SystemExit("A system Python cannot be mounted into the peers' containers. Use uv's or pyenv's.")
    variables = peer.variables | {
        "BENCHMARK_IMAGE": _image(base, peer.entrypoint, inside) if peer.entrypoint else base,
        "BENCHMARK_PATH": inside["PATH"],
        "BENCHMARK_VOLUMES": json.dumps([f"{folder}:{folder}:ro" for folder in folders]),
        "BENCHMARK_PLATFORM": docker("inspect", "--format", "{{.Os}}/{{.Architecture}}", base),
        "SESSION_API_KEY": secrets.token_hex(16),
    }
    if peer is OPEN_HANDS and (limit := resource.getrlimit(resource.RLIMIT_NOFILE)[1]) < 65536:
        wrapper = scratch / "bin/docker"
        wrapper.parent.mkdir()
        wrapper.write_text(_DOCKER_WRAPPER.format(limit=limit))
        wrapper.chmod(0o755)
        variables["PATH"] = f"{wrapper.parent}:{os.environ['PATH']}"
    return variables
