"""What a sandbox may reach, and with which secrets. Only decisions: nothing here does I/O."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property, lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import NamedTuple, Protocol

from orchestrator.errors import InvalidRequest
from orchestrator.secrets.masking import Masker

PUBLIC = "@public"

Address = IPv4Address | IPv6Address

_AUTHORITY = re.compile(r"(?:\[(?P<v6>[0-9a-fA-F:.]+)\]|(?P<host>[^:\[\]]+))(?::(?P<port>[0-9]{1,5}))?")
# The last label is no number, since resolvers read `2130706433` and `0x7f.1` as addresses.
_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*(?!(?:[0-9]+|0x[0-9a-f]*)\Z)[a-z0-9_-]{1,63}")
_NAT64 = ip_network("64:ff9b::/96")
_IPV6_UNICAST = ip_network("2000::/3")
# Python calls these global, in some versions or in all. The last is Azure's platform endpoint.
_NOT_PUBLIC = tuple(map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32")))


class Refusal(Exception):
    """The proxy's own answer to a request. The message is one line, for the agent and its user."""

    def __init__(self, message: str, status: int = 403) -> None:
        super().__init__(message)
        self.status = status


class Destination(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"{bracketed(self.host)}:{self.port}"


def bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def as_address(host: str) -> Address | None:
    with suppress(ValueError):
        return ip_address(host)
    return None


def split_authority(text: str) -> tuple[str, int | None]:
    """The host, in its one spelling, and the port if there is one. Raises ValueError."""
    match = _AUTHORITY.fullmatch(text)
    if not match:
        raise ValueError("not a host")
    port = int(match["port"]) if match["port"] else None
    if port is not None and not 0 < port < 65536:
        raise ValueError("not a port")
    if match["v6"]:
        return str(IPv6Address(match["v6"])), port
    host = match["host"].lower().removesuffix(".")
    return (host if len(host) <= 253 and _NAME.fullmatch(host) else str(IPv4Address(host))), port


class Listing(IntEnum):
    """How closely the rules name a destination."""

    NONE = 0
    PUBLIC = 1
    WILDCARD = 2
    EXACT = 3


class Entry(NamedTuple):
    host: str
    port: int | None
    wildcard: bool
    plain: bool

    def listing(self, to: Destination) -> Listing:
        if self.port not in (None, to.port):
            return Listing.NONE
        if self.host == PUBLIC:
            return Listing.PUBLIC
        if self.wildcard:
            return Listing.WILDCARD if to.host.endswith("." + self.host) else Listing.NONE
        return Listing.EXACT if to.host == self.host else Listing.NONE


@lru_cache(maxsize=16384)
def parse_entry(text: str) -> Entry:
    if text == PUBLIC:
        return Entry(PUBLIC, None, False, False)
    scheme, separator, rest = text.lower().rpartition("://")
    if separator and scheme not in ("http", "https"):
        raise ValueError("not a web scheme")
    rest = rest.removesuffix("/") if scheme else rest
    wildcard = rest.startswith("*.")
    rest = rest.removeprefix("*.")
    host, port = split_authority(bracketed(rest) if as_address(rest) else rest)
    if wildcard and as_address(host):
        raise ValueError("an address has no subdomains")
    return Entry(host, port, wildcard, scheme == "http")


def check_destinations(entries: Iterable[str], *, binding: bool = False) -> None:
    """For a profile's `network.allow`, or with `binding` for a secret's `hosts`."""
    for text in entries:
        if binding and text == PUBLIC:
            raise InvalidRequest(
                f"A secret cannot be bound to {PUBLIC}: anyone could receive it. Name its hosts."
            )
        with suppress(ValueError):
            parse_entry(text)
            if binding or "://" not in text:
                continue
        other = "http://example.com (to allow plain HTTP)" if binding else f"{PUBLIC}, with no scheme"
        raise InvalidRequest(
            f"{text!r} is not a destination. Write example.com, *.example.com, example.com:8443, an IP "
            f"address or {other}. Leave out any path, and write an international name in its xn-- form."
        )


@dataclass(frozen=True)
class Binding:
    secret: str
    version: int
    placeholder: str
    # None once it is revoked or has expired.
    value: str | None = field(repr=False)
    hosts: tuple[str, ...]

    def covers(self, to: Destination, *, tls: bool) -> bool:
        return any(entry.listing(to) and (tls or entry.plain) for entry in map(parse_entry, self.hosts))


@dataclass(frozen=True)
class Rules:
    profile: str
    allow: tuple[str, ...]
    bindings: tuple[Binding, ...]
    masker: Masker

    @cached_property
    def entries(self) -> tuple[Entry, ...]:
        bound = (host for binding in self.bindings for host in binding.hosts)
        return tuple(map(parse_entry, (*self.allow, *bound)))

    def listing(self, to: Destination) -> Listing:
        return max((entry.listing(to) for entry in self.entries), default=Listing.NONE)

    def bound_to(self, to: Destination, *, tls: bool) -> list[Binding]:
        return [binding for binding in self.bindings if binding.covers(to, tls=tls)]

    def check_name(self, to: Destination) -> Listing:
        """Comes before any lookup, since a DNS query can itself carry data out."""
        if listing := self.listing(to):
            return listing
        raise Refusal(f"{to} is not allowed by this sandbox's network policy. {self._how_to_allow(to)}")

    def check_address(self, to: Destination, address: Address, *, local: bool, own: bool) -> None:
        """`to` resolved to `address`, which may be `local` to this machine, or one of our `own` services."""
        listing = self.check_name(to)
        inner = embedded(address)
        if own:
            raise Refusal(f"{to} belongs to the sandbox service itself, which no profile can allow.")
        if inner.is_unspecified or inner.is_multicast:
            raise Refusal(f"{to} is not the address of one host, so no profile can allow it.")
        listed = Listing.EXACT in (listing, self.listing(Destination(str(address), to.port)))
        if not listed and (local or not is_public(address)):
            raise Refusal(
                f"{to} has a loopback, private or link-local address, so it must be listed by its exact "
                f"name or address. {self._how_to_allow(to)}"
            )

    def _how_to_allow(self, to: Destination) -> str:
        entry = bracketed(to.host) if to.port in (80, 443) else to
        return f"The user can add {entry} to network.allow in profile {self.profile}, or pass --allow {entry}"


def embedded(address: Address) -> Address:
    """The IPv4 address that an IPv4-mapped, NAT64 or 6to4 address leads to; any other as it is."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[12:])
    return address.ipv4_mapped or address.sixtofour or address


def is_public(address: Address) -> bool:
    address = embedded(address)
    if isinstance(address, IPv6Address) and address not in _IPV6_UNICAST:
        return False
    return address.is_global and not address.is_multicast and not any(address in net for net in _NOT_PUBLIC)


class Scope(Protocol):
    """One sandbox, as the proxy sees it. The proxy tells scopes apart by identity."""

    async def rules(self) -> Rules:
        """Asked for every request, so it must be cheap."""

    async def record(self, host: str, port: int, allowed: bool, reason: str) -> None:
        """Told of every decision, repeats included, and of allowed hosts that failed."""

    async def using(self, binding: Binding) -> None:
        """Awaited before a value leaves. Raises OrchestratorError to refuse."""
