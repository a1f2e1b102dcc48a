"""A proxy on a loopback port, where the executor would offer it, and origins behind it."""

import asyncio
import os
import socket
import ssl
from contextlib import asynccontextmanager
from dataclasses import replace

import httpx
import pytest

from action_executor.protocol import PROXY_PORT, TRUST_FILE
from orchestrator.egress import dialer
from orchestrator.egress.authority import Authority
from orchestrator.egress.environment import sandbox_environment
from orchestrator.egress.proxy import Proxy
from orchestrator.egress.rules import Binding, Rules
from orchestrator.secrets.masking import Masker
from tests.support.origins import Origin


class Sandbox:
    """The proxy's scope, and the clients inside it."""

    value = "real-value-0123456789abcdef"
    placeholder = "sbx-placeholder-" + "5a" * 16

    def __init__(self, folder, roots):
        self.folder = folder
        self.authority = Authority(Authority.generate())
        self.trust_file = folder / "trust.pem"
        self.trust_file.write_text(roots.read_text() + self.authority.certificate_pem)
        self.trust = ssl.create_default_context(cafile=self.trust_file)
        self.trust.verify_flags |= ssl.VERIFY_X509_STRICT
        self.current = Rules("ci", (), (), Masker())
        self.records, self.used, self.lookups, self.serving = [], [], [], []
        self.own = set()
        self.addresses = {"api.example.test": ["127.0.0.1"], "other.example.test": ["127.0.0.1"]}
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self.listener.setblocking(False)
        self.port = self.listener.getsockname()[1]
        self.proxy_url = f"http://127.0.0.1:{self.port}"
        self.restart()

    def restart(self):
        """A new proxy, which reads the environment again."""
        self.proxy = Proxy(self.authority, is_own=lambda *at: at in self.own, resolve=self.resolve)

    async def rules(self):
        return self.current

    async def record(self, *decision):
        self.records.append(decision)

    async def using(self, binding):
        self.used.append(binding.version)

    async def resolve(self, host):
        self.lookups.append(host)
        return self.addresses.get(host, [])

    async def accept(self):
        while True:
            sock, _ = await asyncio.get_running_loop().sock_accept(self.listener)
            self.serving.append(asyncio.create_task(self.proxy.serve(sock, self)))

    def allow(self, *entries):
        self.current = replace(self.current, allow=entries)

    def bind(self, *hosts, value=value, version=1):
        masker = self.current.masker.extended([("TOKEN", value)] if value else [])
        binding = Binding("TOKEN", version, self.placeholder, value, hosts)
        self.current = replace(self.current, bindings=(binding,), masker=masker)

    def client(self):
        headers = {"Authorization": f"Bearer {self.placeholder}"}
        return httpx.AsyncClient(
            proxy=self.proxy_url, verify=self.trust, trust_env=False, headers=headers, timeout=60
        )

    async def get(self, url, **options):
        async with self.client() as client:
            return await client.get(url, **options)

    @asynccontextmanager
    async def connection(self, tunnel=None):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        try:
            if tunnel:
                writer.write(f"CONNECT {tunnel} HTTP/1.1\r\nHost: {tunnel}\r\n\r\n".encode())
                assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200")
            yield reader, writer
        finally:
            writer.transport.abort()

    async def raw(self, request):
        """All that comes back for these bytes and a half-close."""
        async with self.connection() as (reader, writer):
            writer.write(request.encode("latin-1"))
            writer.write_eof()
            return (await reader.read()).decode("latin-1")

    async def shell(self, script):
        variables = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "TOKEN": self.placeholder}
        for name, text in sandbox_environment(self.current, direct=False).items():
            text = text.replace(f":{PROXY_PORT}", f":{self.port}")
            variables[name] = text.replace(TRUST_FILE, str(self.trust_file))
        pipes = {"stdin": -3, "stdout": -1, "stderr": -2}
        process = await asyncio.create_subprocess_shell(script, env=variables, cwd=self.folder, **pipes)
        return (await process.communicate())[0].decode()


@pytest.fixture
def origin(tmp_path):
    with Origin(tmp_path, token=Sandbox.value) as origin:
        yield origin


@pytest.fixture
def plain(tmp_path):
    with Origin(tmp_path, tls=False, token=Sandbox.value) as origin:
        yield origin


@pytest.fixture
async def sandbox(tmp_path, origin, monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("SSL_CERT_FILE", str(origin.ca_file))
    real_open = dialer._open

    async def loopback_only(address, port):
        assert address.is_loopback
        return await real_open(address, port)

    monkeypatch.setattr(dialer, "_open", loopback_only)
    sandbox = Sandbox(tmp_path, origin.ca_file)
    with sandbox.listener:
        accepting = asyncio.create_task(sandbox.accept())
        yield sandbox
        tasks = [accepting, *sandbox.serving]
        for task in tasks:
            task.cancel()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    assert [outcome for outcome in outcomes if isinstance(outcome, Exception)] == []
