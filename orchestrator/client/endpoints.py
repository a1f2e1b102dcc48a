"""Which server to call, and with which key: arguments first, then variables, then config.toml."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote, urlsplit

from orchestrator import locations
from orchestrator.client.local import Address, LocalServer
from orchestrator.errors import ConfigError

if TYPE_CHECKING:
    from ssl import SSLContext


class Url:
    def __init__(self, text: str) -> None:
        try:
            parts = urlsplit(text.strip())
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.username or parts.query:
                raise ValueError
            self.port = parts.port or (443 if parts.scheme == "https" else 80)
            parts.hostname.encode("idna")  # As the resolver will.
            self.authority = parts.netloc.encode("idna")
        except ValueError:
            raise ConfigError(
                "The server's URL must look like http://127.0.0.1:8750 or https://example.com/sandboxes."
            ) from None
        self.scheme, self.host = parts.scheme, parts.hostname
        self.prefix = quote(parts.path.rstrip("/"), safe="/%")

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority.decode()}{self.prefix}"

    def names(self, other: "Url") -> bool:
        return str(self).replace("//localhost:", "//127.0.0.1:") == str(other)

    @cached_property
    def proxy(self) -> tuple[str, tuple[str, str] | None] | None:
        """URL and credentials of the environment's proxy, which could not reach our loopback."""
        try:
            loopback = ip_address(self.host).is_loopback or ip_address(self.host).is_unspecified
        except ValueError:
            loopback = self.host == "localhost"
        if loopback:
            return None
        from urllib.request import getproxies, proxy_bypass

        named = getproxies().get(self.scheme) or getproxies().get("all")
        if not named or proxy_bypass(self.authority.decode()):
            return None
        parts = urlsplit(named if "://" in named else f"http://{named}")
        auth = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", auth

    @cached_property
    def tls(self) -> "SSLContext | None":
        if self.scheme == "http":
            return None
        import httpx

        return httpx.create_ssl_context()


@dataclass
class Endpoint:
    url: Url
    key: str | None = field(repr=False)
    local: Address | None = None
    """The local server's process, if this is its address."""

    def __post_init__(self) -> None:
        self.headers = [(b"Host", self.url.authority)]
        if key := (self.key or "").strip():
            if not (key.isascii() and key.isprintable()):
                raise ConfigError("The API key has a character that no key has. Copy it again.")
            self.headers.append((b"Authorization", b"Bearer " + key.encode()))


class Locator:
    """Asked again for each new connection, since a local server may have moved."""

    def __init__(self, url: str | None, api_key: str | None) -> None:
        saved = {} if url and api_key else locations.read_config()

        def variable(name: str) -> str | None:
            return os.environ.get(locations.ENV_PREFIX + name.upper())

        def setting(name: str) -> str | None:
            value = variable(name) or saved.get(name)
            return str(value) if value else None

        url = url or setting("url")
        self.url = Url(url) if url else None
        self.server = LocalServer(
            Path(setting("state_dir") or locations.default_state_dir()), setting("exit_when_idle")
        )
        # A saved key belongs to the saved URL, or to the local server if none is saved.
        given, saved_key = api_key or variable("api_key"), setting("api_key")
        self._local_key = given or saved_key
        self._named = None
        if self.url:
            is_saved = "url" in saved and str(Url(str(saved["url"]))) == str(self.url)
            self._named = Endpoint(self.url, given or (saved_key if is_saved else None))

    def find(self) -> Endpoint | None:
        """None if the local server has to be started first."""
        if self._named and self._named.key:
            return self._named
        if (address := self.server.find()) and (self.url is None or self.url.names(Url(address.url))):
            return self.at(address)
        return self._named

    def at(self, address: Address) -> Endpoint:
        return Endpoint(Url(address.url), self._local_key or self.server.key(), address)
