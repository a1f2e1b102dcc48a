"""Passes a reply on to the sandbox, hiding the bound values that it echoes.

A value is overwritten with as many `*`, so lengths and ranges stay true, and any other byte stays as it is.
"""

import asyncio
import zlib
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

import h11
from websockets.exceptions import WebSocketException
from websockets.frames import DATA_OPCODES, Frame
from websockets.streams import StreamReader

from orchestrator.egress.peer import Headers, Peer, end_to_end, header, tokens, without
from orchestrator.egress.rules import Binding, Refusal, Rules
from orchestrator.egress.wire import CHUNK, Wire, can_splice
from orchestrator.secrets.masking import MaskStream

# So much of a compressed reply is checked before its head is sent.
_LOOK_AHEAD = 1 << 20
# Lengths for which a splice saves more than the next request loses by connecting again.
_SPLICED = range(8 << 20, 1 << 62)
_MAX_FRAME = 16 << 20
_INFLATABLE = {b"gzip", b"x-gzip", b"deflate"}
_COMPRESSED = _INFLATABLE | {b"br", b"zstd", b"compress", b"x-compress", b"dcb", b"dcz"}


class Echoes:
    """What to hide in the replies of a bound host: every bound secret, in all its versions."""

    def __init__(self, rules: Rules, used: list[Binding]) -> None:
        self._names = frozenset(binding.secret for binding in rules.bindings)
        # The masker may lag behind a rotation, and a value that we send must be known to it.
        self._masker = rules.masker.extended(
            (binding.secret, binding.value)
            for binding in used
            if binding.value and not rules.masker.knows(binding.secret, binding.value)
        )

    def stream(self) -> MaskStream:
        return self._masker.blanking_stream(self._names)

    def hide(self, data: bytes) -> bytes:
        return self.stream().flush(data)

    def hide_headers(self, headers: Sequence[tuple[bytes, bytes]]) -> Headers:
        whole = b"\0".join(part for pair in headers for part in pair)
        parts = self.hide(whole).split(b"\0") if headers else []
        return list(zip(parts[::2], parts[1::2], strict=True))


def accepts_gzip(request: h11.Request) -> bool:
    offers = (token.replace(b" ", b"").partition(b";q=") for token in tokens(request, b"accept-encoding"))
    return any(name == b"gzip" and (not weight or weight.strip(b"0.")) for name, _, weight in offers)


def maskable(request: h11.Request, headers: Headers) -> Headers:
    """The request's headers, offering only compression that can be looked into."""
    encoding = (b"Accept-Encoding", b"gzip" if accepts_gzip(request) else b"identity")
    return [*without(headers, b"accept-encoding", b"sec-websocket-extensions"), encoding]


class _Inflater:
    def __init__(self) -> None:
        self._zlib = zlib.decompressobj(wbits=47)

    async def feed(self, data: bytes) -> AsyncIterator[bytes]:
        """In bounded pieces, however much the data expands."""
        piece = b""
        while data or len(piece) == CHUNK:
            if self._zlib.eof and data:
                self._zlib = zlib.decompressobj(wbits=47)
            try:
                piece = self._zlib.decompress(data, CHUNK)
            except zlib.error:
                raise Refusal("The reply's compression is damaged, so it cannot be masked.", 502) from None
            data = self._zlib.unused_data if self._zlib.eof else self._zlib.unconsumed_tail
            yield piece
            await asyncio.sleep(0)

    @property
    def is_whole(self) -> bool:
        return self._zlib.eof


