"""Resolves a destination, judges its addresses and connects to one, directly or by the operator's proxy."""

import asyncio
import base64
import errno
import os
import socket
import ssl
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from ipaddress import ip_address, ip_network
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies_environment

import h11

from orchestrator.egress.peer import Headers, Peer
from orchestrator.egress.rules import (
    Address,
    Destination,
    Listing,
    Refusal,
    Rules,
    as_address,
    embedded,
    split_authority,
)
from orchestrator.egress.wire import TlsWire, Wire, ready

Resolver = Callable[[str], Awaitable[Sequence[str]]]

_SECONDS = 30
_SECONDS_IF_MORE_ADDRESSES = 4
_THIS_MACHINE = ("127.0.0.1", "::1", "0.0.0.0", "::")

# Apart from the loop's own threads, so that sandboxes' slow lookups cannot hold up the service.
_lookups = ThreadPoolExecutor(32, "egress-dns")


async def system_resolver(host: str) -> list[str]:
    loop = asyncio.get_running_loop()
    found = await loop.run_in_executor(_lookups, socket.getaddrinfo, host, None, 0, socket.SOCK_STREAM)
    return [str(entry[4][0]) for entry in found]


def _family(address: Address) -> socket.AddressFamily:
    return socket.AF_INET if address.version == 4 else socket.AF_INET6


def _can_bind(address: Address) -> bool:
    try:
        with socket.socket(_family(address), socket.SOCK_DGRAM) as probe:
            probe.bind((str(address), 0))
    except OSError as error:
        if error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT, errno.EINVAL):
            raise
        return False
    return True


def is_local(address: Address) -> bool:
    """Whether the address is this machine's, on any interface. No packet is sent."""
    if address.is_loopback or address.is_unspecified:
        return True
    if not _can_bind(address):
        return False
    if not _can_bind(ip_address("203.0.113.213" if address.version == 4 else "2001:db8::d5")):
        return True
    # This machine lets any address be bound (`ip_nonlocal_bind`), so ask its routes.
    with suppress(OSError), socket.socket(_family(address), socket.SOCK_DGRAM) as probe:
        probe.connect((str(address), 9))
        return ip_address(probe.getsockname()[0]) == address
    return False


def _unresolved(to: Destination) -> Refusal:
    return Refusal(f"{to.host} does not resolve. Check its spelling.", 502)


def _why(error: Exception) -> str:
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason})"
    if isinstance(error, TimeoutError):
        return "timed out"
    return (error.strerror or str(error)) if isinstance(error, OSError) else "its answer is not HTTP"


@dataclass(frozen=True)
class Gateway:
    """The operator's proxy."""

    at: Destination
    tls: bool
    credentials: Headers

    @classmethod
    def parse(cls, url: str) -> "Gateway":
        with suppress(ValueError):
            parts = urlsplit(url if "://" in url else f"http://{url}")
            user, _, authority = parts.netloc.rpartition("@")
            host, port = split_authority(authority)
            login = base64.b64encode(unquote(user if ":" in user else user + ":").encode())
            tls = parts.scheme == "https"
            if tls or parts.scheme == "http":
                credentials = [(b"Proxy-Authorization", b"Basic " + login)] if user else []
                return cls(Destination(host, port or (443 if tls else 80)), tls, credentials)
        raise Refusal("The service's HTTP_PROXY or HTTPS_PROXY is not an http:// or https:// URL.", 502)


@dataclass(frozen=True)
class Route:
    to: Destination
    # Those that passed. None did only if the name is left to the gateway to resolve.
    addresses: list[Address]
    gateway: Gateway | None
    # Whether the gateway is given the name, which its own rules may need, and not the judged address.
    by_name: bool


@dataclass
class Link:
    route: Route
    wire: Wire
    address: Address | None
    # The gateway takes plain requests on it, with absolute URLs.
    forwards: bool = False


