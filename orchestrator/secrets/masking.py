"""Hides secret values, and their usual encodings, in text and in streams."""

import re
from collections.abc import Iterable
from functools import reduce

from orchestrator.errors import InvalidRequest
from orchestrator.models.secrets import MAX_BYTES, MIN_LENGTH
from orchestrator.secrets.mask_colours import ALLOWANCE, ESCAPE, Uncoloured, has_codes
from orchestrator.secrets.mask_forms import CONTEXT, Forms, Index, Span, base64_forms, literal_forms

MARKER = re.compile(r"\[masked:([^\[\]\s]{1,128})\]")

# Each index costs a pass over the data, and merging costs a rebuild. With fewer forms, that is quick.
_SMALL_INDEX = 1024


def check_maskable(value: str) -> None:
    if len(value.strip()) < MIN_LENGTH:
        raise InvalidRequest(
            f"A secret needs at least {MIN_LENGTH} characters, not counting white space around it: masking "
            "a shorter one would hide ordinary output. Use a longer value, or a profile's `env`."
        )
    if re.search("[\0\ud800-\udfff]", value):
        raise InvalidRequest("A secret must be UTF-8 text with no NUL. Store binary data as base64.")
    if len(value.encode()) > MAX_BYTES:
        raise InvalidRequest(f"A secret may have at most {MAX_BYTES} bytes. Split it into several.")


def _merged(older: Forms, newer: Forms) -> Forms:
    both = {form: tuple(dict.fromkeys(newer[form] + older[form])) for form in newer.keys() & older.keys()}
    return older | newer | both


class Masker:
    """Immutable, so it can be shared between tasks and threads."""

    def __init__(self, indexes: tuple[Index, ...] = ()) -> None:
        self._indexes = indexes
        # The bytes needed on each side of a cut to recognise a value across it.
        self.margin: int = max((index.longest + CONTEXT + ALLOWANCE for index in indexes), default=0)

    def extended(self, pairs: Iterable[tuple[str, str]]) -> "Masker":
        """A masker that also hides these (name, value) pairs, each of which passed `check_maskable`."""
        literal: Forms = {}
        encoded: Forms = {}
        for name, value in pairs:
            names, value = (name,), value.strip()
            for forms, found in ((literal, literal_forms(value)), (encoded, base64_forms(value))):
                for form in found:
                    known = forms.get(form, ())
                    if name not in known:
                        forms[form] = names + known
        if not literal:
            return self
        kept = list(self._indexes)
        if kept and kept[-1].size < _SMALL_INDEX:
            last = kept.pop()
            literal, encoded = _merged(last.literal, literal), _merged(last.encoded, encoded)
        return Masker((*kept, Index(literal, encoded)))

    @property
    def is_scattered(self) -> bool:
        """Whether it has been extended so often that `gathered` is worth its cost."""
        return len(self._indexes) > 2

    def gathered(self) -> "Masker":
        """The same values, found in one pass. With many, this is work for a thread."""
        literal = reduce(_merged, (index.literal for index in self._indexes))
        return Masker((Index(literal, reduce(_merged, (index.encoded for index in self._indexes))),))

    def knows(self, name: str, value: str) -> bool:
        form = value.strip().encode()
        return any(name in index.literal.get(form, ()) for index in self._indexes)

    def mask(self, data: bytes) -> bytes:
        return self.mask_slice(data, 0, len(data))

    def mask_text(self, text: str) -> str:
        if not self._indexes or len(text) < MIN_LENGTH:
            return text
        data = text.encode("utf-8", "surrogatepass")
        if not (spans := self.spans(data)):
            return text
        return _Writer(0).write(data, spans, len(data)).decode("utf-8", "surrogatepass")

    def mask_slice(self, data: bytes, start: int, end: int) -> bytes:
        """data[start:end], masked. A value that crosses either edge is replaced as far as it is inside."""
        if start >= end:
            return b""
        first = max(start - self.margin, 0)
        data = bytes(data[first : end + self.margin])
        return _Writer(start - first).write(data, self.spans(data), end - first)

    def stream(self) -> "MaskStream":
        return MaskStream(self)

    def blanking_stream(self, names: frozenset[str]) -> "MaskStream":
        """A stream that keeps every length and offset: it overwrites these secrets alone, with `*`."""
        return MaskStream(self, names)

    def spans(self, data: bytes) -> list[Span]:
        """Where values are: in order, and the longest first of those that start together."""
        spans = self._exact_spans(data)
        if self._indexes and has_codes(data):
            plain = Uncoloured(data)
            spans += [
                (plain.place(start), plain.place(end - 1) + 1, names)
                for start, end, names in self._exact_spans(plain.text)
            ]
        spans.sort(key=lambda span: (span[0], -span[1]))
        return spans

    def _exact_spans(self, data: bytes) -> list[Span]:
        return [span for index in reversed(self._indexes) for span in index.spans(data)]

    def undecided(self, data: bytes, first: int) -> int:
        """Where, from `first` on, the suffix starts that more data could turn into a value."""
        found, first = self._exactly_undecided(data, first), max(first, len(data) - self.margin)
        if ESCAPE in data[first:]:
            plain = Uncoloured(data[first:])
            found = min(found, first + plain.place(self._exactly_undecided(plain.text, 0)))
        return found

    def _exactly_undecided(self, data: bytes, first: int) -> int:
        return min((index.undecided(data, first) for index in self._indexes), default=len(data))


class _Writer:
    """Replaces spans. Overlapping spans of one secret share a marker, also from one call to the next."""

    def __init__(self, done: int, blanked: frozenset[str] | None = None) -> None:
        self.done = done
        self._blanked = blanked
        self.last: str | None = None

    def write(self, data: bytes, spans: list[Span], until: int) -> bytes:
        parts = []
        for start, end, names in spans:
            if start >= until:
                break
            if end <= self.done or (self._blanked is not None and self._blanked.isdisjoint(names)):
                continue
            parts.append(data[self.done : start])
            if self._blanked is not None:
                parts.append(b"*" * (end - max(start, self.done)))
            elif start >= self.done or names[0] != self.last:
                parts.append(f"[masked:{names[0]}]".encode())
            self.done, self.last = end, names[0]
        parts.append(data[self.done : until])
        self.done = max(self.done, until)
        return b"".join(parts)


class MaskStream:
    """Gives what `mask` gives for the whole, however it is split. `masker` may be replaced at any time."""

    def __init__(self, masker: Masker, blanked: frozenset[str] | None = None) -> None:
        self.masker = masker
        self._writer = _Writer(0, blanked)
        # A little of what was decided, as context, and from `_held` on what was not.
        self._tail = b""
        self._held = 0

    def feed(self, chunk: bytes) -> bytes:
        data = self._tail + chunk
        return self._release(data, self.masker.undecided(data, self._held))

    def flush(self, last: bytes = b"") -> bytes:
        data = self._tail + last
        return self._release(data, len(data))

    @property
    def found(self) -> bool:
        """Whether anything has been masked so far."""
        return self._writer.last is not None

    @property
    def withheld(self) -> bytes:
        return self._tail[self._held :]

    def _release(self, data: bytes, until: int) -> bytes:
        masked = self._writer.write(data, self.masker.spans(data), until)
        dropped = max(until - CONTEXT, 0)
        self._tail, self._held = data[dropped:], until - dropped
        self._writer.done -= dropped
        return masked
