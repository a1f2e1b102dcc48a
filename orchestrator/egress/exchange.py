"""One request and its reply, each streamed while the other is."""

from contextlib import suppress

import h11

from orchestrator.egress.peer import Headers, Peer, end_to_end, header, tokens
from orchestrator.egress.replies import Echoes, Reply, pump_frames
from orchestrator.egress.rules import Refusal
from orchestrator.egress.wire import pump, together


class NoReply(Refusal):
    """The origin closed the connection, or broke it, without beginning a reply."""


def upgrade_headers(message: h11.Request | h11.InformationalResponse) -> Headers:
    """WebSocket is the one upgrade whose replies can be masked. A request for another stays HTTP/1.1."""
    if tokens(message, b"upgrade") == [b"websocket"]:
        return [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]
    return []


def has_body(request: h11.Request) -> bool:
    return bool(header(request, b"transfer-encoding") or int(header(request, b"content-length") or 0))


async def exchange(
    client: Peer, origin: Peer, asked: h11.Request, sent: h11.Request, echoes: Echoes | None
) -> None:
    await together(_download(client, origin, asked, echoes), _upload(client, origin, sent), wait=False)
    if client.http.our_state is h11.SWITCHED_PROTOCOL:
        near, far = client.detach(), origin.detach()
        await together(
            pump_frames(far, near, echoes) if echoes else pump(far, near), pump(near, far), wait=True
        )


async def _upload(client: Peer, origin: Peer, request: h11.Request) -> None:
    event: h11.Event = request
    while True:
        try:
            await origin.send(event)
        except OSError:
            # An origin may answer early and stop reading. Its reply still counts.
            return
        if isinstance(event, h11.EndOfMessage):
            break
        event = await client.next() if client.http.their_state is h11.SEND_BODY else h11.EndOfMessage()
    # The origin learns that the client has left, as it would with no proxy between them.
    if not client.http.trailing_data[0]:
        with suppress(OSError):
            client.wire.unread = await client.wire.receive()
        if not client.wire.unread:
            await origin.wire.finish()


async def _download(client: Peer, origin: Peer, request: h11.Request, echoes: Echoes | None) -> None:
    while True:
        try:
            head = await origin.next()
        except (OSError, h11.RemoteProtocolError):
            head = h11.ConnectionClosed()
        if isinstance(head, h11.Response):
            return await Reply(origin, client, head, echoes).deliver(request)
        if not isinstance(head, h11.InformationalResponse):
            raise NoReply("The host closed the connection, or its reply is not valid HTTP/1.1.", 502)
        headers = end_to_end(head)
        headers = (echoes.hide_headers(headers) if echoes else headers) + upgrade_headers(head)
        if request.http_version == b"1.1":
            await client.send(h11.InformationalResponse(status_code=head.status_code, headers=headers))
        if head.status_code == 101:
            return
