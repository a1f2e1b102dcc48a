"""The network of real sandboxes. Every host here is a server of the test's own, on loopback."""

import io
import json
import shutil
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

import pytest

from benchmarks.rotation import measure
from orchestrator import errors
from orchestrator.egress.authority import Authority
from tests.support.backends import BACKENDS
from tests.support.leaks import leaks, plant, sandbox_leaks
from tests.support.origins import Origin, client_scripts
from tests.support.service import Service, docker
from tests.support.waiting import until

NO_UPSTREAM = {"no_proxy": "*", "NO_PROXY": "*"}

# Holds a reply open, and for each line in `ask` makes a request on one connection that it never opens again.
KEPT_ALIVE = """
import http.client, os, sys, threading, urllib.parse
proxy = urllib.parse.urlsplit(os.environ["https_proxy"])
def connect():
    connection = http.client.HTTPSConnection(proxy.hostname, proxy.port)
    connection.set_tunnel("localhost", int(sys.argv[1]))
    connection.connect()
    connection.auto_open = False
    return connection
def get(connection, path):
    connection.request("GET", path, headers={"Authorization": "Bearer " + os.environ["TOKEN"]})
    return connection.getresponse()
held, kept = get(connect(), "/held"), connect()
def hold():
    try:
        held.read()
    finally:
        open("cut", "w").close()
threading.Thread(target=hold).start()
with open("ask") as questions, open("answer", "w", 1) as answers:
    for _ in questions:
        reply = get(kept, "/private")
        print(reply.status, reply.read().decode().strip(), file=answers)
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Origin(tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture(scope="module", params=BACKENDS)
def trusting(request, site):
    """A service whose operator trusts the site's authority."""
    with Service(**request.param, env={"SSL_CERT_FILE": str(site.ca_file), **NO_UPSTREAM}) as service:
        yield service


@contextmanager
def bound(service, site, name):
    """A conversation whose TOKEN is bound to the site, which takes no other."""
    site.tokens = {value := plant()}
    with service.client() as client:
        client.secrets.put(name, value, hosts=[f"localhost:{site.port}"])
        client.profiles.put(name, secrets={"TOKEN": name})
        with client.conversation(profile=name, delete=True) as conversation:
            yield client, conversation


def works(conversation, script):
    seen = conversation.run(f'(cd "$(mktemp -d)" && {script})')
    assert seen.stdout.endswith("worked\n"), f"{script}\n{seen.stdout}{seen.stderr}"


def destinations(conversation):
    return [event for event in conversation.events() if event.kind == "egress"]


def test_real_clients_use_a_secret_that_the_sandbox_never_has(trusting, site, name):
    scripts = client_scripts(site.url(), "TOKEN")
    with bound(trusting, site, name) as (client, c):
        # Only the image `host` may have it.
        if c.info.sandbox.image != "host" or not shutil.which("npm", path="/usr/bin:/usr/local/bin"):
            del scripts["npm"]
        for script in scripts.values():
            works(c, script)

        echoed = c.run(f'curl -fsS -H "Authorization: $TOKEN" {site.url()}/echo | tee echoed').stdout
        [value] = site.tokens
        assert json.loads(echoed)["headers"]["authorization"] == "*" * len(value)
        assert site.seen()[-1] == value

        # The same server, under a name that the secret is not bound to.
        client.profiles.put(name, secrets={"TOKEN": name}, network={"allow": [f"127.0.0.1:{site.port}"]})
        c.run(f'curl -fsS -H "Authorization: $TOKEN" {site.url("127.0.0.1")}/echo')
        assert site.seen()[-1] == c.run("printf %s $TOKEN").stdout != value

        assert not sandbox_leaks(c)
        assert leaks(trusting) == []
        assert {event.data["allowed"] for event in destinations(c)} == {True}

        def grants():
            return client.secrets.get(name).versions[0].grants

        assert [(g.conversation, g.placeholder, g.ended_at) for g in grants()] == [(c.id, True, None)]
        client.profiles.put(name)
        until(lambda: grants()[0].ended_at)
        assert (c.run("echo $TOKEN").stdout, c.refresh().sandbox.generation) == ("\n", 1)


def test_rotation_revocation_and_expiry_reach_a_running_process(trusting, site, name):
    over = threading.Event()

    def held_open():
        yield b"begun"
        over.wait()

    def start():
        c.run(f"rm -f ask answer cut; mkfifo ask answer; python3 kept.py {site.port} > /dev/null 2>&1 &")
        assert c.run("(sleep 600 > ask &); (sleep 600 < answer &)").exit_code == 0
        assert ask() == "200 welcome"

    def ask():
        return c.run('echo > ask; read -r line < answer; printf %s "$line"', timeout=60).stdout

    def is_cut():
        """By a download, since an expired secret lets no action run."""
        with suppress(errors.FileNotFound):
            c.download("cut", io.BytesIO())
            return True

    site.routes["/held"] = lambda handler: handler.reply(held_open())
    try:
        with bound(trusting, site, name) as (client, c):
            c.write("kept.py", KEPT_ALIVE)
            start()
            site.tokens = {rotated := plant()}
            client.secrets.put(name, rotated)
            assert (ask(), is_cut()) == ("200 welcome", None)

            client.secrets.revoke(name)
            assert ask().startswith(f"403 Sandbox proxy: The secret {name} is revoked")
            until(is_cut)

            client.secrets.put(name, rotated)
            start()
            c.run("(until [ -e now ]; do sleep 0.05; done; echo > ask; head -1 answer > last) &")
            client.secrets.put(name, rotated, expires_at=datetime.now(UTC) + timedelta(seconds=2))
            until(is_cut)
            requests = len(site.requests)
            c.upload(io.BytesIO(), "now")
            until(lambda: sum("has expired" in event.data["reason"] for event in destinations(c)) == 2)
            assert len(site.requests) == requests
            assert c.refresh().sandbox.generation == 1
            assert all(g.ended_at for v in client.secrets.get(name).versions for g in v.grants)
    finally:
        over.set()


