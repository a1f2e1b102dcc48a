"""Engines that do not share our file system, reached in each way that Docker offers."""

import asyncio
import json
import os
import socket
import ssl
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest

from action_executor.protocol import BUNDLE_DIR
from orchestrator.backends import bundle
from orchestrator.backends.base import NoAnswer
from orchestrator.backends.docker import bundles
from orchestrator.backends.docker.engine import Engine
from orchestrator.errors import EngineUnavailable, ImageUnavailable
from tests.backends.rigs import DockerRig, docker
from tests.support.images import needs_real_image

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def engine_socket():
    return docker("context", "inspect", "-f", "{{.Endpoints.docker.Host}}").removeprefix("unix://")


@asynccontextmanager
async def forwarded(engine_socket, listen, **address):
    async def pump(reader, writer):
        with suppress(OSError, RuntimeError):
            while data := await reader.read(1 << 16):
                writer.write(data)
                await writer.drain()
            writer.write_eof() if writer.can_write_eof() else writer.close()

    async def serve(reader, writer):
        engine_reader, engine_writer = await asyncio.open_unix_connection(engine_socket)
        sending = asyncio.create_task(pump(reader, engine_writer))
        await pump(engine_reader, writer)
        sending.cancel()
        writer.close()
        engine_writer.close()

    server = await listen(serve, **address)
    try:
        yield server.sockets[0].getsockname()
    finally:
        server.close()


async def exercise(rig):
    try:
        assert "through the engine" in (await rig.backend.diagnose())[0].detail
        box = await rig.boot()
        assert await box.out("touch a ~/b; head -c 3000000 /dev/zero | tr '\\0' x") == "x" * 3_000_000
        await rig.backend.stop(box.sandbox)
        with pytest.raises(ConnectionRefusedError):
            await rig.backend.dial(box.spec, box.sandbox)
        box = await rig.start(box.spec, box.sandbox)
        # Each of those streams has closed, so only this one's relay may be left.
        await box.out("until [ $(pgrep -cu 65533) = 1 ]; do sleep 0.05; done; ls a")
        assert all(check.ok for check in await rig.backend.remove_sandbox(box.sandbox))
    finally:
        await rig.clear()


def in_private_namespace(state_dir):
    async def main():
        rig = await DockerRig(Path(state_dir)).open()
        try:
            await exercise(rig)
            docker("volume", "rm", *rig.ours("volume", "ls"))
            assert await (await rig.boot()).out("echo refilled") == "refilled"
        finally:
            await rig.close()

    asyncio.run(main())


def test_the_state_folder_may_be_hidden_from_the_engine(tmp_path):
    code = f"from tests.backends.test_docker_remote import *; in_private_namespace({str(tmp_path)!r})"
    script = 'mount -t tmpfs none "$0" && exec "$@"'
    unshare = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    subprocess.run(
        [*unshare, "sh", "-c", script, tmp_path, sys.executable, "-c", code],
        cwd=Path(__file__).parents[2],
        check=True,
    )


async def exercise_with(environment, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delenv("DOCKER_HOST", raising=False)
        for name, value in environment.items():
            patch.setenv(name, str(value))
        rig = await DockerRig(tmp_path / "state").open()
    try:
        await exercise(rig)
    finally:
        await rig.close()


@needs_real_image
async def test_the_active_context_is_followed_over_tcp(engine_socket, tmp_path, monkeypatch):
    async with forwarded(engine_socket, asyncio.start_server, host="127.0.0.1", port=0) as (_, port):
        docker("--config", tmp_path, "context", "create", "far", "--docker", f"host=tcp://127.0.0.1:{port}")
        docker("--config", tmp_path, "context", "use", "far")
        await exercise_with({"DOCKER_CONFIG": tmp_path}, tmp_path, monkeypatch)


@needs_real_image
async def test_an_engine_is_reached_over_tls(engine_socket, tmp_path, monkeypatch):
    request = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        f"{request} -keyout key.pem -out cert.pem && cp cert.pem ca.pem", shell=True, cwd=tmp_path, check=True
    )
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "ca.pem")
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    async with forwarded(engine_socket, asyncio.start_server, host="127.0.0.1", port=0, ssl=tls) as (_, port):
        environment = {
            "DOCKER_HOST": f"tcp://127.0.0.1:{port}",
            "DOCKER_CERT_PATH": tmp_path,
            "DOCKER_TLS_VERIFY": 1,
        }
        await exercise_with(environment, tmp_path, monkeypatch)


