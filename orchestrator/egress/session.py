"""One client of a sandbox's proxy port, from its first request to its close."""

import asyncio
import re
from contextlib import suppress
from typing import NamedTuple

import h11

from orchestrator.egress.authority import Authority
from orchestrator.egress.dialer import Dialer, Link
from orchestrator.egress.exchange import NoReply, exchange, has_body, upgrade_headers
from orchestrator.egress.injection import inject
from orchestrator.egress.peer import MAX_HEAD, Peer, end_to_end, header, without
from orchestrator.egress.replies import Echoes, maskable
from orchestrator.egress.rules import Binding, Destination, Listing, Refusal, Rules, Scope, split_authority
from orchestrator.egress.wire import TlsWire, Wire, pump, ready, together
from orchestrator.errors import OrchestratorError

# Longer than clients keep an idle connection, so that they are the ones to close it.
_IDLE_SECONDS = 900

_URL = re.compile(rb"(https?)://(?:[^/?#@]*@)?([^/?#@]+)([/?].*)?", re.IGNORECASE)
_TLS_HANDSHAKE = b"\x16"
_HTTP_METHOD = re.compile(rb"[A-Z]+( |\Z)")
_REPEATABLE = (b"GET", b"HEAD", b"OPTIONS")
_WHY_ALLOWED = {Listing.PUBLIC: "@public", Listing.WILDCARD: "listed by wildcard", Listing.EXACT: "listed"}


class _Origin(NamedTuple):
    to: Destination
    tls: bool


def _destination(authority: bytes, default_port: int | None) -> Destination:
    with suppress(ValueError):
        host, port = split_authority(authority.decode("ascii"))
        if port := port or default_port:
            return Destination(host, port)
    raise Refusal("The request does not name a valid host and port.", 400)


