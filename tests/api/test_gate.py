import re
import socket

import pytest

from tests.support.service import Service


def test_every_route_but_healthz_needs_a_key(service):
    with service.http() as admin, service.http("wrong") as stranger:
        routes = admin.get("/openapi.json").json()["paths"]
        for path, methods in routes.items():
            for method in methods:
                reply = stranger.request(method, re.sub("{.*?}", "x", path))
                assert reply.status_code == (200 if path == "/healthz" else 401), (method, path)


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (b"{", "JSON"),
        (b'{"kind": "fly"}', "fly"),
        (b'{"kind": "run"}', "command"),
        (b'{"kind": "run", "command": "true", "timout": 1}', "timout"),
        (b'{"kind": "run", "command": "true", "timeout": NaN}', "timeout"),
        (b'{"kind": "run", "command": "a\\u0000"}', "command"),
        (b'{"kind": "run", "command": "true", "env": {"A=": ""}}', "env"),
        (b'{"kind": "write", "path": "a", "content": "\\ud800"}', ""),
    ],
)
def test_a_malformed_action_is_refused_with_its_cause(service, body, named):
    with service.http() as http:
        reply = http.post(
            "/v1/conversations/any/actions", content=body, headers={"Content-Type": "application/json"}
        )
    assert (reply.status_code, reply.json()["error"]["code"]) == (422, "invalid_request")
    assert named in reply.json()["error"]["message"]


def test_an_unknown_route_has_the_one_form_of_error(service):
    with service.http() as http:
        assert http.get("/v2").json()["error"]["code"] == "not_found"
        assert http.patch("/v1/secrets").status_code == 405


def test_a_request_that_a_stop_cuts_off_is_told_to_come_again():
    with Service() as service, socket.create_connection(("127.0.0.1", service.settings["port"]), 60) as sock:
        head = f"Authorization: Bearer {service.api_key}\r\nContent-Length: 2\r\nExpect: 100-continue"
        sock.sendall(f"POST /v1/conversations HTTP/1.1\r\nHost: localhost\r\n{head}\r\n\r\n".encode())
        assert sock.recv(100).startswith(b"HTTP/1.1 100 ")
        service.stop()
        reply = sock.makefile("rb").read()
    assert reply.startswith(b"HTTP/1.1 503 ")
    assert b'"interrupted"' in reply


def test_a_generated_key_is_private_and_a_prefix_may_be_stripped_or_not():
    with Service(api_key=None, root_path="/sandboxes") as service:
        file = service.state_dir / "api-key"
        assert file.stat().st_mode & 0o777 == (service.state_dir / "store.db").stat().st_mode & 0o777 == 0o600
        assert service.url.startswith("http://127.0.0.1:")
        with service.http(file.read_text().strip()) as http:
            assert http.get("/v1/profiles").json() == http.get("/sandboxes/v1/profiles").json()
            assert "default" in http.get("/v1/profiles").json()["profiles"]