def test_one_rotation_is_in_force_for_every_conversation_and_fails_no_request(trusting, site):
    result = measure(trusting, site, conversations=2, requests=10)
    assert min(result.before, result.after) >= 20
    assert (result.stale, result.failed) == (0, 0)


def test_only_what_is_listed_passes_and_never_our_own_api(each_service, each_client, plain, name):
    api_port = each_service.settings["port"]

    def fetch(url):
        return c.run(f"curl -sS --noproxy '' {url}").stdout

    each_client.profiles.put(name)
    plain.tokens.clear()
    with each_client.conversation(profile=name, delete=True) as c:
        assert f"--allow localhost:{plain.port}" in fetch(f"{plain.url()}/private")
        [refusal] = destinations(c)
        assert (refusal.data["host"], refusal.data["port"]) == ("localhost", plain.port)
        assert not refusal.data["allowed"]
        assert next(c.events(after=refusal.cause - 1)).kind == "action"

        each_client.profiles.put(name, network={"allow": ["@public"]})
        assert "must be listed by its exact name" in fetch(f"{plain.url()}/private")
        assert c.run(f"curl -sS --noproxy '*' {plain.url()}/private").exit_code == 7
        assert plain.connections == []

        each_client.profiles.put(name, network={"allow": ["localhost", "127.0.0.1", "::ffff:127.0.0.1"]})
        assert c.run(f"curl -sS {plain.url()}/private").stdout == "welcome\n"
        assert destinations(c)[-1].data["allowed"]
        for host in ("localhost", "127.0.0.1", "[::ffff:127.0.0.1]"):
            assert "belongs to the sandbox service itself" in fetch(f"-g http://{host}:{api_port}/healthz")

        c.run(
            f"exec 7<>/dev/tcp/127.0.0.1/${{http_proxy##*:}}; (sleep 600 <&7 &); "
            f"printf 'CONNECT localhost:{plain.port} HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n' >&7; head -1 <&7"
        )
        until(lambda: len(plain.connections) == 2 and len(plain.closed) == 1)
        assert c.cancel().teardown.verified
        until(lambda: len(plain.closed) == 2)


def test_direct_sandboxes_are_apart_and_a_bound_secret_leaves_them_public_hosts(client, plain, name):
    plain.tokens = {value := plant()}
    client.secrets.put(name, value, hosts=[f"http://127.0.0.1:{plain.port}"])
    client.profiles.put(name, network={"mode": "direct"})
    with (
        client.conversation(profile=name, delete=True) as first,
        client.conversation(profile=name, delete=True) as second,
    ):
        template = "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}"
        url = f"http://{docker('inspect', '--format', template, first.info.sandbox.id)}:8000"
        first.run("python3 -m http.server 8000 > /dev/null 2>&1 &")
        until(lambda: first.run(f"curl -fsS {url}").exit_code == 0)
        assert second.run(f"curl -sS --connect-timeout 1 {url}").exit_code in (7, 28)

        client.profiles.put(name, network={"mode": "direct"}, secrets={"TOKEN": name})
        works(second, client_scripts(plain.url("127.0.0.1"), "TOKEN")["curl"])
        # Its name passes, as under @public. Only its address does not, and so the sandboxes stay apart.
        assert "must be listed by its exact name" in second.run(f"curl -sS {url}").stdout


class Inspector(socketserver.StreamRequestHandler):
    """A company's proxy: whatever is asked for, the certificate comes from the company's authority."""

    def handle(self):
        self.server.heads.append(b"".join(iter(self.rfile.readline, b"\r\n")).decode())
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.server.site.serve(self.request)


def test_pip_works_behind_a_proxy_that_opens_tls(site, name, tmp_path):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Inspector) as company, socket.socket() as closed:
        company.site, company.heads, company.daemon_threads = site, [], True
        threading.Thread(target=company.serve_forever, args=(0.01,), daemon=True).start()
        closed.bind(("127.0.0.1", 0))
        host = f"localhost:{closed.getsockname()[1]}"
        roots = tmp_path / "company.pem"
        roots.write_bytes(b"Our authority\r\n" + Authority.generate() + site.ca_file.read_bytes())
        env = {"https_proxy": f"http://me:pass@127.0.0.1:{company.server_address[1]}", "no_proxy": ""}
        try:
            with Service(env={**env, "SSL_CERT_FILE": str(roots)}) as service, service.client() as client:
                site.tokens = set()
                with client.conversation(allow=[host], delete=True) as c:
                    for tool in ("pip", "curl", "urllib"):
                        works(c, client_scripts(f"https://{host}", "UNSET")[tool])
                    assert c.run('grep -c "PRIVATE KEY" "$SSL_CERT_FILE"').stdout == "0\n"

                    site.tokens = {value := plant()}
                    client.secrets.put(name, value, hosts=[host])
                    client.profiles.put("default", secrets={"TOKEN": name})
                    works(c, client_scripts(f"https://{host}", "TOKEN")["curl"])
        finally:
            company.shutdown()
    assert {head.split("\r\n")[0] for head in company.heads} == {f"CONNECT {host} HTTP/1.1"}
    assert all("Basic bWU6cGFzcw==" in head for head in company.heads)
