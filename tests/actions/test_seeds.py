"""Conversations that start from a snapshot or a repository."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from orchestrator import AsyncClient, errors
from tests.support.observations import ok
from tests.support.origins import Origin
from tests.support.projects import publish, trusting
from tests.support.service import Service, docker
from tests.support.waiting import until

TREE = "find . -mindepth 1 -printf '%p %y %m %n %l\\n' | sort; cksum big"


def test_a_fork_has_the_same_files_and_a_life_of_its_own(each_client, box, vault):
    ok(box.run("mkdir -p empty ro; echo x >ro/f; chmod 751 ro/f; chmod 555 ro; ln -s /etc/passwd out"))
    ok(box.run("head -c 5000000 /dev/urandom >big; ln big twin; echo $TOKEN >.env"))
    fork = box.fork()
    try:
        assert fork.run(TREE).stdout == box.run(TREE).stdout
        assert fork.read(".env").content == vault.mask + "\n"
        assert fork.info.workspace.id != box.info.workspace.id
        fork.write("only-here", "")
        assert box.glob("only*").paths == []
    finally:
        fork.delete()
    assert [s for s in each_client.snapshots.list() if s.conversation == box.id] == []


def test_a_fork_into_another_profile_gets_none_of_the_parents_secrets(each_client, box, vault):
    ok(box.run('echo "key=$TOKEN" >.env'))
    saved = box.snapshot()
    with each_client.conversation(snapshot=saved.id, delete=True) as fork:
        assert fork.download(".env") == b"key=" + b"*" * len(vault.token) + b"\n"
        assert fork.run("echo ${TOKEN-unset}").stdout == "unset\n"
        assert vault.name in fork.info.notices[0]
    each_client.snapshots.delete(saved.id)


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    with Origin(tmp_path_factory.mktemp("origin"), token="the-git-token") as origin:
        origin.commit = publish(origin)
        origin.repository = origin.url() + "/git/repo.git"
        yield origin


@pytest.fixture(scope="module")
def own(origin):
    limits = {"max_snapshots": 2, "max_snapshot_size": 50_000_000, "sweep_interval": 0.5}
    with Service(env=trusting(origin), **limits) as service:
        with service.client() as client:
            network = {"allow": [host := f"localhost:{origin.port}"]}
            client.secrets.put("BOUND", "the-git-token", hosts=[host])
            client.secrets.put("PLAIN", "the-git-token")
            client.profiles.put("bound", secrets=["BOUND"], network=network)
            client.profiles.put("plain", secrets=["PLAIN"], network=network)
        yield service


def rows(service, table):
    with closing(sqlite3.connect(service.state_dir / "store.db")) as db:
        return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def test_snapshots_are_owned_bounded_and_leave_nothing(own):
    with own.client() as admin:
        ann, bob = (own.client(admin.keys.create(name, profiles=["default"]).key) for name in ("ann", "bob"))
    with ann, bob, ann.conversation(delete=True) as work:
        ok(work.run("truncate -s 60M huge"))
        with pytest.raises(errors.TooLarge, match="max_snapshot_size"):
            work.snapshot()
        assert rows(own, "snapshots") == rows(own, "snapshot_chunks") == 0
        ok(work.run("rm huge"))
        work.snapshot("brief", expires_in=0.1)
        until(lambda: rows(own, "snapshots") == 0)
        assert work.snapshot("one") == work.snapshot("one") == ann.snapshots.get("one")
        work.snapshot("two")
        with pytest.raises(errors.TooLarge, match="max_snapshots"):
            work.snapshot("three")
        assert ([s.id for s in ann.snapshots.list()], list(bob.snapshots.list())) == (["one", "two"], [])
        for attempt in (bob.snapshots.get, bob.snapshots.delete, lambda id: bob.create(snapshot=id)):
            with pytest.raises(errors.NotFound, match="no snapshot one"):
                attempt("one")
        ann.snapshots.delete("one")
        ann.snapshots.delete("two")
        assert rows(own, "snapshots") == rows(own, "snapshot_chunks") == 0


@pytest.mark.anyio
async def test_the_async_client_forks_too(own):
    async with AsyncClient(own.url, own.api_key) as client, client.conversation(delete=True) as parent:
        await parent.write("f", "text")
        fork = await parent.fork()
        assert (await fork.view("f")).content == "     1\ttext\n"
        await fork.delete()


@pytest.mark.parametrize(
    ("profile", "source", "newer"),
    [
        ("bound", {"ref": "next"}, True),
        ("bound", {"ref": "COMMIT"}, False),
        ("plain", {"ref": "refs/pull/1/head", "depth": 1, "token_variable": "PLAIN"}, True),
    ],
)
def test_a_clone_signs_in_by_the_profile_and_keeps_no_credential(own, origin, profile, source, newer):
    source = source | {"url": origin.repository, "ref": source["ref"].replace("COMMIT", origin.commit)}
    with own.client() as client, client.conversation(profile=profile, repository=source, delete=True) as work:
        assert bool(work.glob("newer").paths) == newer
        assert work.run("grep -rlE 'the-git-token|placeholder|helper' .git/config .git/logs").stdout == ""
        assert work.git_changes().changes == []
        ok(work.run("echo >>shop.py; git -c user.name=T -c user.email=t@example.com commit -qam mine"))
        assert [change.path for change in work.git_changes().changes] == ["shop.py"]


def test_a_failed_clone_says_why_and_leaves_nothing(own, origin):
    def owned():
        return docker("ps", "-aq", "--filter", own.label), docker("volume", "ls", "-q", "--filter", own.label)

    with own.client() as client:
        before = owned()
        with pytest.raises(errors.InvalidRequest, match="no such branch"):
            client.create(id="bad-ref", profile="bound", repository={"url": origin.repository, "ref": "nope"})
        with pytest.raises(errors.InvalidRequest, match="could not read Username"):
            client.create(id="no-token", profile="plain", repository={"url": origin.repository})
        with pytest.raises(errors.InvalidRequest, match="leave out credentials"):
            client.create(repository={"url": origin.repository.replace("//", "//me:the-git-token@")})
        assert client.attach("bad-ref").info.state == "failed"
        assert owned() == before


def test_a_restart_in_the_middle_of_a_clone_finishes_it(own, origin):
    reached, path = threading.Event(), "/git/repo.git/git-upload-pack"

    def stall(handler):
        del origin.routes[path]
        reached.set()
        while handler.rfile.read(1):
            pass
        handler.close_connection = True

    origin.routes[path] = stall
    with own.client() as client, ThreadPoolExecutor(2) as pool:
        creating = pool.submit(
            client.create, id="cut", profile="bound", repository={"url": origin.repository}
        )
        assert reached.wait(60)
        early = client.attach("cut")
        assert early.info.state == "starting"
        waiting = early.submit({"kind": "stat", "path": "shop.py"})
        own.restart()
        assert creating.result().git_changes().base == origin.commit
        ok(early.observe(waiting))
        early.delete()


def test_a_restart_in_the_middle_of_a_restore_finishes_it(own):
    with own.client() as client, own.http() as http, client.conversation(delete=True) as parent:
        ok(parent.run("mkdir many; (cd many; seq 5000 | xargs touch); head -c 20000000 /dev/urandom >big"))
        request = {"id": "copy", "snapshot": parent.snapshot().id}
        http.post("/v1/conversations?wait=0", json=request)
        until(lambda: "copying" in (http.get("/v1/conversations/copy").json()["reason"] or ""))
        own.restart()
        with client.conversation(**request, delete=True) as copy:
            assert copy.run(TREE).stdout == parent.run(TREE).stdout
        client.snapshots.delete(request["snapshot"])
