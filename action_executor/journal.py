"""A process's output, of which the latest bytes are kept in a file with no name."""

from __future__ import annotations

import os

from action_executor.system import memory_file


class Journal:
    """Offsets count from the first byte ever written. Those from `start` to `end` can be read."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self.start = self.end = 0
        try:
            name = f"/tmp/.sandbox-{os.urandom(8).hex()}.log"
            self._fd = os.open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            os.unlink(name)
        except OSError:
            self._fd, self._capacity = memory_file(), min(capacity, 2 << 20)

    def add(self, data: bytes) -> None:
        at = self.end % self._capacity
        room = self._capacity - at
        self.end += len(data)
        try:
            written = os.pwrite(self._fd, data[:room], at) + os.pwrite(self._fd, data[room:], 0)
        except OSError:
            written = 0
        # With the disk full, output is dropped, as the process must not be held up.
        self.start = max(self.start, self.end - self._capacity) if written == len(data) else self.end

    def read(self, start: int, end: int) -> bytes:
        start = max(start, self.start)
        size, at = max(min(end, self.end) - start, 0), start % self._capacity
        first = min(size, self._capacity - at)
        return os.pread(self._fd, first, at) + os.pread(self._fd, size - first, 0)

    def first_shown(self, margin: int) -> int:
        """Where older output was dropped, what follows could be the rest of a secret."""
        return min(self.start + margin, self.end) if self.start else 0

    def character_start(self, offset: int) -> int:
        """Moves an offset back out of a character, also one that has not all arrived."""
        before = self.read(offset - 3, offset)
        for back, byte in enumerate(reversed(before), 1):
            if byte >= 0xC0:
                return offset - back if back < 2 + (byte >= 0xE0) + (byte >= 0xF0) else offset
            if byte < 0x80:
                break
        return offset

    def close(self) -> None:
        os.close(self._fd)
