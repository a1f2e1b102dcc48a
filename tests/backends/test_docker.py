"""What only the docker backend has: images, volumes, networks and the engine's faults."""

import asyncio
import gzip
import hashlib
import http.server
import json
import os
import secrets
import threading
from contextlib import contextmanager

import pytest

from orchestrator.backends.base import NoAnswer
from orchestrator.backends.docker import archives, images
from orchestrator.errors import EngineUnavailable, IdentityMismatch, ImageUnavailable
from tests.backends.rigs import LIMITS, DockerRig, built, docker
from tests.support.images import BARE_IMAGE, IMAGE, needs_bare_image, needs_real_image

pytestmark = pytest.mark.anyio

TASK = r"""
git init -q /testbed; cd /testbed; echo old > code.py; ln code.py twin.py; git add .
git -c user.name=a -c user.email=a@example.com commit -qm first
mkdir -p /opt/env/bin; printf '#!/bin/sh\necho from-env\n' > /opt/env/bin/tool; chmod +x /opt/env/bin/tool
echo 'export PATH=/opt/env/bin:$PATH' >> /root/.bashrc
useradd -m -u 1234 -G staff dev; echo hello > /home/dev/root-wrote-this; ln -s /testbed /link
"""


@pytest.fixture(scope="module")
async def any_rig(tmp_path_factory, anyio_backend):
    opened = await DockerRig(tmp_path_factory.mktemp("state")).open()
    yield opened
    await opened.close()


@pytest.fixture(scope="module")
def task_image():
    with built(
        IMAGE, TASK, "ENV FROM_IMAGE=yes", "VOLUME /declared", "HEALTHCHECK CMD false", 'ENTRYPOINT ["false"]'
    ) as image:
        yield image


def inspect(box):
    return json.loads(docker("inspect", box.sandbox.id))[0]


@contextmanager
def intercepted(rig, monkeypatch, before_create):
    """Runs `before_create()` just before a sandbox's create reaches the engine."""
    call = rig.backend._engine.call

    async def calling(method, path, **request):
        if path == "/containers/create" and request.get("params", {}).get("name", "").startswith("sbx-"):
            await before_create()
        return await call(method, path, **request)

    with monkeypatch.context() as patch:
        patch.setattr(rig.backend._engine, "call", calling)
        yield


async def test_the_engine_is_given_every_limit(rig):
    config = inspect(await rig.boot())["HostConfig"]
    assert (config["Memory"], config["MemorySwap"], config["NanoCpus"]) == (
        LIMITS.memory,
        LIMITS.memory,
        10**9,
    )
    assert config["LogConfig"]["Config"]["max-size"]


@needs_real_image
@pytest.mark.parametrize("user", [None, "root"])
async def test_a_sandbox_has_only_a_loopback_and_knows_its_name(rig, user):
    box = await rig.boot(user=user)
    assert await box.out("ls /sys/class/net; cat /sys/class/net/lo/flags") == "lo\n0x9"
    assert "localhost" in await box.out("getent hosts localhost")
    assert bool((await box.run("echo >> /etc/hosts")).exit_code) == (user is None)


@needs_real_image
async def test_a_task_image_works_as_its_authors_meant(rig, task_image):
    box = await rig.boot(image=task_image, user="root", workdir="/testbed")
    await box.out("head -c 3000000 /dev/urandom > /declared/data")
    assert await rig.backend.disk_outside_workspace(box.sandbox) >= 3_000_000
    assert await box.out("echo new > code.py; tool; echo $FROM_IMAGE; git diff --name-only") == (
        "from-env\nyes\ncode.py\ntwin.py"
    )
    await box.out("chown dev /opt/env && setpriv --reuid dev --regid dev --clear-groups touch /opt/env/a")
    assert (await box.run("mknod /tmp/disk b 8 0")).exit_code
    found = inspect(box)
    assert "Health" not in found["State"]
    await rig.backend.remove_sandbox(box.sandbox)
    (anonymous,) = (mount["Name"] for mount in found["Mounts"] if mount["Destination"] == "/declared")
    assert anonymous not in docker("volume", "ls", "-q")
    assert await (await rig.boot(box.successor())).out("cat code.py; tool") == "new\nfrom-env"


@needs_real_image
@pytest.mark.parametrize("workdir", ["/testbed", "/link"])
async def test_the_images_files_become_the_users(rig, task_image, workdir):
    box = await rig.boot(image=task_image, workdir=workdir)
    assert await box.out("find . ! -user sandbox; echo new >> code.py; cat twin.py; git log --format=%s") == (
        "old\nnew\nfirst"
    )


@needs_real_image
async def test_the_images_own_user_keeps_its_home_and_groups(rig, task_image):
    with built(task_image, "true", "USER dev") as image:
        box = await rig.boot(image=image)
        said = await box.out("echo again >> ~/root-wrote-this; id -Gn; cat ~/root-wrote-this; ls ~/.bashrc")
        await rig.clear()
    assert said == "dev staff\nhello\nagain\n/home/dev/.bashrc"


@needs_bare_image
@pytest.mark.parametrize("user", [None, "root"])
async def test_an_image_with_no_libc_runs_commands(rig, user):
    box = await rig.boot(image=BARE_IMAGE, user=user)
    assert await box.out("touch a ~/b && whoami") == (user or "sandbox")


async def test_a_volume_that_the_engine_makes_up_is_caught_and_removed(rig, monkeypatch):
    box = await rig.boot()
    await rig.backend.remove_sandbox(box.sandbox)

    async def remove():
        rig.remove_workspace_by_hand(box.spec)

    with intercepted(rig, monkeypatch, remove), pytest.raises(IdentityMismatch, match="missing"):
        await rig.backend.create(box.successor())
    assert rig.leftovers(box.spec) == [f"{box.spec.workspace_name}-home"]


