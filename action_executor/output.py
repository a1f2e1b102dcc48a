"""A text of an action's result, of which the head and the tail are kept."""

from __future__ import annotations


class Text:
    def __init__(self, limit: int, half: int) -> None:
        """Up to `limit` bytes are kept whole. Of more, the first `half` and the last `half` are."""
        self._limit = limit
        self._half = half
        self.produced = 0
        self.head = bytearray()
        self.tail = bytearray()

    def add(self, data: bytes | bytearray) -> None:
        was_whole = self.produced <= self._limit
        self.produced += len(data)
        if self.produced <= self._limit:
            self.head += data
            return
        if was_whole:
            self.head += data
            self.tail = self.head[len(self.head) - self._half :]
            del self.head[self._half :]
        else:
            self.tail += data
            # A bytearray drops its start without moving the rest.
            del self.tail[: len(data)]

    def sizes(self) -> list[int]:
        return [self.produced, len(self.head), len(self.tail)]
