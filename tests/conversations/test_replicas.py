"""Two processes on one PostgreSQL. They share a state folder, which holds the sandboxes' sockets."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import make_url

from orchestrator import errors
from tests.support.conversations import begin, logged
from tests.support.postgres import administer, needs_postgres, new_database
from tests.support.service import Service

pytestmark = needs_postgres


@pytest.fixture
def replicas():
    with new_database() as url:
        settings = {"database_url": url, "master_key": "k" * 40, "max_conversations": 4}
        with Service(**settings) as first, Service(state_dir=first.state_dir, **settings) as second:
            yield first, second


def test_any_replica_serves_any_request(replicas):
    with (
        replicas[0].client() as one,
        replicas[1].client(capacity_patience=0) as two,
        ThreadPoolExecutor(6) as pool,
    ):
        two.secrets.put("TOKEN", "the-first-value")
        two.profiles.put("ci", secrets=["TOKEN"])
        here = one.create(id="c", profile="ci")
        there = two.create(id="c", profile="ci")
        follower = pool.submit(lambda: list(there.events(follow=True)))
        here.run("V=kept")
        two.secrets.put("TOKEN", "the-second-value")
        assert here.run("echo ${#TOKEN}").stdout == "16\n"
        seen = []
        assert there.run("printf '%s\\0' $V", on_output=seen.append).stdout == seen[0].text == "kept\0"
        there.upload(bytes(3 << 20), "a b&c")
        assert there.download("a b&c") == bytes(3 << 20)
        with pytest.raises(errors.FileNotFound):
            there.download("missing")

        def status(service):
            with service.http() as http:
                return http.post("/v1/conversations?wait=0", json={}).status_code

        assert sorted(pool.map(status, replicas * 3)) == [202] * 3 + [429] * 3
        assert there.cancel().teardown.verified
        assert follower.result() == list(here.events())
        assert there.delete().workspace.deleted


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "freezes"])
def test_another_replica_takes_over_and_nothing_runs_twice(replicas, how):
    with replicas[0].client() as one, replicas[1].client() as two:
        here = one.create()
        here.run("V=kept")
        running = begin(here, "echo first >>log")
        queued = here.submit({"kind": "run", "command": "echo second >>log"})
        there = two.attach(here.id)
        replicas[0].process.send_signal(how)
        there.upload(b"", "go")
        assert [there.observe(action).status for action in (running, queued)] == ["ok", "ok"]

        replicas[0].process.send_signal(signal.SIGCONT)
        last = (here if how == signal.SIGSTOP else there).run("cat log; echo $V")
        assert (last.stdout, last.reset) == ("first\nsecond\nkept\n", None)
        assert len(logged(there, "observation")) == 4
        assert there.delete().teardown.verified


def test_losing_every_database_connection_loses_no_action(replicas):
    database = make_url(replicas[0].settings["database_url"]).database
    with replicas[0].client() as client, client.conversation(delete=True) as conversation:
        for _ in range(5):
            action = conversation.submit({"kind": "run", "command": "sleep .1; echo x >>log"})
            administer("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", database)
            assert conversation.observe(action).status == "ok"
        assert conversation.read("log").content == "x\n" * 5