class Session:
    def __init__(
        self, wire: Wire, scope: Scope, dialer: Dialer, authority: Authority, lookups: asyncio.Semaphore
    ) -> None:
        self._client = Peer(wire, h11.SERVER)
        self._scope, self._dialer, self._authority, self._lookups = scope, dialer, authority, lookups
        # Set inside a CONNECT tunnel whose requests we read.
        self._tunnel: _Origin | None = None
        self._to: Destination | None = None
        self._link: Link | None = None
        # HTTP on that link, once a request has used it.
        self._origin: Peer | None = None
        self._origin_tls = False
        # The secrets of the request under way.
        self._used: list[Binding] = []

    async def run(self) -> None:
        """Every socket that it opened is closed when it returns or is cancelled."""
        try:
            with suppress(OSError, h11.ProtocolError):
                while await self._serve_request():
                    pass
        finally:
            self._hang_up()
        await self._client.linger()

    def is_allowed(self, rules: Rules) -> bool:
        """Whether what is under way may go on. A rotation ends nothing; a revocation does."""
        if self._to is None:
            return True
        try:
            rules.check_name(self._to)
            if self._link:
                self._dialer.check(rules, self._link.route.to, self._link.address)
        except Refusal:
            return False
        if self._client.http.our_state is h11.DONE:
            return True
        live = {b.secret for b in rules.bound_to(self._to, tls=self._origin_tls) if b.value is not None}
        return all(binding.secret in live for binding in self._used)

    async def _serve_request(self) -> bool:
        """Whether another request may follow."""
        request = None
        self._to = self._tunnel.to if self._tunnel else None
        try:
            async with asyncio.timeout(_IDLE_SECONDS):
                request = await self._client.next()
            if not isinstance(request, h11.Request):
                return False
            if len(request.target) + sum(len(name + value) for name, value in request.headers) > MAX_HEAD:
                raise h11.RemoteProtocolError("too long", 431)
            if header(request, b"transfer-encoding") and header(request, b"content-length"):
                raise h11.RemoteProtocolError("ambiguous length")
            if not has_body(request):
                await self._client.next()
            if request.method == b"CONNECT":
                return await self._connect(request)
            await self._forward(request)
            return self._client.next_cycle()
        except h11.RemoteProtocolError as error:
            message = f"The request is not valid HTTP/1.1, or its head is over {MAX_HEAD >> 10} KiB."
            refusal = Refusal(message, error.error_status_hint)
        except OrchestratorError as error:
            refusal = Refusal(str(error))
        except Refusal as error:
            refusal = error
        if self._to and refusal.status in (403, 502):
            with suppress(OrchestratorError):
                await self._scope.record(*self._to, refusal.status != 403, str(refusal))
        self._hang_up()
        bodiless = isinstance(request, h11.Request) and request.method == b"HEAD"
        await self._client.refuse(refusal, bodiless=bodiless)
        return False

    async def _connect(self, request: h11.Request) -> bool:
        if self._tunnel or has_body(request):
            raise Refusal("A CONNECT can neither be inside another nor have a body.", 400)
        self._to = to = _destination(request.target, None)
        link = await self._dial(await self._scope.rules(), to, "https", plain_requests=False)
        rules = await self._admit(link)
        await self._client.send(h11.Response(status_code=200, reason=b"Connection established", headers=[]))
        near = self._client.detach()
        if rules.bound_to(to, tls=True):
            # Other protocols, such as SSH, pass unread. In some the server speaks first.
            while near.is_quiet() and link.wire.is_quiet():
                await ready(near, link.wire)
            opening = b"" if near.is_quiet() else near.peek()
            tls = opening.startswith(_TLS_HANDSHAKE)
            if tls:
                async with asyncio.timeout(_IDLE_SECONDS):
                    near = await TlsWire(near, self._authority.server_context(to.host)).handshake()
            if tls or (_HTTP_METHOD.match(opening) and rules.bound_to(to, tls=False)):
                self._client, self._tunnel = Peer(near, h11.SERVER), _Origin(to, tls)
                return True
        await together(pump(link.wire, near), pump(near, link.wire), wait=True)
        return False

    def _address_of(self, request: h11.Request) -> tuple[_Origin, bytes, bytes]:
        """Where the request goes, its Host header and its path."""
        if url := _URL.fullmatch(request.target):
            tls = url[1].lower() == b"https"
            origin = _Origin(_destination(url[2], 443 if tls else 80), tls)
            host, path = url[2], url[3] or b""
            path = path if path.startswith(b"/") else b"/" + path
        elif self._tunnel and (request.target.startswith(b"/") or request.target == b"*"):
            host, path = header(request, b"host") or str(self._tunnel.to).encode(), request.target
            origin = _Origin(_destination(host, self._tunnel.to.port), self._tunnel.tls)
        else:
            raise Refusal("This port is a proxy. Send it CONNECT, or a full http:// URL.", 400)
        if self._tunnel and origin != self._tunnel:
            raise Refusal(f"This connection is to {self._tunnel.to}, but the request names {origin.to}.")
        return origin, host, path

    async def _forward(self, request: h11.Request) -> None:
        (to, tls), host, path = self._address_of(request)
        self._to = to
        link = self._link
        kept = self._origin is not None
        if not (link and link.route.to == to and link.wire.is_quiet()) or (kept and tls != self._origin_tls):
            scheme = "https" if tls else "http"
            link = await self._dial(await self._scope.rules(), to, scheme, plain_requests=not tls)
            kept = False
        if self._origin is None:
            wire = await self._dialer.secure(link.wire, to) if tls else link.wire
            self._origin, self._origin_tls = Peer(wire, h11.CLIENT), tls
        rules = await self._admit(link)

        headers, self._used = inject(without(end_to_end(request), b"host"), rules.bound_to(to, tls=tls))
        for binding in self._used:
            await self._scope.using(binding)
        echoes = Echoes(rules, self._used) if rules.bound_to(to, tls=True) else None
        headers = [(b"Host", host), *(maskable(request, headers) if echoes else headers)]
        headers += upgrade_headers(request)
        if link.forwards and link.route.gateway:
            path = b"http://" + host + path
            headers += link.route.gateway.credentials
        sent = h11.Request(method=request.method, target=path, headers=headers)
        try:
            await exchange(self._client, self._origin, request, sent, echoes)
        except NoReply:
            # An origin may close a kept connection just as a request sets out on it.
            if not kept or request.method not in _REPEATABLE or has_body(request):
                raise
            self._hang_up()
            return await self._forward(request)
        self._used = []
        if not self._origin.next_cycle() or self._origin.http.trailing_data[0]:
            self._hang_up()

    async def _dial(self, rules: Rules, to: Destination, scheme: str, *, plain_requests: bool) -> Link:
        self._hang_up()
        async with self._lookups:
            route = await self._dialer.route(rules, to, scheme)
        self._link = await self._dialer.connect(route, plain_requests=plain_requests)
        return self._link

    async def _admit(self, link: Link) -> Rules:
        """Judges by the rules of this moment: they may have changed since the link was dialled."""
        rules, to = await self._scope.rules(), link.route.to
        self._dialer.check(rules, to, link.address)
        await self._scope.record(*to, True, _WHY_ALLOWED[rules.listing(to)])
        return rules

    def _hang_up(self) -> None:
        if self._link:
            self._link.wire.close()
        self._link = self._origin = None
