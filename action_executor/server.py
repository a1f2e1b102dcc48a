"""Boots the executor, admits requests and routes them."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import gc
import os
import sys

from action_executor import loop, processes, sockets, system
from action_executor.http import Connection, Disconnected, unquote
from action_executor.jobs import Jobs
from action_executor.protocol import REVISION, VERSION
from action_executor.sandbox import Sandbox
from action_executor.wire import Refusal, bad_request

# hashlib would load OpenSSL.
if sys.version_info >= (3, 12):
    from _sha2 import sha256
else:
    from _sha256 import sha256  # type: ignore[import-not-found]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _socket import socket

    from action_executor.protocol import Activation, Hello, Request

# Routes that not every sandbox uses: (module, function), imported when first called.
ROUTES = {
    "PUT /files": ("transfers", "upload"),
    "GET /files": ("transfers", "download"),
    "GET /folder": ("transfers", "list_folder"),
    "PUT /archive": ("archives", "upload"),
    "GET /archive": ("archives", "download"),
    "GET /usage": ("usage", "report"),
    "GET /egress": ("tunnels", "egress"),
    "GET /ports/*": ("tunnels", "port"),
    "GET /shell": ("terminals", "shell"),
}


class Server:
    def __init__(self, token_sha256: str, sandbox: Sandbox) -> None:
        self._token_sha256 = token_sha256.lower()
        self._sandbox = sandbox
        self._jobs = Jobs(sandbox)
        self._boot_id = os.urandom(16).hex()
        self._active = False
        self._fence = 0

    async def accept(self, listener: socket) -> None:
        while True:
            await loop.Wait(read=(listener.fileno(),))
            try:
                if client := sockets.accept(listener):
                    loop.spawn(self._converse(Connection(client)))
            except OSError:  # Out of descriptors or memory, for now.
                await loop.sleep(0.05)

    async def _converse(self, connection: Connection) -> None:
        try:
            while True:
                await connection.next_request()
                await self._answer(connection)
                while await connection.read():
                    pass
        except Disconnected:
            pass
        finally:
            connection.close()

    async def _answer(self, connection: Connection) -> None:
        try:
            await self._route(connection)
        except Disconnected:
            raise
        except Exception as error:
            refusal = error if isinstance(error, Refusal) else loop.fault(error)
            if connection.replied:
                raise Disconnected from None
            await connection.reply(refusal.body, refusal.status)

    def _admit(self, headers: dict[bytes, bytes], activating: bool) -> None:
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        # Comparing hashes tells nothing about the token, however long it takes.
        if scheme != b"Bearer" or sha256(token).hexdigest() != self._token_sha256:
            raise Refusal(401, "unauthorized", "The token is not this sandbox's.")
        fence = headers.get(b"x-fence", b"")
        if not fence.isdigit() or len(fence) > 20:
            raise bad_request("X-Fence must be a number.")
        self._check_fence(int(fence))
        if not activating and not (self._active and headers.get(b"x-boot") == self._boot_id.encode()):
            raise Refusal(409, "wrong_boot", "The request is for another boot of this sandbox.")
        self._fence = int(fence)

    def _check_fence(self, fence: int) -> None:
        if fence < self._fence:
            raise Refusal(409, "fenced", "Another orchestrator has taken over this sandbox.")

    async def _route(self, connection: Connection) -> None:
        request = connection.request
        segments = request.url.partition(b"?")[0].split(b"/")
        name = b""
        if len(segments) > 2:
            name, segments[2] = segments[2], b"*"
        route = (request.method + b" " + b"/".join(segments)).decode("latin-1")
        self._admit(request.headers, route == "POST /activate")
        request.name = unquote(name)
        match route:
            case "POST /actions/*":
                body: Request = await connection.read_json(
                    "action", "environment", "secrets", "margin", "live"
                )
                # Its sender may have been replaced while the body was on its way.
                self._check_fence(int(request.headers[b"x-fence"]))
                job, live = self._jobs.submit(request.name, body), body["live"]
                del body
                await job.reply(connection, live)
            case "DELETE /actions/*":
                self._jobs.acknowledge(request.name)
                await connection.reply_empty()
            case "POST /actions/*/interrupt":
                await self._jobs.interrupt(request.name)
                await connection.reply_empty()
            case "POST /activate":
                activation: Activation = await connection.read_json("workdir", "file_size_limit", "trust")
                await self._sandbox.activate(activation)
                self._active = True
                hello: Hello = {"revision": REVISION, "version": VERSION, "boot_id": self._boot_id}
                await connection.reply(hello)
            case _ if route in ROUTES:
                module, function = ROUTES[route]
                handler = getattr(__import__(f"action_executor.{module}", fromlist=[function]), function)
                await handler(connection, self._sandbox)
            case _:
                raise Refusal(404, "no_such_route", f"This executor has no route {route}.")


def serve(token_sha256: str, spec: str) -> None:
    environment = system.original_environment()
    system.hide()
    system.return_freed_memory()
    system.keep_descriptors_from_children()
    # The kernel drops a signal sent to PID 1 from inside only if it has no handler.
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    os.chdir("/")
    # So that commands have no controlling terminal. Engines have done it already, and then it is refused.
    with system.Suppress(PermissionError):
        os.setsid()
    listener = sockets.listen(spec)
    processes.start_reaping()
    sandbox = Sandbox(environment)
    loop.spawn(Server(token_sha256, sandbox).accept(listener))
    gc.freeze()
    gc.enable()
    loop.run()
