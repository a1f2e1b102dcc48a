"""The engine's HTTP API. The docker library finds the engine; the calls are ours, so that they can be
cancelled, hold no thread, and tell a request that was never sent from one that got no answer."""

import asyncio
import json
import re
import shutil
import socket
import ssl
import subprocess
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any
from urllib.parse import urlsplit

import httpx
from docker.context import ContextAPI
from docker.errors import DockerException
from docker.utils import kwargs_from_env, parse_host, version_lt

from orchestrator.backends.base import NoAnswer
from orchestrator.errors import ConfigError, EngineUnavailable

Json = dict[str, Any]
_API = "1.44"
_OLDEST_API = "1.41"


class Refused(EngineUnavailable):
    """The engine answered with an error. Unless a caller knows better, that is for now."""

    status = 500
    reason = ""


class Engine:
    def __init__(self, timeout: float) -> None:
        """Reads DOCKER_HOST, else the active context. Nothing is dialled yet."""
        self.timeout = timeout
        self._prefix = ""
        self._ssh: _SshTunnel | None = None
        try:
            found = kwargs_from_env()
            if "base_url" not in found:
                found = ContextAPI.kwargs_from_context() | found
            tls = found.get("tls")
            url = str(parse_host(found.get("base_url"), tls=bool(tls)))
            self._tls = _tls_context(tls) if tls else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        except (DockerException, OSError, ValueError) as error:
            raise ConfigError(f"Check DOCKER_HOST and the active Docker context: {error}") from None
        self.address = url.removeprefix("http+")
        self.is_unix = self.address.startswith("unix://")
        self._socket = "/" + self.address.removeprefix("unix://").lstrip("/") if self.is_unix else None
        if url.startswith("ssh://"):
            self._ssh = _SshTunnel(url)
            self._socket = self._ssh.path
        self._base = "http://docker" if self._socket else url
        self._idle: list[httpx.AsyncHTTPTransport] = []
        self._most_idle = 32

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[httpx.AsyncHTTPTransport]:
        """A pool of one, since httpx's looks at all that it holds on each call.

        There is no cap on those in use: a removal must never wait behind creates.
        """
        if self._idle:
            transport = self._idle.pop()
        else:
            limits = httpx.Limits(keepalive_expiry=30)
            transport = httpx.AsyncHTTPTransport(uds=self._socket, verify=self._tls, limits=limits)
        try:
            yield transport
        finally:
            if len(self._idle) < self._most_idle:
                self._idle.append(transport)
            else:
                await transport.aclose()

    async def greet(self) -> Json:
        """Agree on an API version, and give the engine's description of itself."""
        self._prefix = ""
        version = await self.call("GET", "/version")
        if version_lt(version["ApiVersion"], _OLDEST_API):
            raise EngineUnavailable(f"Docker {version['Version']} is too old. Install 20.10 or later.")
        chosen = version["ApiVersion"] if version_lt(version["ApiVersion"], _API) else _API
        oldest = version.get("MinAPIVersion", chosen)
        self._prefix = f"/v{oldest if version_lt(chosen, oldest) else chosen}"
        info: Json = await self.call("GET", "/info")
        return info | {"Arch": version["Arch"]}

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            cause: BaseException = error
            while deeper := cause.__cause__ or cause.__context__:
                cause = deeper
            raise EngineUnavailable(
                f"No Docker engine answers at {self.address} ({cause or 'timed out'}). "
                "Start it, or check DOCKER_HOST and your access to it."
            ) from None
        except (httpx.TransportError, ssl.SSLError, TimeoutError) as error:
            why = (self._ssh and self._ssh.complaint) or str(error) or "timed out"
            raise NoAnswer(f"The Docker engine at {self.address} did not answer ({why}).") from None

    @asynccontextmanager
    async def stream(
        self, method: str, path: str, *, patient: bool = False, **request: Any
    ) -> AsyncIterator[httpx.Response]:
        """A successful response, unread. Unless `patient`, a silence of `timeout` ends it."""
        if self._ssh:
            self._ssh.start()
        waits = httpx.Timeout(self.timeout, read=None if patient else self.timeout).as_dict()
        message = httpx.Request(
            method, self._base + self._prefix + path, extensions={"timeout": waits}, **request
        )
        with self._failures():
            async with self._connection() as transport:
                async with asyncio.timeout(self.timeout if patient and "content" not in request else None):
                    response = await transport.handle_async_request(message)
                try:
                    if response.is_error:
                        raise _refusal(response.status_code, await response.aread())
                    yield response
                finally:
                    await response.aclose()

    @asynccontextmanager
    async def in_time(self) -> AsyncIterator[None]:
        with self._failures():
            async with asyncio.timeout(self.timeout):
                yield

    async def call(self, method: str, path: str, **request: Any) -> Any:
        async with self.in_time(), self.stream(method, path, **request) as response:
            body = await response.aread()
        return json.loads(body) if body else None

    async def find(self, path: str, **params: Any) -> Json | None:
        """GET, with None for what the engine says is not there."""
        with unless(404):
            found: Json = await self.call("GET", path, params=params)
            return found
        return None

    async def follow(self, method: str, path: str, **request: Any) -> AsyncIterator[Json]:
        async with self.stream(method, path, **request) as response:
            async for line in response.aiter_lines():
                if line.strip():
                    yield json.loads(line)

    async def last_words(self, container: str) -> str:
        params = {"stdout": 1, "stderr": 1, "tail": 5}
        async with self.stream("GET", f"/containers/{container}/logs", params=params) as response:
            framed = await response.aread()
        return re.sub(rb"[\1\2]\0\0\0....", b"", framed, flags=re.S)[-1000:].decode(errors="replace").strip()

    async def close(self) -> None:
        self._most_idle = 0
        while self._idle:
            await self._idle.pop().aclose()
        if self._ssh:
            await self._ssh.close()


