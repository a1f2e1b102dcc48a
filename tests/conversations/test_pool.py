import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.backends.rigs import built
from tests.support.backends import BACKENDS
from tests.support.images import BARE_IMAGE, needs_bare_image
from tests.support.service import Service, docker
from tests.support.waiting import until


def warm(service, state="running"):
    """The workspace ids of the sandboxes that wait in a pool."""
    query = "SELECT key FROM conversations WHERE id IS NULL AND NOT deleted AND state LIKE ?"
    with closing(sqlite3.connect(service.state_dir / "store.db")) as store:
        return {key for (key,) in store.execute(query, (state,))}


def filled(service, size, but=frozenset()):
    return until(lambda: len(now := warm(service) - but) == size == len(warm(service, "%")) and now)


@pytest.mark.parametrize("settings", BACKENDS)
def test_a_warm_sandbox_serves_one_conversation_and_an_empty_pool_starts_cold(settings):
    with Service(**settings) as service, service.client() as client:
        client.secrets.put("TOKEN", "a-value-for-the-pool")
        client.profiles.put("hot", warm=2, secrets=["TOKEN"])
        ready = filled(service, 2)
        assert client.secrets.get("TOKEN").versions[0].grants == []
        assert list(client.conversations()) == []
        service.restart()
        until(lambda: client.verify().sandboxes == 2)

        with ThreadPoolExecutor(3) as pool:
            made = list(pool.map(lambda _: client.create(profile="hot"), range(3)))
        workspaces = {conversation.info.workspace.id for conversation in made}
        assert len(workspaces) == 3
        assert ready <= workspaces
        for conversation in made:
            assert conversation.run("ls -A; echo ${#TOKEN}; touch used").stdout == "20\n"
            assert next(iter(conversation.events())).seq == 1
            conversation.delete()

        refilled = filled(service, 2, but=workspaces)
        client.profiles.put("hot", warm=1, env={"CHANGED": "1"})
        filled(service, 1, but=refilled)
        client.profiles.delete("hot")
        until(lambda: client.verify().workspaces == 0)


@needs_bare_image
def test_a_moved_tag_drains_the_pool(name):
    with built(BARE_IMAGE, "echo new >/version") as newer, Service() as service, service.client() as client:
        docker("tag", BARE_IMAGE, name)
        try:
            client.profiles.put("hot", warm=1, image=name)
            stale = filled(service, 1)
            docker("tag", newer, name)
            with client.conversation(profile="hot", delete=True) as conversation:
                assert conversation.run("cat /version").stdout == "new\n"
            filled(service, 1, but=stale)
        finally:
            docker("rmi", name)


def test_a_server_that_exits_when_idle_takes_its_pool_along():
    with Service(exit_when_idle=3) as service:
        with service.http() as http, http.stream("GET", "/v1/presence"):
            http.put("/v1/profiles/hot", json={"warm": 1})
            filled(service, 1)
        assert service.process.wait(60) == 0
        assert (
            docker("ps", "-aq", "--filter", service.label)
            == docker("volume", "ls", "-q", "--filter", service.label)
            == ""
        )