def stand_in_for_ssh(script, tmp_path, monkeypatch):
    (tmp_path / "ssh").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")


@needs_real_image
async def test_an_engine_is_reached_over_ssh(engine_socket, tmp_path, monkeypatch):
    # With our own DOCKER_HOST, the far side's `docker` would call ssh again, without end.
    far_side = f'DOCKER_HOST=unix://{engine_socket} exec "$@"'
    stand_in_for_ssh(
        f'while shift; do [ "$1" = engine.example.com ] && shift && {far_side}; done', tmp_path, monkeypatch
    )
    await exercise_with({"DOCKER_HOST": "ssh://me@engine.example.com"}, tmp_path, monkeypatch)


async def test_what_ssh_complains_of_is_quoted(tmp_path, monkeypatch):
    stand_in_for_ssh("echo Permission denied >&2; exit 255", tmp_path, monkeypatch)
    monkeypatch.setenv("DOCKER_HOST", "ssh://engine.example.com")
    rig = await DockerRig(tmp_path).open()
    with pytest.raises(EngineUnavailable, match="Permission denied"):
        await rig.backend.inventory()
    await rig.backend.close()


async def test_a_named_backend_opens_while_the_engine_is_down_and_recovers(engine_socket, monkeypatch):
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/engine")
        rig = await DockerRig(Path(folder)).open()
        with pytest.raises(EngineUnavailable, match="No Docker engine answers") as failure:
            await rig.backend.observe("sbx-none")
        assert not isinstance(failure.value, NoAnswer)
        assert not (await rig.backend.diagnose())[0].ok
        async with forwarded(engine_socket, asyncio.start_unix_server, path=f"{folder}/engine"):
            assert await rig.backend.observe("sbx-none") is None
            await rig.backend.close()


async def test_a_call_that_was_sent_and_not_answered_is_left_open(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{silent.getsockname()[1]}")
        engine = Engine(timeout=0.3)
        with pytest.raises(NoAnswer):
            await engine.call("POST", "/containers/create")
        await engine.close()


@pytest.fixture
def elsewhere(monkeypatch):
    """As on a Mac, where the running interpreter is of no use to a container."""
    monkeypatch.setattr(bundles, "OWN_ARCHITECTURE", False)


async def test_the_bundle_may_come_from_the_executors_image(elsewhere, tmp_path):
    bundle.write(tmp_path / "root" / BUNDLE_DIR.lstrip("/"))
    subprocess.run(["tar", "-cf", tmp_path / "root.tar", "-C", tmp_path / "root", "."], check=True)
    image = docker("import", tmp_path / "root.tar")
    rig = await DockerRig(tmp_path / "state", executor_image=image).open()
    try:
        assert await (await rig.boot()).out("echo hi") == "hi"
        assert len([name for name in rig.ours("volume", "ls") if "bundle" in name]) == 1
    finally:
        await rig.close()
        docker("rmi", image)


@needs_real_image
async def test_an_executor_that_cannot_be_built_says_what_to_set(elsewhere, tmp_path, monkeypatch):
    rig = await DockerRig(tmp_path).open()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        base = f"127.0.0.1:{closed.getsockname()[1]}/none"
        monkeypatch.setattr(bundles, "BUILD_ARGUMENTS", json.dumps({"BASE": base}))
        assert await rig.backend.find_image(rig.image) is None
        with pytest.raises(ImageUnavailable, match="executor_image"):
            await rig.backend.pull_image(rig.image, print)
    await rig.close()


def test_the_executors_image_starts_it_as_the_backends_do():
    recipe = (Path(__file__).parents[2] / "images/executor.Dockerfile").read_text().replace("\\\n", "")
    assert json.loads(recipe.partition("ENTRYPOINT")[2]) == list(bundle.LAUNCH)
