"""`sandboxctl console`, and the tickets in its links."""

import json
import os
import signal
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect
from starlette.requests import Request

from orchestrator import Client
from orchestrator.api.routes import console
from orchestrator.client.local import LocalServer
from orchestrator.client.twins import finish
from orchestrator.errors import Unauthorized
from orchestrator.secrets.cipher import Cipher
from tests.cli.conftest import Sandboxctl
from tests.support.service import Service
from tests.support.waiting import until


def test_the_browser_is_signed_in_with_no_credential_in_its_arguments(page, service, conversation, tmp_path):
    record = tmp_path / "arguments"
    opener = tmp_path / "browser"
    opener.write_text(f'#!/bin/sh\necho "$@" > {record}\n')
    opener.chmod(0o700)
    ctl = Sandboxctl(tmp_path, url=service.url, api_key=service.api_key)
    done = ctl("console", conversation.id, BROWSER=str(opener), TMPDIR=str(tmp_path))
    link, address = done.stdout.decode().strip(), record.read_text().strip()
    file = Path(address.removeprefix("file://"))
    assert file.stat().st_mode & 0o077 == 0

    urls = []
    page.on("request", lambda request: urls.append(request.url.partition("#")[0]))
    page.goto(address, wait_until="commit")
    expect(page.get_by_role("heading", name=conversation.id)).to_be_visible()
    assert page.url == f"{service.url}/console/#c={conversation.id}"
    ticket = link.partition("ticket=")[2].partition("&")[0]
    assert ticket not in "".join([address, *urls, service.log])
    assert service.api_key not in "".join([link, done.stderr.decode(), file.read_text(), *urls, service.log])

    with page.context.browser.new_context() as stranger:
        (late := stranger.new_page()).goto(link)
        expect(late.get_by_role("alert")).to_contain_text("used already")


def test_a_ticket_needs_a_good_key_and_is_no_key_itself(service, conversation):
    def post(path, credential):
        with service.http(credential) as http:
            return http.post(path)

    assert post("/console/ticket", "wrong").status_code == 401
    assert post("/console/ticket", conversation.token().key).status_code == 403
    ticket = post("/console/ticket", service.api_key).json()["ticket"]
    assert post(f"/v1/conversations/{conversation.id}/cancel", ticket).status_code == 401
    for damaged in (ticket[:-2], "00", "xyz", service.api_key):
        assert post("/console/key", damaged).status_code == 401
    assert post("/console/key", ticket).json() == {"key": service.api_key}
    assert post("/console/key", ticket.upper()).status_code == 401


def test_a_ticket_is_refused_after_its_deadline():
    cipher = Cipher(b"a data key")

    def redeem(seconds_left):
        ticket = cipher.seal(f"{time.time() + seconds_left} the-key".encode(), "console ticket").hex()
        services = SimpleNamespace(context=SimpleNamespace(cipher=cipher))
        headers = [(b"authorization", f"Bearer {ticket}".encode())]
        return console.redeem_ticket(Request({"type": "http", "headers": headers, "services": services}))

    assert json.loads(finish(redeem(600)).body) == {"key": "the-key"}
    with pytest.raises(Unauthorized, match="too old"):
        finish(redeem(-1))


def test_a_server_that_exits_when_idle_stays_for_as_long_as_a_page_is_open(page, tmp_path, monkeypatch):
    state, idle = tmp_path / "state", 1
    ctl, server = (
        Sandboxctl(tmp_path, state_dir=state, exit_when_idle=idle, backend="docker"),
        LocalServer(state),
    )
    for variable in [name for name in os.environ if name not in ctl.env]:
        monkeypatch.delenv(variable)
    for variable, value in ctl.env.items():
        monkeypatch.setenv(variable, value)
    try:
        with Client() as client:  # It keeps the server for the moment that the browser needs.
            client.info()
            with page.expect_response("**/v1/presence"):
                page.goto(ctl("console", "--no-open").stdout.decode().strip())
        page.route("**/v1/conversations*", lambda route: route.abort())  # As in a hidden tab.
        page.wait_for_timeout(3000 * idle)
        assert server.find()
        page.close()
        until(lambda: not server.find())
    finally:
        if address := server.find():
            os.kill(address.pid, signal.SIGKILL)
        Service(state_dir=state).close()