async def test_checks_that_share_a_listing_still_see_a_workspace_go(rig):
    box = await rig.boot()
    await rig.backend.remove_sandbox(box.sandbox)

    async def crowd():
        checks = (rig.backend.check(box.spec, None) for _ in range(20))
        return {type(outcome) for outcome in await asyncio.gather(*checks, return_exceptions=True)}

    assert await crowd() == {type(None)}
    rig.remove_workspace_by_hand(box.spec)
    assert await crowd() == {IdentityMismatch}


async def test_a_create_that_waited_too_long_is_never_sent_and_delays_no_removal(rig, monkeypatch):
    box, spec = await rig.boot(), await rig.spec()
    monkeypatch.setattr(rig.backend, "_creates", asyncio.Semaphore(0))
    monkeypatch.setattr(rig.backend, "_timeout", 0.5)
    creating = asyncio.create_task(rig.backend.create(spec))
    assert all(check.ok for check in await rig.backend.remove_sandbox(box.sandbox))
    with pytest.raises(EngineUnavailable) as failure:
        await creating
    assert not isinstance(failure.value, NoAnswer)
    assert rig.leftovers(spec) == []


async def test_a_refused_removal_fails_both_checks(rig, monkeypatch):
    box = await rig.boot()
    call = rig.backend._engine.call

    async def without_force(method, path, **request):
        return await call(method, path, **({} if method == "DELETE" else request))

    with monkeypatch.context() as patch:
        patch.setattr(rig.backend._engine, "call", without_force)
        absent, gone = await rig.backend.remove_sandbox(box.sandbox)
    assert (absent.ok, gone.ok) == (False, False)
    assert "refused" in absent.detail


async def test_a_sandbox_that_runs_out_of_memory_says_so(rig):
    box = await rig.boot()
    assert (await box.run(f"python3 -c 'b\"x\" * {LIMITS.memory * 2}'")).exit_code == 137
    rig.kill(box)
    docker("wait", box.sandbox.id)
    assert "out of memory" in (await rig.backend.observe(box.spec.name)).detail


async def test_sandboxes_on_the_direct_network_cannot_reach_each_other(rig):
    server, client = await asyncio.gather(rig.boot(direct_network=True), rig.boot(direct_network=True))
    (network,) = inspect(server)["NetworkSettings"]["Networks"].values()
    fetch = f"curl -so /dev/null --noproxy '*' http://{network['IPAddress']}:8000"
    await server.out(f"python3 -m http.server 8000 &>/dev/null & until {fetch}; do sleep 0.05; done")
    assert await client.out("tail -n +2 /proc/net/route")
    assert (await client.run(f"{fetch} --max-time 1")).exit_code


async def test_only_unused_bundles_of_earlier_releases_are_removed(tmp_path, monkeypatch):
    first = await DockerRig(tmp_path).open()
    box = await first.boot()
    (used,) = tmp_path.glob("docker/*/bundles/*")
    (unused := used.with_name("unused")).mkdir()
    for path in (used, unused):
        os.utime(path, (0, 0))
    await first.backend.close()
    monkeypatch.setattr("orchestrator.backends.bundle._fingerprint", lambda: "newer")
    box.rig = await DockerRig(tmp_path, first.installation).open()
    try:
        await box.rig.backend.inventory()
        assert {path.name for path in used.parent.iterdir()} == {used.name, "newer"}
        assert await box.out("echo alive") == "alive"
        await box.rig.backend.remove_sandbox(box.sandbox)
        await box.rig.backend.inventory()
        assert [path.name for path in used.parent.iterdir()] == ["newer"]
    finally:
        await box.rig.close()


@pytest.fixture
def registry():
    """Serves one new image on loopback, and gives its name."""
    layer = images._tar(lambda archive: archives.add(archive, "data", os.urandom(1 << 20)))
    blobs = {}

    def blob(kind, content):
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        blobs[digest] = content
        return {"mediaType": f"application/vnd.docker.{kind}", "size": len(content), "digest": digest}

    rootfs = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}
    config = {"architecture": docker("version", "-f", "{{.Server.Arch}}"), "os": "linux", "rootfs": rootfs}
    manifest = {
        "schemaVersion": 2,
        "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
        "config": blob("container.image.v1+json", json.dumps(config).encode()),
        "layers": [blob("image.rootfs.diff.tar.gzip", gzip.compress(layer))],
    }

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = blobs.get(self.path.rpartition("/")[2], json.dumps(manifest).encode())
            self.send_response(200)
            self.send_header("Content-Type", manifest["mediaType"])
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Docker-Content-Digest", f"sha256:{hashlib.sha256(body).hexdigest()}")
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        name = f"127.0.0.1:{server.server_port}/pulled:{secrets.token_hex(4)}"
        yield name
        server.shutdown()
    docker("rmi", name)


async def test_a_pull_reports_progress_and_gives_the_digest(rig, registry):
    said = []
    digest = await rig.backend.pull_image(registry, said.append)
    assert digest == docker("inspect", "-f", "{{.Id}}", registry) == await rig.backend.find_image(registry)
    assert said[-1].startswith(f"pulling {registry}: ")


async def test_a_malformed_or_removed_image_is_unavailable(rig):
    for name in ("127.0.0.1:1/Upper", "127.0.0.1:1/a/../../info", "127.0.0.1:1//a"):
        with pytest.raises(ImageUnavailable):
            await rig.backend.pull_image(name, print)
    with pytest.raises(ImageUnavailable, match="no longer"):
        await rig.boot(image_digest="sha256:" + "0" * 64)
