"""The real service, behind a relay that loses replies and answers as an ingress would."""

import json
import os
import socket
import ssl
import subprocess
import uuid

import pytest

from orchestrator import AsyncClient, Client, errors
from orchestrator.client.errors import ConnectionLost, Unreachable
from tests.client.relay import Relay
from tests.support.images import IMAGE


def refusal(status, code):
    return status, json.dumps({"error": {"code": code, "message": "injected"}}).encode()


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


@pytest.mark.parametrize(
    "fault",
    [
        {"cut_after": 0},
        {"cut_after": 150},
        {"answer": (502, b"<html>Bad Gateway</html>")},
        {"answer": (504, b"")},
        {"answer": refusal(503, "store_unavailable")},
        {"answer": refusal(503, "interrupted")},
        {"answer": refusal(429, "over_capacity")},
    ],
    ids=str,
)
def test_an_action_runs_once_whatever_happens_to_its_reply(shared, relay, relayed, fault):
    struck, file = relay.inject("/actions", **fault).struck, uuid.uuid4().hex
    assert relayed.attach(shared.id).run(f"echo ran >> {file}; cat {file}").stdout == "ran\n"
    assert struck.is_set()


def test_a_create_whose_reply_is_lost_makes_one_conversation(client, relay, relayed):
    labels = {"once": uuid.uuid4().hex}
    fault = relay.inject("POST", cut_after=0)
    with relayed.conversation(image=IMAGE, labels=labels, delete=True) as c:
        assert [found.id for found in client.conversations(labels=labels)] == [c.id]
    assert fault.struck.is_set()


def test_live_output_resumes_with_no_gap_or_repeat(shared, relay, relayed):
    pieces = []
    relay.inject("/actions", cut_after=1500)
    command = "for n in $(seq 30); do echo é$n; echo $n >&2; sleep 0.01; done"
    result = relayed.attach(shared.id).run(command, on_output=pieces.append)
    assert "".join(piece.text for piece in pieces if piece.stream == "stdout") == result.stdout
    assert "".join(piece.text for piece in pieces if piece.stream == "stderr") == result.stderr
    assert len([line for line in relay.requests if "/actions" in line]) == 2


def test_followed_events_resume_with_no_gap_or_repeat(shared, relay, relayed):
    for _ in range(10):
        shared.run("true")
    relay.inject("/events", cut_after=1500)
    events, last = relayed.attach(shared.id).events(follow=True), shared.refresh().last_seq
    assert [next(events).seq for _ in range(last)] == list(range(1, last + 1))
    assert len([line for line in relay.requests if "/events" in line]) == 2


def test_a_rotation_whose_reply_is_lost_is_not_repeated(client, relay, relayed):
    name = f"S{uuid.uuid4().hex}"
    relay.inject("PUT", cut_after=0)
    with pytest.raises(ConnectionLost, match="may have taken effect"):
        relayed.secrets.put(name, uuid.uuid4().hex)
    assert client.secrets.revoke(name).version == 1


def test_an_engine_that_is_down_is_not_waited_for(relay, relayed):
    relay.inject("/verify", answer=refusal(503, "engine_unavailable"))
    with pytest.raises(errors.EngineUnavailable):
        relayed.verify()


@pytest.mark.parametrize(
    ("answer", "error"),
    [((503, b""), ConnectionLost), (refusal(429, "over_capacity"), errors.OverCapacity)],
)
def test_patience_has_an_end(service, relay, answer, error):
    for _ in range(50):
        relay.inject("/info", answer=answer)
    with (
        Client(relay.url, service.api_key, patience=0.2, capacity_patience=0.2) as client,
        pytest.raises(error),
    ):
        client.info()


def test_a_url_that_has_never_answered_is_not_waited_for(closed_port):
    with Client(closed_port, "key", patience=3600) as client, pytest.raises(Unreachable, match=closed_port):
        client.info()


def test_calls_reuse_one_connection(shared, relay, relayed):
    c = relayed.attach(shared.id)
    c.run("echo > reuse", on_output=lambda _: None)
    c.download("reuse")
    with pytest.raises(errors.FileNotFound):
        c.download("missing")
    c.refresh()
    assert relay.connections == 1
    assert all(" /behind/ingress/v1/" in line for line in relay.requests)


def test_a_forked_process_makes_its_own_connection(relay, relayed):
    list(relayed.profiles.list())
    if (child := os.fork()) == 0:
        try:
            relayed.profiles.list()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    relayed.profiles.list()
    assert (len(relay.requests), relay.connections) == (3, 2)


def test_loopback_is_never_proxied(service, closed_port, monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, closed_port)
    with Client(service.url, service.api_key) as client:
        assert client.info().installation


def test_other_hosts_are_reached_through_the_proxy(service, monkeypatch):
    with Relay(service.url) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        proxy.inject("http://orchestrator.invalid:80/v1/profiles", answer=(200, b'{"profiles": {}}'))
        with Client("http://orchestrator.invalid", "key") as client:
            assert client.profiles.list() == {}


@pytest.mark.anyio
async def test_tls_is_verified(service, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=relay"
    request += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        ["openssl", *request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)
    context.num_tickets = 0
    with Relay(service.url, tls=context) as relay:
        with Client(relay.url, service.api_key) as client, pytest.raises(Unreachable, match="CERTIFICATE"):
            client.info()
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        with Client(relay.url, service.api_key) as client:
            async with AsyncClient(relay.url, service.api_key) as twin:
                assert (await twin.info()).installation == client.info().installation
