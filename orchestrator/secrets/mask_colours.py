"""Output as a terminal shows it. `grep --color` puts codes inside a value, which a reader sees whole."""

import re
from bisect import bisect_right
from functools import cached_property

ESCAPE = b"\x1b"
# A value with up to this many bytes of codes inside it is also recognised across a cut.
ALLOWANCE = 256
# Colours, and the erasing that grep pairs with them. The last may be cut off.
_CODES = re.compile(rb"\x1b(?:\[[0-9;]{0,40}(?:[mK]|\Z)|\Z)")


def has_codes(data: bytes) -> bool:
    """The first test alone is quicker, and rules out plain text."""
    return ESCAPE in data and bool(_CODES.search(data))


class Uncoloured:
    def __init__(self, data: bytes) -> None:
        self._data, self.text = data, _CODES.sub(b"", data)

    @cached_property
    def _removals(self) -> tuple[list[int], list[int]]:
        """The places in the text where codes were, and the bytes removed before each and after the last."""
        places, removed = [], [0]
        for code in _CODES.finditer(self._data):
            places.append(code.start() - removed[-1])
            removed.append(removed[-1] + len(code[0]))
        return places, removed

    def place(self, index: int) -> int:
        """Where that byte of the text is in the data. The text's end is the data's."""
        places, removed = self._removals
        return index + removed[bisect_right(places, index)]