class Reply:
    """One final reply, on its way from `origin` to `client`. With no `echoes` it is not looked at."""

    def __init__(self, origin: Peer, client: Peer, head: h11.Response, echoes: Echoes | None) -> None:
        self._origin, self._client, self._head, self._echoes = origin, client, head, echoes
        self._headers = end_to_end(head)
        # 0 if it is not known.
        self._length = int(header(head, b"content-length") or 0)
        if header(head, b"transfer-encoding"):
            self._length = 0
            self._headers = without(self._headers, b"transfer-encoding", b"content-length")
        # Read once already, and to be read again before the rest.
        self._replay: deque[bytes] = deque()
        self._trailers: Headers | None = None

    async def deliver(self, request: h11.Request) -> None:
        if not self._echoes:
            await self._send_unread(request)
        elif not self._is_compressed(request):
            await self._send_masked(self._echoes.stream())
        elif self._may_inflate(request) or not await self._send_if_clean(self._echoes.stream()):
            await self._send_inflated(self._echoes.stream())
        chunked = self._client.http.their_http_version == b"1.1"
        await self._client.send(h11.EndOfMessage(headers=self._hidden(self._trailers or []) * chunked))

    async def _send_unread(self, request: h11.Request) -> None:
        await self._send_head()
        sized = request.method != b"HEAD" and self._head.status_code in (200, 206)
        if sized and self._length in _SPLICED and can_splice(self._origin.wire, self._client.wire):
            return await self._client.splice_body(self._origin, self._length)
        while data := await self._read():
            await self._send(data)

    def _is_compressed(self, request: h11.Request) -> bool:
        head = self._head
        codings = [coding for coding in tokens(head, b"content-encoding") if coding in _COMPRESSED]
        # Nobody can inflate a range from the middle of a compressed file by itself.
        midway = head.status_code == 206 and not header(head, b"content-range").startswith(b"bytes 0-")
        if not codings or midway or request.method == b"HEAD" or head.status_code in (204, 304):
            return False
        if len(codings) > 1 or codings[0] not in _INFLATABLE:
            names = b", ".join(codings[:4]).decode()
            raise Refusal(f"The host replied in {names}, which was not asked for and cannot be masked.", 502)
        return True

    def _may_inflate(self, request: h11.Request) -> bool:
        """Whether it is long or live, and the client would inflate it anyway."""
        if header(self._head, b"content-type").startswith(b"text/event-stream"):
            return True
        long = not 0 < self._length <= _LOOK_AHEAD
        return long and accepts_gzip(request) and self._head.status_code != 206

    async def _send_masked(self, stream: MaskStream) -> None:
        await self._send_head()
        while data := await self._read():
            await self._send(stream.feed(data))
        await self._send(stream.flush())

    async def _send_inflated(self, stream: MaskStream) -> None:
        self._headers = without(self._headers, b"content-encoding", b"content-length")
        await self._send_head()
        inflater = _Inflater()
        empty = True
        while data := await self._read():
            empty = False
            async for piece in inflater.feed(data):
                await self._send(stream.feed(piece))
        if not (empty or inflater.is_whole):
            raise Refusal("The reply's compressed body is cut short.", 502)
        await self._send(stream.flush())

    async def _send_if_clean(self, stream: MaskStream) -> bool:
        """Sends the compressed bytes as they are, each once what it inflates to is known to hold no value.

        False if one turns up before anything is sent. Later than that, the reply can only be broken off.
        """
        inflater = _Inflater()
        held: deque[tuple[bytes, int]] = deque()
        held_bytes = inflated = cleared = 0
        begun = False
        while True:
            data = await self._read()
            async for piece in inflater.feed(data):
                inflated += len(piece)
                cleared += len(stream.feed(piece))
            if not data:
                cleared += len(stream.flush())
            held.append((data, inflated))
            held_bytes += len(data)
            if stream.found or held_bytes > 4 * _LOOK_AHEAD:
                if begun:
                    raise Refusal("A compressed reply holds a secret.", 502)
                self._replay.extend(data for data, _ in held)
                return False
            if not begun and (not data or held_bytes > _LOOK_AHEAD):
                begun = True
                await self._send_head()
            while begun and held and held[0][1] <= cleared:
                held_bytes -= len(held[0][0])
                await self._send(held.popleft()[0])
            if not data:
                return True

    async def _read(self) -> bytes:
        if self._replay:
            return self._replay.popleft()
        while self._trailers is None:
            try:
                event = await self._origin.next()
            except (OSError, h11.RemoteProtocolError):
                raise Refusal("The host broke off its reply.", 502) from None
            if isinstance(event, h11.EndOfMessage):
                self._trailers = event.headers.raw_items()
            elif isinstance(event, h11.Data) and event.data:
                return event.data
        return b""

    async def _send(self, data: bytes) -> None:
        # An empty chunk would end the body.
        if data:
            await self._client.send(h11.Data(data))

    async def _send_head(self) -> None:
        head = self._head
        reason = self._echoes.hide(head.reason) if self._echoes else head.reason
        headers = self._hidden(self._headers)
        if self._client.http.their_state is h11.SEND_BODY:
            # An early reply: the rest of the request may never be read.
            headers = [*headers, (b"Connection", b"close")]
        await self._client.send(h11.Response(status_code=head.status_code, reason=reason, headers=headers))

    def _hidden(self, headers: Headers) -> Headers:
        return self._echoes.hide_headers(headers) if self._echoes else headers


async def pump_frames(origin: Wire, client: Wire, echoes: Echoes) -> None:
    """A WebSocket's messages to the sandbox, each masked across its fragments."""
    reader = StreamReader()
    message = echoes.stream()
    with suppress(OSError, ValueError, WebSocketException):
        while True:
            parser = Frame.parse(reader.read_exact, mask=False, max_size=_MAX_FRAME)
            try:
                while True:
                    next(parser)
                    if not (data := await origin.receive()):
                        raise ConnectionResetError
                    reader.feed_data(data)
            except StopIteration as parsed:
                frame: Frame = parsed.value
            payload = bytes(frame.data)
            if frame.opcode not in DATA_OPCODES:
                payload = echoes.hide(payload)
            elif frame.fin:
                payload, message = message.flush(payload), echoes.stream()
            else:
                payload = message.feed(payload)
            await client.send(Frame(frame.opcode, payload, frame.fin).serialize(mask=False))
    await client.finish()
