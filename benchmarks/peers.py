"""Installs the peers by package name, each in an environment of its own, and makes their images.

An environment is mounted into its containers, as our bundle is into ours. That starts faster than a copy
in the image would, and leaves the base image the same for all.
"""

import json
import os
import resource
import secrets
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.service import docker

LABEL = "sandbox-orchestrator/benchmark"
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
    ("openhands-agent-server", "openhands-workspace", "openhands-tools"),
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
    if not done.exists():
        subprocess.run(["uv", "venv", "--quiet", "--clear", "--python", interpreter, folder], check=True)
        command = ["uv", "pip", "install", "--quiet", "--compile-bytecode", "--python", python]
        subprocess.run([*command, *peer.packages, *_FASTER], check=True)
        done.touch()
    return python


def version(peer: Peer, python: Path) -> str:
    return _ask(python, f"importlib.metadata.version({peer.packages[0]!r}), 'on', sys.version.split()[0]")


def prepare(peer: Peer, python: Path, base: str, run_id: str, scratch: Path) -> dict[str, str]:
    """Builds its image, and gives the variables for its contestant."""
    image = f"sandbox-benchmark-{peer.module}:{run_id}"
    lines = [
        f"FROM {base}",
        f"LABEL {LABEL}={run_id}",
        f"ENV PATH={python.parent}:$PATH " + " ".join(f"{k}={v}" for k, v in peer.variables.items()),
        "WORKDIR /workspace",
        f"ENTRYPOINT {json.dumps(peer.entrypoint)}",
    ]
    build = ["docker", "build", "--quiet", "--tag", image, "-"]
    subprocess.run(build, input="\n".join(lines), text=True, check=True, capture_output=True)
    folders = {str(python.parents[1]), _ask(python, "sys.base_prefix")}
    if "/usr" in folders:
        raise SystemExit("A system Python cannot be mounted into the peers' containers. Use uv's or pyenv's.")
    variables = peer.variables | {
        "BENCHMARK_IMAGE": image,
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