class Dialer:
    def __init__(self, is_own: Callable[[str, int], bool], resolve: Resolver) -> None:
        self._is_own = is_own
        self._resolve = resolve
        self._proxies = getproxies_environment()

    @cached_property
    def _trust(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        # Strict from Python 3.13 on, which many companies' own authorities do not pass.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.set_alpn_protocols(["http/1.1"])
        return context

    def check(self, rules: Rules, to: Destination, address: Address | None) -> None:
        if address is None:
            if rules.check_name(to) is Listing.PUBLIC:
                raise _unresolved(to)
            return
        inner = embedded(address)
        local = any(map(is_local, dict.fromkeys((inner, address))))
        aliases = (str(address), str(inner), *(_THIS_MACHINE if local else ()))
        own = any(self._is_own(alias, to.port) for alias in aliases)
        rules.check_address(to, address, local=local, own=own)

    async def route(self, rules: Rules, to: Destination, scheme: str) -> Route:
        """Connects to nothing. Raises Refusal unless there is a way that the rules allow."""
        listing = rules.check_name(to)
        found = await self._addresses(to.host)
        gateway = self._gateway(to, found, scheme)
        if not found:
            if not gateway:
                raise _unresolved(to)
            self.check(rules, to, None)
            return Route(to, [], gateway, True)
        passed, refusals = [], []
        for address in found:
            try:
                self.check(rules, to, address)
                passed.append(address)
            except Refusal as refusal:
                refusals.append(refusal)
        if not passed:
            raise refusals[0]
        return Route(to, passed, gateway, listing is Listing.EXACT and not refusals)

    async def _addresses(self, host: str) -> list[Address]:
        if address := as_address(host):
            return [address]
        with suppress(OSError):
            async with asyncio.timeout(_SECONDS):
                found = dict.fromkeys(map(ip_address, await self._resolve(host)))
            # IPv4 first: a broken IPv6 route tends to hang, and a missing IPv4 one fails at once.
            return sorted(found, key=lambda address: address.version)[:32]
        return []

    def _gateway(self, to: Destination, addresses: list[Address], scheme: str) -> Gateway | None:
        if not (url := self._proxies.get(scheme)):
            return None
        for entry in self._proxies.get("no", "").lower().replace(",", " ").split():
            name = entry.lstrip("*.")
            if entry == "*" or any(f".{form}".endswith(f".{name}") for form in (to.host, to)):
                return None
            with suppress(ValueError):
                if any(address in ip_network(entry, strict=False) for address in addresses):
                    return None
        return Gateway.parse(url)

    async def connect(self, route: Route, *, plain_requests: bool) -> Link:
        try:
            async with asyncio.timeout(_SECONDS):
                if route.gateway:
                    return await self._through(route.gateway, route, plain_requests)
                return Link(route, *await _connect(route.addresses, route.to.port))
        except (OSError, h11.ProtocolError) as error:
            whom = "the operator's proxy" if route.gateway else route.to
            raise Refusal(f"Could not connect to {whom}: {_why(error)}.", 502) from None

    async def _through(self, gateway: Gateway, route: Route, plain_requests: bool) -> Link:
        wire, _ = await _connect(await self._addresses(gateway.at.host), gateway.at.port)
        address = route.addresses[0] if route.addresses else None
        try:
            if gateway.tls:
                wire = await self.secure(wire, gateway.at)
            if plain_requests and route.by_name:
                return Link(route, wire, address, forwards=True)
            target = str(route.to if route.by_name else Destination(str(address), route.to.port)).encode()
            peer = Peer(wire, h11.CLIENT)
            headers = [(b"Host", target), *gateway.credentials]
            await peer.send(h11.Request(method="CONNECT", target=target, headers=headers), h11.EndOfMessage())
            while not isinstance(reply := await peer.next(), h11.Response):
                pass
            if reply.status_code >= 300:
                raise Refusal(f"The operator's proxy answered {reply.status_code} for {route.to}.", 502)
            return Link(route, peer.detach(), address)
        except BaseException:
            wire.close()
            raise

    async def secure(self, wire: Wire, to: Destination) -> Wire:
        try:
            async with asyncio.timeout(_SECONDS):
                return await TlsWire(wire, self._trust, to.host).handshake()
        except ssl.SSLCertVerificationError as error:
            raise Refusal(
                f"The certificate of {to} could not be verified ({error.verify_message}), so nothing was "
                "sent. For a private authority, the operator sets SSL_CERT_FILE for the service.",
                502,
            ) from None
        except OSError as error:
            raise Refusal(f"Could not open TLS to {to}: {_why(error)}.", 502) from None


async def _connect(addresses: list[Address], port: int) -> tuple[Wire, Address]:
    if not addresses:
        raise OSError("its name does not resolve")
    for address in addresses[:-1]:
        with suppress(OSError):
            async with asyncio.timeout(_SECONDS_IF_MORE_ADDRESSES):
                return await _open(address, port), address
    return await _open(addresses[-1], port), addresses[-1]


async def _open(address: Address, port: int) -> Wire:
    sock = socket.socket(_family(address))
    try:
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        wire = Wire(sock)
        if (code := sock.connect_ex((str(address), port))) == errno.EINPROGRESS:
            await ready(wire, writing=True)
            code = sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if code:
            raise OSError(code, os.strerror(code))
        return wire
    except BaseException:
        sock.close()
        raise
