"""The proxy that every sandbox's traffic goes through."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import h11

from orchestrator.egress.authority import Authority, operator_roots
from orchestrator.egress.dialer import Dialer, Resolver, system_resolver
from orchestrator.egress.peer import Peer
from orchestrator.egress.rules import Refusal, Scope
from orchestrator.egress.session import Session
from orchestrator.egress.wire import Wire

__all__ = ["MAX_CONNECTIONS", "Proxy", "Scope"]

# For each sandbox.
MAX_CONNECTIONS = 512
_MAX_LOOKUPS = 8


@dataclass
class _Clients:
    """One scope's sessions, each with the deadline that ends it and the event of its close."""

    sessions: dict[Session, tuple[asyncio.Timeout, asyncio.Event]] = field(default_factory=dict)
    lookups: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_MAX_LOOKUPS))


class Proxy:
    def __init__(
        self, authority: Authority, *, is_own: Callable[[str, int], bool], resolve: Resolver | None = None
    ) -> None:
        """`is_own(address, port)` names the service's own endpoints, which never pass.

        For any address of this machine it is also asked about 127.0.0.1, ::1, 0.0.0.0 and ::.
        """
        self._authority = authority
        self.operator_roots = operator_roots()
        self.trust = authority.certificate_pem + self.operator_roots
        """The authorities that a sandbox may need to trust, beside its image's."""
        self._dialer = Dialer(is_own, resolve or system_resolver)
        self._clients: dict[int, _Clients] = {}

    async def serve(self, sock: socket.socket, scope: Scope) -> None:
        """Owns the socket. However this ends, the socket and its upstream are closed by then."""
        with sock, suppress(OSError):
            if sock.family != socket.AF_UNIX:
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            clients = self._clients.setdefault(id(scope), _Clients())
            if len(clients.sessions) >= MAX_CONNECTIONS:
                message = f"This sandbox already has {MAX_CONNECTIONS} connections open. Close some."
                return await Peer(Wire(sock), h11.SERVER).refuse(Refusal(message, 503))
            session = Session(Wire(sock), scope, self._dialer, self._authority, clients.lookups)
            closed = asyncio.Event()
            try:
                async with asyncio.timeout(None) as deadline:
                    clients.sessions[session] = deadline, closed
                    await session.run()
            finally:
                closed.set()
                del clients.sessions[session]
                if not clients.sessions:
                    del self._clients[id(scope)]

    async def recheck(self, scope: Scope) -> None:
        """Closes the scope's connections that its rules no longer allow, or that use a revoked secret."""
        if not (clients := self._clients.get(id(scope))):
            return
        rules = await scope.rules()
        ending = [ends for session, ends in clients.sessions.items() if not session.is_allowed(rules)]
        for deadline, _ in ending:
            if not deadline.expired():
                deadline.reschedule(0)
        for _, closed in ending:
            await closed.wait()
