"""The masked output of a running action, for any number of readers. None of it is stored."""

import base64
import codecs
from collections import deque
from collections.abc import Iterator
from itertools import takewhile

from pydantic_core import from_json, to_json

from orchestrator.events.signal import Signal
from orchestrator.secrets.vault import Vault

STREAMS = ("stdout", "stderr")
KEPT_BYTES = 4 << 20
_KEPT_PIECES = 10_000


class _Stream:
    def __init__(self, vault: Vault) -> None:
        self._vault, self._mask = vault, vault.masker.stream()
        self._received = self._blind = self._kept = 0
        self.pieces: deque[tuple[int, bytes]] = deque()
        """Each with the offset of its end."""
        self.end = 0

    def feed(self, offset: int, chunk: bytes) -> None:
        if offset > self._received:
            # A value may straddle either edge of a gap: drop what was held back, and a margin after.
            self.end += offset - self._received
            self._mask, self._blind, self._received = (
                self._vault.masker.stream(),
                self._vault.masker.margin,
                offset,
            )
        chunk = chunk[self._received - offset :]
        self._received += len(chunk)
        self._mask.masker = self._vault.masker
        unseen, chunk = chunk[: self._blind], chunk[self._blind :]
        self._blind -= len(unseen)
        self.end += len(self._mask.feed(unseen)) if unseen else 0
        self._add(self._mask.feed(chunk))

    def after(self, offset: int) -> list[tuple[int, bytes]]:
        return list(takewhile(lambda piece: piece[0] > offset, reversed(self.pieces)))[::-1]

    def flush(self) -> None:
        if not self._blind:
            self._add(self._mask.flush())

    def _add(self, piece: bytes) -> None:
        if piece:
            self.end += len(piece)
            self._kept += len(piece)
            self.pieces.append((self.end, piece))
            while self._kept > KEPT_BYTES or len(self.pieces) > _KEPT_PIECES:
                self._kept -= len(self.pieces.popleft()[1])


class LiveOutput:
    def __init__(self, action_id: str, vault: Vault, changed: Signal) -> None:
        self.action_id, self.changed = action_id, changed
        self.streams = {name: _Stream(vault) for name in STREAMS}
        self.pacer: Reader | None = None
        """The reader that the command waits for. Any other that falls behind skips."""
        self.whole = False

    async def feed(self, stream: str, offset: int, chunk: bytes) -> None:
        self.streams[stream].feed(offset, chunk)
        self.changed.notify()
        await self.changed.until(lambda: not (self.pacer and self.pacer.behind))

    def finish(self) -> None:
        self.whole = True
        for stream in self.streams.values():
            stream.flush()


class Reader:
    """Gives `Output` frames as JSON."""

    def __init__(self, live: LiveOutput, offsets: dict[str, int] | None = None, *, raw: bool = False) -> None:
        self._live, self._raw = live, raw
        self.offsets = dict.fromkeys(STREAMS, 0) | (offsets or {})
        self._decoders = {name: codecs.getincrementaldecoder("utf-8")("replace") for name in STREAMS}

    @property
    def behind(self) -> bool:
        return any(
            s.pieces and s.pieces[-1][0] > self.offsets[name] for name, s in self._live.streams.items()
        )

    def close(self) -> None:
        if self._live.pacer is self:
            self._live.pacer = None
            self._live.changed.notify()

    def take(self) -> list[str]:
        frames = []
        for name, stream in self._live.streams.items():
            frames += [self._frame(name, end, piece) for end, piece in stream.after(self.offsets[name])]
        if frames and self._live.pacer is self:
            self._live.changed.notify()
        return frames

    def rest(self, observation: str) -> Iterator[str]:
        """All that is left once the action has ended. What was not seen live comes from its observation."""
        yield from self.take()
        stored = {} if self._live.whole else from_json(observation)
        for name in STREAMS:
            text = stored.get(name, "").encode()
            if len(text) > self.offsets[name] and not (stored.get("truncated") and self.offsets[name]):
                yield self._frame(name, len(text), text)
            if self._decoders[name].getstate()[0]:
                yield self._frame(name, self.offsets[name], b"")

    def _frame(self, stream: str, end: int, piece: bytes) -> str:
        skipped = end - len(piece) - self.offsets[stream]
        piece = piece[max(-skipped, 0) :]
        self.offsets[stream] = end
        frame = {
            "transient": True,
            "action_id": self._live.action_id,
            "stream": stream,
            "skipped": max(skipped, 0),
        }
        if self._raw:
            frame["base64"] = base64.b64encode(piece).decode()
        else:
            frame["text"] = self._decoders[stream].decode(piece, final=not piece)
        return to_json(frame | {"offset": end - len(self._decoders[stream].getstate()[0])}).decode()
