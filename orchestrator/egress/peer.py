"""HTTP/1.1 on a wire. h11 parses and frames both sides, so no message is passed on as it was read."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import cast

import h11

from orchestrator.egress.rules import Refusal
from orchestrator.egress.wire import Wire, splice

MAX_HEAD = 64 << 10

Headers = list[tuple[bytes, bytes]]
Message = h11.Request | h11.Response | h11.InformationalResponse

_HOP_BY_HOP = frozenset(
    (b"connection", b"keep-alive", b"proxy-authorization", b"proxy-connection", b"te", b"upgrade")
)
_FRAMING = frozenset((b"content-length", b"transfer-encoding", b"content-encoding", b"host"))


def header(message: Message, name: bytes) -> bytes:
    return b",".join(value for key, value in message.headers if key == name)


def tokens(message: Message, name: bytes) -> list[bytes]:
    return [token for part in header(message, name).lower().split(b",") if (token := part.strip())]


def without(headers: Sequence[tuple[bytes, bytes]], *names: bytes) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in names]


def end_to_end(message: Message) -> Headers:
    """The headers that a proxy passes on."""
    named = set(tokens(message, b"connection")) - _FRAMING
    return without(message.headers.raw_items(), *_HOP_BY_HOP, *named)


class Peer:
    def __init__(self, wire: Wire, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.wire = wire
        self.http = h11.Connection(role, max_incomplete_event_size=MAX_HEAD)

    async def next(self) -> h11.Event:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.wire.receive())
        assert isinstance(event, h11.Event)
        return event

    async def send(self, *events: h11.Event) -> None:
        parts = [part for event in events for part in self.http.send_with_data_passthrough(event) or ()]
        await self.wire.send(b"".join(parts))

    async def splice_body(self, source: "Peer", length: int) -> None:
        """Sends a body of that length which `source` is about to receive. That one is then of no more use."""
        begun = source.http.trailing_data[0][:length]
        await self.wire.send(begun)
        if await splice(source.wire, self.wire, length - len(begun)):
            raise ConnectionResetError
        # h11 only counts what is passed through, so anything of that length will do.
        self.http.send_with_data_passthrough(h11.Data(cast(bytes, range(length))))

    def next_cycle(self) -> bool:
        """Whether the connection can take another request."""
        if reusable := self.http.our_state is self.http.their_state is h11.DONE:
            self.http.start_next_cycle()
        return reusable

    def detach(self) -> Wire:
        """The wire, for what follows a CONNECT or an upgrade."""
        self.wire.unread = self.http.trailing_data[0] + self.wire.unread
        return self.wire

    async def refuse(self, refusal: Refusal, *, bodiless: bool = False) -> None:
        """Once a reply has begun, only the closed connection can tell."""
        if self.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            return
        # Clients show no body for a CONNECT, but most show the reason.
        text = re.sub(r"[^ -~]", "?", f"Sandbox proxy: {refusal}").encode()
        headers = [
            (b"Content-Type", b"text/plain"),
            (b"Content-Length", b"%d" % (len(text) + 1)),
            (b"Connection", b"close"),
        ]
        head = h11.Response(status_code=refusal.status, reason=text, headers=headers)
        await self.send(head, h11.Data(b"" if bodiless else text + b"\n"), h11.EndOfMessage())

    async def linger(self) -> None:
        """Closing with a request unread would reset the connection, and could take the reply with it."""
        with suppress(OSError):
            async with asyncio.timeout(5):
                await self.wire.finish()
                while await self.wire.receive():
                    pass
