"""Finding and pulling images, and the two tiny ones that we load ourselves."""

import asyncio
import base64
import hashlib
import io
import json
import tarfile
import time
from collections.abc import Callable

from docker import auth
from docker.errors import DockerException
from docker.utils import parse_repository_tag

from orchestrator.backends import accounts, host
from orchestrator.backends.base import NoAnswer
from orchestrator.backends.docker.archives import add
from orchestrator.backends.docker.engine import Engine, Json, Refused
from orchestrator.errors import ImageUnavailable


async def inspect(engine: Engine, image: str) -> Json | None:
    try:
        if ".." in image.split("/"):
            raise ImageUnavailable(f"{image!r} is not an image's name.")
        return await engine.find(f"/images/{image}/json")
    except Refused as refusal:
        if refusal.status == 400:
            raise ImageUnavailable(f"{image!r} is not an image's name: {refusal.reason}") from None
        raise


async def pull(engine: Engine, image: str, progress: Callable[[str], None], platform: str = "") -> Json:
    def unavailable(reason: object) -> ImageUnavailable:
        return ImageUnavailable(
            f"The engine does not have the image {image}, and cannot pull it: {reason}. "
            "Check the name, the network and `docker login`, or name an image that `docker images` lists."
        )

    repository, tag = parse_repository_tag(image)
    layers: dict[str, tuple[int, int]] = {}
    reported = 0.0
    progress(f"pulling {image}")
    try:
        async for event in engine.follow(
            "POST",
            "/images/create",
            params={"fromImage": repository, "tag": tag or "latest", "platform": platform},
            headers=await asyncio.to_thread(_credentials, repository),
            patient=True,
        ):
            if "error" in event:
                raise unavailable(event["error"])
            status, counts = event.get("status", ""), event.get("progressDetail") or {}
            if status == "Downloading" and counts.get("total"):
                layers[event["id"]] = counts.get("current", 0), counts["total"]
            elif status == "Download complete" and event["id"] in layers:
                layers[event["id"]] = (layers[event["id"]][1],) * 2
            if layers and time.monotonic() - reported > 1:
                reported = time.monotonic()
                done, total = (sum(column) / 1e6 for column in zip(*layers.values(), strict=True))
                step = "unpacking" if done >= total else f"{done:.0f} of {total:.0f} MB"
                progress(f"pulling {image}: {step}")
    except Refused as refusal:
        raise unavailable(refusal.reason) from None
    except DockerException as error:
        raise unavailable(error) from None
    except NoAnswer:
        await engine.call("GET", "/version")  # If the engine still answers, it was the registry that did not.
        raise unavailable("the registry did not answer") from None
    if not (found := await inspect(engine, image)):
        raise unavailable("the pull ended without it")
    return found


def _credentials(repository: str) -> dict[str, str]:
    registry, _ = auth.resolve_repository_name(repository)
    try:
        found = auth.load_config().resolve_authconfig(registry)
    except DockerException:  # A broken credential helper must not stand in the way of a public image.
        return {}
    return {"X-Registry-Auth": base64.urlsafe_b64encode(json.dumps(found).encode()).decode()} if found else {}


async def load_empty(engine: Engine, architecture: str) -> Json:
    return await _load(engine, "empty", architecture, _tar(lambda archive: add(archive, "/tmp", mode=0o1777)))


async def load_host(engine: Engine, architecture: str) -> Json:
    """The frame that the host's folders are mounted in."""
    return await _load(engine, "host", architecture, _tar(_host_frame))


def _host_frame(archive: tarfile.TarFile) -> None:
    # The default user and workdir are built in, so that such a sandbox needs no archive of its own.
    account = accounts.resolve(None, "", host.PASSWD, host.GROUP)
    for folder in ("/etc", "/home", "/root", "/run", "/var"):
        add(archive, folder)
    for folder in ("/tmp", "/var/tmp"):
        add(archive, folder, mode=0o1777)
    for folder in (account.home, "/workspace"):
        add(archive, folder, owner=(account.uid, account.gid))
    for name, text in (
        ("passwd", account.passwd),
        ("group", account.group),
        ("nsswitch.conf", host.NSSWITCH),
    ):
        add(archive, f"/etc/{name}", text.encode())
    for path, target in host.host_files().links.items():
        add(archive, path, link=target)


def _tar(fill: Callable[[tarfile.TarFile], None]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        fill(archive)
    return buffer.getvalue()


async def _load(engine: Engine, name: str, architecture: str, layer: bytes) -> Json:
    """The same bytes make the same image, so installations that share an engine share this too."""
    config = {
        "architecture": architecture,
        "os": "linux",
        "config": {"Env": [f"{variable}={value}" for variable, value in host.ENVIRONMENT.items()]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    config_file = json.dumps(config).encode()
    tag = f"sandbox-orchestrator/{name}:{hashlib.sha256(config_file).hexdigest()[:12]}"
    if found := await inspect(engine, tag):
        return found

    def fill(archive: tarfile.TarFile) -> None:
        manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]
        add(archive, "manifest.json", json.dumps(manifest).encode())
        add(archive, "config.json", config_file)
        add(archive, "layer.tar", layer)

    events = [event async for event in engine.follow("POST", "/images/load", content=_tar(fill))]
    if not (found := await inspect(engine, tag)):
        raise ImageUnavailable(f"The engine did not load {tag}: {events[-1:]}")
    return found
