"""Serves a sandbox's port at a host name that has a token as its first label.

So each preview is an origin of its own, on which nothing of the API is served.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from ipaddress import ip_address
from typing import TYPE_CHECKING

import h11
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from orchestrator.api import sockets
from orchestrator.api.services import Services
from orchestrator.api.sockets import PER_HOP, Headers, first_of, keep_checking
from orchestrator.api.streaming import until_disconnect
from orchestrator.conversations import channels, previews
from orchestrator.errors import InvalidRequest, SandboxFailed, Unauthorized
from orchestrator.secrets.masking import MaskStream

if TYPE_CHECKING:
    from orchestrator.api.forwarding import Forwarder

_HOST = re.compile(rb"(%b)\." % previews.TOKEN.encode(), re.IGNORECASE)
_COOKIE_DOMAIN = re.compile(rb";\s*domain\s*=[^;]*", re.IGNORECASE)
# Each would reach beyond this preview's origin, or tell other sites its address.
_NOT_FROM_SANDBOX = (b"clear-site-data", b"alt-svc", b"strict-transport-security", b"referrer-policy")
_OUR_HEADERS = ((b"referrer-policy", b"same-origin"), (b"origin-agent-cluster", b"?1"))
# A replica learns by this which preview a WebSocket is for, since its client library sets Host itself.
FORWARDED_HOST = b"x-sandbox-host"


def address(request: Request, services: Services) -> str:
    """The URL of previews, with * for the token."""
    if configured := services.context.settings.preview_url:
        return configured.rstrip("/") + "/"
    host = request.url.hostname or ""
    with suppress(ValueError):
        host = "localhost" if ip_address(host).is_loopback else host
    if host != "localhost":
        raise InvalidRequest(
            "Previews need host names of their own. Point a wildcard name at the service, and set "
            "preview_url, such as https://*.preview.example.com. Or use `sandboxctl port`."
        )
    return f"http://*.localhost:{request.url.port or 80}/"


def _host(scope: Scope) -> bytes:
    headers: dict[bytes, bytes] = dict(scope["headers"])
    return headers.get(FORWARDED_HOST) or headers.get(b"host", b"")


def token_of(scope: Scope) -> str | None:
    found = _HOST.match(_host(scope))
    return found[1].decode().lower() if found else None


async def serve(
    services: Services, forwarder: "Forwarder | None", token: str, scope: Scope, receive: Receive, send: Send
) -> None:
    context = services.context

    async def admit() -> previews.Admission:
        admission = await previews.admit(context, token)
        await context.catalog.refresh()
        try:
            services.keys.check(admission.issuer)
        except Unauthorized:
            raise previews.unknown() from None
        return admission

    admission = await admit()
    if forwarder and await forwarder.forward(admission.conversation_id, scope, receive, send):
        return
    async with services.conversations.use(admission.issuer, admission.conversation_id) as held:
        if held.record.key != admission.workspace:
            raise previews.unknown()
        async with channels.port(held, admission.port) as stream:

            def blanking() -> MaskStream:
                return context.vault.masker.blanking_stream(channels.EVERY_SECRET)

            inner = b"localhost:%d" % admission.port
            headers = _inwards(services, scope, inner)
            if scope["type"] == "websocket":
                work = sockets.relay(
                    f"ws://{inner.decode()}",
                    headers,
                    scope,
                    receive,
                    send,
                    stream=stream,
                    mask=lambda data: blanking().flush(data),
                )
                return await first_of(work, keep_checking(admit))
            async with channels.streams(stream) as ends:
                await first_of(
                    _Exchange(*ends, blanking).run(headers, scope, receive, send), keep_checking(admit)
                )


def _is_our_key(services: Services, authorization: bytes) -> bool:
    try:
        services.keys.authenticate(authorization.decode("latin-1").partition(" ")[2].strip())
    except Unauthorized:
        return False
    return True


def _inwards(services: Services, scope: Scope, inner: bytes) -> Headers:
    """The request as a browser on the sandbox's own machine would send it, which dev servers insist on."""
    own = re.compile(rb"^https?://%b(?=/|$)" % re.escape(_host(scope)), re.IGNORECASE)
    # Secrets could not be found in a compressed reply.
    headers = [(b"host", inner), (b"accept-encoding", b"identity")]
    for name, value in scope["headers"]:
        if name in (b"origin", b"referer"):
            headers.append((name, own.sub(b"http://" + inner, value)))
        elif not (
            name in (b"host", b"accept-encoding", b"forwarded", b"proxy-authorization", *PER_HOP)
            or name.startswith((b"x-forwarded-", b"x-sandbox-"))
            or (name == b"authorization" and _is_our_key(services, value))
        ):
            headers.append((name, value))
    return headers


def _outwards(headers: Headers, port: bytes, blanking: Callable[[], MaskStream]) -> Headers:
    own = re.compile(rb"^https?://(localhost|127\.0\.0\.1|0\.0\.0\.0):%b(/+|$)" % port)
    kept = list(_OUR_HEADERS)
    for name, value in headers:
        if name == b"location":
            value = own.sub(b"/", value)
        elif name == b"set-cookie":
            value = _COOKIE_DOMAIN.sub(b"", value)
        if name not in (*PER_HOP, *_NOT_FROM_SANDBOX):
            kept.append((name, blanking().flush(value)))
    return kept


class _Exchange:
    """One request and its reply. Either body streams, whether or not the other has ended."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, blanking: Callable[[], MaskStream]
    ) -> None:
        self._reader, self._writer, self._blanking = reader, writer, blanking
        self._http = h11.Connection(h11.CLIENT)

    async def _write(self, event: h11.Event) -> None:
        data = self._http.send(event) or b""
        if not self._writer.transport.is_closing():
            self._writer.write(data)
            with suppress(OSError):  # The server may have answered without reading it all.
                await self._writer.drain()

    async def _events(self) -> AsyncIterator[object]:
        while not isinstance(event := self._http.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                self._http.receive_data(await self._reader.read(256 << 10))
            else:
                yield event

    async def run(self, headers: Headers, scope: Scope, receive: Receive, send: Send) -> None:
        async def upload() -> None:
            async for chunk in Request(scope, receive).stream():
                await self._write(h11.Data(chunk))
            await self._write(h11.EndOfMessage())
            await until_disconnect(receive)

        chunked = [header for header in scope["headers"] if header[0] == b"transfer-encoding"]
        port = dict(headers)[b"host"].rpartition(b":")[2]
        try:
            target = sockets.request_target(scope)
            await self._write(
                h11.Request(method=scope["method"], target=target, headers=[*headers, *chunked])
            )
            await first_of(upload(), self._download(port, send))
        except h11.LocalProtocolError:
            raise InvalidRequest("This request is not valid HTTP/1.1.") from None
        except (h11.RemoteProtocolError, OSError):
            raise SandboxFailed(f"The server on port {port.decode()} gave no whole HTTP reply.") from None

    async def _download(self, port: bytes, send: Send) -> None:
        body = self._blanking()
        async for event in self._events():
            if isinstance(event, h11.Response):
                headers = _outwards(event.headers, port, self._blanking)
                await send({"type": "http.response.start", "status": event.status_code, "headers": headers})
            elif isinstance(event, h11.Data):
                shown = body.feed(bytes(event.data))
                await send({"type": "http.response.body", "body": shown, "more_body": True})
            elif not isinstance(event, h11.InformationalResponse):
                raise ConnectionError
        await send({"type": "http.response.body", "body": body.flush()})
