"""The byte strings that give a value away, and an index that finds them."""

import base64
import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from urllib.parse import quote, quote_plus

from orchestrator.models.secrets import MIN_LENGTH
from orchestrator.secrets.mask_search import HEAD, Automaton, Candidate, Sieve, has_head

# Tools wrap base64 at 60 columns or more. A line break after less ends the text, so output is not held up.
_WRAP_COLUMNS = 60
_WRAP = re.compile(rb"(?<=[\w+/-]{%d})(?:\r?\n|\r\Z)" % _WRAP_COLUMNS)
CONTEXT = _WRAP_COLUMNS + 2

# Form -> the secrets that have it, the latest first.
Forms = dict[bytes, tuple[str, ...]]
Span = tuple[int, int, tuple[str, ...]]

_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9_.-]*")
_HTML_SAFE_JSON = {ord(char): f"\\u{ord(char):04x}" for char in "<>&"}


def literal_forms(value: str) -> set[bytes]:
    """The value with either line ending, each of its lines, and its URL and JSON encodings."""
    if _NEVER_ESCAPED.fullmatch(value):
        # Such a value can be part of a host name, which clients and the proxy's log write in lower case.
        return {value.encode(), value.lower().encode()}
    unix = value.replace("\r\n", "\n")
    forms = {value, unix, unix.replace("\n", "\r\n")}
    lines = (line.strip() for line in unix.split("\n"))
    # PEM's armour is the same in every key.
    forms.update(line for line in lines if len(line) >= MIN_LENGTH and not line.startswith("-----"))
    # Python's quoting, then that of JavaScript's encodeURIComponent and URLSearchParams.
    urls = [quote(value), quote(value, ""), quote_plus(value), quote(value, "!*'()")]
    for url in (*urls, quote_plus(value, "*").replace("~", "%7E")):
        forms.update((url, re.sub("%..", lambda escape: escape[0].lower(), url)))
    for ascii_only in (True, False):
        text = json.dumps(value, ensure_ascii=ascii_only)[1:-1]
        forms.update((text, text.replace("/", "\\/"), text.translate(_HTML_SAFE_JSON)))
    return {form.encode() for form in forms}


def base64_forms(value: str) -> set[bytes]:
    """At each alignment, the characters that the value alone decides."""
    raw = value.encode()
    forms: set[bytes] = set()
    for shift, first in enumerate((0, 2, 3)):
        form = base64.b64encode(bytes(shift) + raw)[first : (shift + len(raw)) * 4 // 3]
        forms.update((form, form.replace(b"+", b"-").replace(b"/", b"_")))
    return forms


def _wrapped_length(length: int) -> int:
    return length + 2 * (length // _WRAP_COLUMNS + 1)


def _unwrap(data: bytes, start: int, length: int) -> tuple[bytes, int]:
    """Up to `length` bytes from `start`, not counting the breaks in wrapped base64, and where they end."""
    text = b""
    for wrap in _WRAP.finditer(data, start, start + _wrapped_length(length)):
        if len(text) + wrap.start() - start >= length:
            break
        text += data[start : wrap.start()]
        start = wrap.end()
    rest = data[start : start + length - len(text)]
    return text + rest, start + len(rest)


def _continues(ordered: list[bytes], text: bytes) -> bool:
    after = bisect_right(ordered, text)
    return after < len(ordered) and ordered[after].startswith(text)


class Index:
    """A search finds where a form may begin, and a dictionary says whether one does."""

    def __init__(self, literal: Forms, encoded: Forms) -> None:
        self.literal, self.encoded = literal, encoded
        self.size = len(literal) + len(encoded)
        self._ordered_literal, self._ordered_encoded = sorted(literal), sorted(encoded)
        self.longest = max(
            max(map(len, literal), default=0), _wrapped_length(max(map(len, encoded), default=0))
        )
        headed: list[tuple[bytes, bool]] = []
        short: list[tuple[bytes, bool]] = []
        for forms in (literal, encoded):
            for form in forms:
                (headed if has_head(form) else short).append((form, forms is encoded))
        self._searches = [kind(forms).find for kind, forms in ((Sieve, headed), (Automaton, short)) if forms]

    def _candidates(self, data: bytes) -> Iterator[Candidate]:
        for find in self._searches:
            yield from find(data)

    def spans(self, data: bytes) -> Iterator[Span]:
        for start, length, encoded in self._candidates(data):
            end = start + length
            text = data[start:end]
            if encoded and b"\n" in data[start : end + 1]:
                text, end = _unwrap(data, start, length)
            if len(text) == length and (names := (self.encoded if encoded else self.literal).get(text)):
                yield start, end, names

    def undecided(self, data: bytes, first: int) -> int:
        """The earliest place from `first` on where more data could complete a form, or the data's length."""
        first = max(first, len(data) - self.longest)
        starts = {first + start for start, _, _ in self._candidates(data[first:])}
        starts.update(range(max(first, len(data) - HEAD - 3), len(data)))
        wrapped = _WRAP.search(data, min(starts, default=len(data)))
        for start in sorted(starts):
            text = data[start:]
            if _continues(self._ordered_literal, text):
                return start
            if wrapped:
                text = _unwrap(data, start, len(text))[0]
            if text and data[start] == text[0] and _continues(self._ordered_encoded, text):
                return start
        return len(data)
