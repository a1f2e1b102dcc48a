"""Two ways to find where forms may begin. Neither misses one, and the index checks what they find."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ahocorasick_rs import BytesAhoCorasick

# Where it starts, how long it is, and whether it is base64, which may be wrapped.
Candidate = tuple[int, int, bool]

_WORD = 8
# Wherever a head lies in the data, one of the data's aligned words lies inside it.
HEAD = 2 * _WORD - 1
# With less data than this, trying every place is quicker than setting up arrays.
_FEW_BYTES = 160
_MULTIPLIERS = (0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0xD6E8FEB86659FD93, 0xA0761D6478BD642F)


def _joined(data: bytes) -> bytes:
    if data.count(b"\n", 0, 2048) > 100:  # `replace` pays for each line, and `translate` for each byte.
        return data.translate(None, b"\r\n")
    return data.replace(b"\n", b"").replace(b"\r", b"")


def has_head(form: bytes) -> bool:
    return len(_joined(form[:HEAD])) == HEAD


class Sieve:
    """For forms that have a head. It passes the data's words through a Bloom filter of the heads' words.

    That is one lookup for eight bytes, however many forms there are.
    """

    def __init__(self, forms: Iterable[tuple[bytes, bool]]) -> None:
        # A service with no secret never pays for this import. Its threads for matrices are of no use here.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        import numpy

        self._numpy = numpy
        self._heads: dict[bytes, tuple[tuple[int, bool], ...]] = {}
        for form, encoded in forms:
            if (shape := (len(form), encoded)) not in (shapes := self._heads.get(form[:HEAD], ())):
                self._heads[form[:HEAD]] = (*shapes, shape)
        words = numpy.ndarray((len(self._heads), _WORD), "u8", b"".join(self._heads), strides=(HEAD, 1))
        bits = min(max(words.size.bit_length() + 8, 16), 23)
        self._filters = []
        for multiplier in map(numpy.uint64, _MULTIPLIERS):
            table = numpy.zeros(1 << bits, bool)
            table[words * multiplier >> numpy.uint64(64 - bits)] = True
            # As bits, a year of values still fits the processor's cache.
            self._filters.append(
                (multiplier, numpy.uint64(64 - bits), numpy.packbits(table, bitorder="little"))
            )

    def find(self, data: bytes) -> Iterator[Candidate]:
        if len(data) < HEAD:
            return
        joined, heads = _joined(data), self._heads
        places = range(len(joined) - HEAD + 1) if len(data) < _FEW_BYTES else self._places(joined)
        found = [at for at in places if joined[at : at + HEAD] in heads]
        for at, start in zip(found, self._with_line_ends(data, found), strict=True):
            for length, encoded in heads[joined[at : at + HEAD]]:
                yield start, length, encoded

    def _places(self, joined: bytes) -> Iterator[int]:
        every = self._numpy.frombuffer(joined, "u8", len(joined) // _WORD)
        # In blocks that stay in the processor's cache.
        for first in range(0, len(every), 1 << 14):
            words, passed = every[first : first + (1 << 14)], None
            for multiplier, shift, table in self._filters:
                bit = (words * multiplier >> shift).view("i8")
                kept = (table.take(bit >> 3) >> (bit.astype("u1") & 7) & 1).view(bool).nonzero()[0]
                words, passed = words[kept], kept if passed is None else passed[kept]
                if not len(kept):
                    break
            for word in () if passed is None else passed.tolist():
                at = (first + word) * _WORD
                yield from range(max(at - _WORD + 1, 0), at + 1)

    def _with_line_ends(self, data: bytes, places: list[int]) -> list[int]:
        """Turns places in the joined data into places in the data."""
        if not places:
            return places
        octets = self._numpy.frombuffer(data, "u1")
        ends = ((octets == ord("\n")) | (octets == ord("\r"))).nonzero()[0]
        before = (ends - self._numpy.arange(len(ends))).searchsorted(places, "right")
        return [at + count for at, count in zip(places, before.tolist(), strict=True)]


class Automaton:
    """For the few forms with no head: the very short, and those whose first line is."""

    def __init__(self, forms: Iterable[tuple[bytes, bool]]) -> None:
        # Anchor -> (its offset in a form, that form's length, whether it is base64).
        anchors: dict[bytes, set[Candidate]] = defaultdict(set)
        for form, encoded in forms:
            if encoded:
                # A line break can cut one of these two, but not both.
                half = len(form) // 2
                anchors[form[:half]].add((0, len(form), True))
                anchors[form[half:]].add((half, len(form), True))
            else:
                anchors[form[:HEAD]].add((0, len(form), False))
        self._shapes = [sorted(shapes) for shapes in anchors.values()]
        self._matches = BytesAhoCorasick(anchors).find_matches_as_indexes

    def find(self, data: bytes) -> Iterator[Candidate]:
        for anchor, at, _ in self._matches(data, True):
            for offset, length, encoded in self._shapes[anchor]:
                if not offset:
                    yield at, length, encoded
                elif (newline := data.rfind(b"\n", max(at - offset, 0), at)) > 0:
                    start = at - offset - (2 if data[newline - 1] == ord("\r") else 1)
                    if start >= 0:
                        yield start, length, encoded
