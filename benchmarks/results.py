"""Every sample of a run, in one JSON file, saved as it goes. A part that is run again replaces its own."""

import json
import math
from pathlib import Path
from statistics import median

US, ENGINE, SWE_REX, OPEN_HANDS = "us", "engine", "SWE-ReX", "OpenHands"
PEERS = (SWE_REX, OPEN_HANDS)


class Results:
    def __init__(self, path: Path) -> None:
        self.path = path
        saved = json.loads(path.read_text()) if path.exists() else {}
        self.facts: dict[str, str] = saved.get("facts", {})
        # Row -> column -> samples, in seconds, bytes or counts.
        self.rows: dict[str, dict[str, list[float]]] = saved.get("rows", {})
        self._fresh: set[str] = set()

    def add(self, row: str, column: str, *samples: float) -> None:
        if row not in self._fresh:
            self._fresh.add(row)
            self.rows[row] = {}
        self.rows[row].setdefault(column, []).extend(samples)

    def save(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_suffix(".new")
        draft.write_text(json.dumps({"facts": self.facts, "rows": self.rows}))
        draft.replace(self.path)

    def samples(self, row: str, column: str) -> list[float]:
        return self.rows.get(row, {}).get(column, [])

    def median(self, row: str, column: str) -> float | None:
        return median(samples) if (samples := self.samples(row, column)) else None

    def p99(self, row: str, column: str) -> float:
        """By nearest rank: of fewer than 100 samples, the worst."""
        samples = sorted(self.samples(row, column))
        return samples[math.ceil(0.99 * len(samples)) - 1]
