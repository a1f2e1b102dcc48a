"""With no URL, a client finds the one local server or starts it."""

import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator import Client, errors, locations
from orchestrator.client.local import LocalServer
from tests.client.relay import Relay
from tests.support.waiting import until


@pytest.fixture
def server(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("ORCHESTRATOR_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("ORCHESTRATOR_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    yield (server := LocalServer(tmp_path / "state"))
    if address := server.find():
        os.kill(address.pid, signal.SIGKILL)


def test_racing_clients_start_one_server_which_stays_for_them_and_then_exits(server, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_EXIT_WHEN_IDLE", "2")
    said = []
    clients = [Client(on_progress=said.append) for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        [backend] = set(threads.map(lambda client: client.info().backend, clients))
    [message] = said
    assert backend in message
    address = server.find()
    with pytest.raises(AssertionError, match="still false"):
        until(lambda: server.find() != address, timeout=4)
    for client in clients:
        client.close()
    until(lambda: server.find() is None)


def test_a_server_that_dies_is_started_again_and_its_old_address_gets_no_key(server):
    with Client() as client:
        installation, first = client.info().installation, server.find()
        with Client(first.url) as named:
            assert named.info().installation == installation
        with Relay(first.url) as other, Client(other.url) as named, pytest.raises(errors.Unauthorized):
            named.info()

        os.kill(first.pid, signal.SIGKILL)
        until(lambda: server.find() is None)
        with socket.create_server(("127.0.0.1", 0)) as squatter:
            # What a crash leaves, once another program has the port and another process the pid.
            stale = {"url": f"http://127.0.0.1:{squatter.getsockname()[1]}", "pid": os.getpid()}
            (server.state_dir / locations.ADDRESS_FILE).write_text(json.dumps(stale))
            assert client.info().installation == installation
            squatter.setblocking(False)
            with pytest.raises(BlockingIOError):
                squatter.accept()
    assert server.find().pid != first.pid


def test_a_server_that_cannot_start_says_why(server, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_MAX_CONVERSATIONS", "many")
    with Client() as client, pytest.raises(errors.ConfigError, match="max_conversations"):
        client.info()


def test_a_saved_key_goes_to_the_saved_url_only(server, service, relay):
    server.state_dir.mkdir()
    saved = f'url = "{service.url}/"\r\napi_key = "{service.api_key}"\r\n'
    (server.state_dir / "config.toml").write_bytes(saved.encode("utf-8-sig"))
    with Client() as client:
        assert client.info().installation
    with Client(relay.url) as client, pytest.raises(errors.Unauthorized):
        client.info()


@pytest.mark.parametrize("url", ["localhost:8750", "ftp://example.com", "http://", "http://example.com:port"])
def test_a_malformed_url_is_explained(url):
    with pytest.raises(errors.ConfigError, match="must look like"):
        Client(url, "key")
