"""Previews, forwarded ports and the shell."""

import os
import pty
import random
import signal
import socket
import subprocess
import sys
import termios
import threading
from contextlib import contextmanager, suppress

import httpx
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.support.observations import ok
from tests.support.postgres import needs_postgres, new_database
from tests.support.projects import fetch, start_echo
from tests.support.service import Service
from tests.support.waiting import until


@pytest.fixture(scope="module")
def serving(module_box):
    start_echo(module_box)
    return module_box


def websocket(service, url):
    stream = socket.create_connection(("127.0.0.1", httpx.URL(service.url).port))
    return connect(url.replace("http", "ws", 1), sock=stream, subprotocols=["hmr"], proxy=None)


@contextmanager
def sandboxctl(service, *arguments, **streams):
    env = service.environment() | {"ORCHESTRATOR_URL": service.url}
    command = [sys.executable, "-m", "orchestrator", *map(str, arguments)]
    with subprocess.Popen(command, env=env, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_preview_passes_requests_but_never_our_key_or_a_secret(each_service, serving, vault):
    url = serving.preview(8000).url
    ours = {"Authorization": f"Bearer {each_service.api_key}", "Origin": url.rstrip("/")}
    seen = fetch(each_service, url, "a%2Fb?q=1", "POST", ours, content=b"x" * 3_000_000).json()
    assert (seen["path"], seen["size"], seen["token"]) == ("/a%2Fb?q=1", 3_000_000, "*" * len(vault.token))
    assert "authorization" not in seen["headers"]
    assert (seen["headers"]["host"], seen["headers"]["origin"]) == ("localhost:8000", "http://localhost:8000")
    apps = fetch(each_service, url, "v1/conversations", headers={"Authorization": "Bearer its-own"}).json()
    assert (apps["path"], apps["headers"]["authorization"]) == ("/v1/conversations", "Bearer its-own")
    away = fetch(each_service, url, "away").headers
    assert (away["location"], away["set-cookie"]) == ("/home", "a=1; Path=/")


def test_each_preview_has_a_host_of_its_own_and_ends(each_service, each_client, serving):
    lasting, brief = serving.preview(8000).url, serving.preview(8000, expires_in=0.2).url
    with each_service.client(key := serving.token().key) as scoped:
        issued = scoped.attach(serving.id).preview(8000).url
    assert len({httpx.URL(url).host for url in (lasting, brief, issued, each_service.url)}) == 4
    until(lambda: fetch(each_service, brief).status_code == 404)
    assert fetch(each_service, issued).status_code == 200
    assert key not in issued
    each_client.keys.revoke(next(k.id for k in each_client.keys.list() if k.conversation == serving.id))
    assert fetch(each_service, issued).status_code == 404
    assert "Start it first" in fetch(each_service, serving.preview(9).url).text
    assert httpx.URL(lasting).host.partition(".")[0] not in str(list(serving.events()))

    with websocket(each_service, lasting) as channel:
        assert channel.subprotocol == "hmr"
        for message in ("text", b"\xffbytes"):
            channel.send(message)
            assert channel.recv(60) == message
        serving.close_previews()
        with pytest.raises(ConnectionClosed):
            channel.recv(60)
    assert fetch(each_service, lasting).status_code == 404


def echoes_through_a_forwarded_port(service, conversation):
    with sandboxctl(
        service, "port", conversation.id, 8001, "--local", 0, stdout=subprocess.PIPE
    ) as forwarder:
        host, port = forwarder.stdout.readline().decode().split(":")
        data = random.Random(0).randbytes(5_000_000)
        with socket.create_connection((host, int(port)), 60) as stream:
            stream.sendall(data)
            stream.shutdown(socket.SHUT_WR)
            assert stream.makefile("rb").read() == data


def test_a_forwarded_port_carries_exact_bytes_and_a_half_close(each_service, serving):
    echoes_through_a_forwarded_port(each_service, serving)


def test_the_shell_does_not_wait_for_a_running_action(each_service, box, vault):
    ok(box.run("mkdir sub; cd sub; export MINE=mine"))
    busy = box.submit({"kind": "run", "command": "sleep 600"})
    master, slave = pty.openpty()
    termios.tcsetwinsize(master, (30, 100))
    modes, screen = termios.tcgetattr(slave), bytearray()

    def watch():
        with suppress(OSError):
            while data := os.read(master, 65536):
                screen.extend(data)

    def answer(keys, expected):
        os.write(master, keys)
        until(lambda: expected in screen)

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    with sandboxctl(each_service, "shell", box.id, stdin=slave, stdout=slave) as shell:
        answer(b"", b"/workspace/sub")
        answer(b"echo $MINE $(stty size) $TOKEN\r", b"mine 30 100 " + b"*" * len(vault.token))
        answer(b": " + vault.token[:1].encode(), b": Z")
        termios.tcsetwinsize(master, (40, 120))
        shell.send_signal(signal.SIGWINCH)
        answer(b"\runtil [[ $(stty size) = 40* ]]; do sleep 0.01; done; stty size\r", b"40 120")
        os.write(master, b"exit 9\r")
        assert shell.wait(60) == 9
    assert termios.tcgetattr(slave) == modes
    os.close(slave)
    watcher.join(60)
    os.close(master)
    assert box.interrupt(busy).status == "cancelled"
    until(
        lambda: [event.data.get("exit_code") for event in box.events() if event.kind == "shell"] == [None, 9]
    )


@needs_postgres
def test_any_replica_serves_previews_ports_and_snapshots():
    with new_database() as url:
        settings = {"database_url": url, "master_key": "k" * 40}
        with (
            Service(**settings) as first,
            Service(state_dir=first.state_dir, **settings) as second,
            first.client() as one,
            second.client() as two,
            one.conversation(delete=True) as held,
        ):
            start_echo(held)
            preview = held.preview(8000).url
            assert fetch(second, preview, "a%2Fb").json()["path"] == "/a%2Fb"
            with websocket(second, preview) as channel:
                channel.send("hello")
                assert channel.recv(60) == "hello"
            echoes_through_a_forwarded_port(second, held)
            held.write("f", "saved")
            with two.conversation(snapshot=held.snapshot().id, delete=True) as fork:
                assert fork.read("f").content == "saved"