@contextmanager
def unless(*statuses: int) -> Iterator[None]:
    """Ignore refusals with these statuses."""
    try:
        yield
    except Refused as refusal:
        if refusal.status not in statuses:
            raise


def filters(**wanted: list[str]) -> dict[str, str]:
    return {"filters": json.dumps(wanted)}


def _refusal(status: int, body: bytes) -> EngineUnavailable:
    try:
        reason = json.loads(body)["message"]
    except (ValueError, KeyError, TypeError):
        reason = f"HTTP {status} {body[:200].decode(errors='replace')}"
    if status in (502, 504):
        return NoAnswer(f"A proxy in front of the Docker engine got no answer: {reason}")
    refusal = Refused(f"The Docker engine refused: {reason}")
    refusal.status, refusal.reason = status, reason
    return refusal


def _tls_context(tls: Any) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=tls.ca_cert if tls.verify else None)
    # Certificates made by Docker's own instructions lack extensions that the strict mode asks for.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not tls.verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if tls.cert:
        context.load_cert_chain(*tls.cert)
    return context


class _SshTunnel:
    """A private Unix socket, each of whose clients gets an `ssh HOST docker system dial-stdio`."""

    def __init__(self, url: str) -> None:
        if not shutil.which("ssh"):
            raise ConfigError(f"The Docker engine is at {url}, and `ssh` is not installed. Install it.")
        host = urlsplit(url)
        self._command = [
            *("ssh", "-T", "-o", "BatchMode=yes", "-o", "ServerAliveInterval=15"),
            *(("-l", host.username) if host.username else ()),
            # The docker library fills in 22, which would override the port in the user's ssh config.
            *(("-p", str(host.port)) if host.port not in (None, 22) else ()),
            *("--", host.hostname or "", "docker", "system", "dial-stdio"),
        ]
        self._folder = tempfile.TemporaryDirectory(prefix="sandbox-ssh-")
        self.path = f"{self._folder.name}/engine"
        self.complaint = ""
        self._listener = socket.create_server(self.path, family=socket.AF_UNIX, backlog=socket.SOMAXCONN)
        self._listener.setblocking(False)
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self) -> None:
        if not self._tasks:
            self._tasks.add(asyncio.create_task(self._accept()))

    async def _accept(self) -> None:
        while True:
            client, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            task = asyncio.create_task(self._carry(client))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _carry(self, client: socket.socket) -> None:
        # Our copy stays open until ssh has said why it ended, so the caller's error can quote it.
        with client:
            client.setblocking(True)
            ssh = await asyncio.create_subprocess_exec(
                *self._command, stdin=client.fileno(), stdout=client.fileno(), stderr=subprocess.PIPE
            )
            try:
                _, said = await ssh.communicate()
                self.complaint = said.decode(errors="replace").strip()[-300:] if ssh.returncode else ""
            finally:
                if ssh.returncode is None:
                    ssh.kill()
                    await ssh.wait()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._listener.close()
        self._folder.cleanup()
