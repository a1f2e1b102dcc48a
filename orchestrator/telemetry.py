"""How long things took: a Prometheus histogram for each, and a span too where traces are on."""

import time
from contextvars import ContextVar
from typing import Literal, Protocol

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector

Work = Literal["action", "action_wait", "start", "teardown", "step"]

current_traceparent: ContextVar[str | None] = ContextVar("traceparent", default=None)

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)
_MEANINGS: dict[Work, tuple[str, tuple[str, ...]]] = {
    "action": ("From the head of its lane to its committed observation.", ("kind", "status")),
    "action_wait": ("From its acceptance to the head of its lane.", ()),
    "start": ("From a conversation's creation until it first runs.", ("pool",)),
    "teardown": ("From a cancel to its verified receipt.", ()),
    "step": ("One attempt at a step of the reconciler.", ("step", "status")),
}


class Spans(Protocol):
    def add(
        self, name: str, began: float, ended: float, parent: str | None, attributes: dict[str, str]
    ) -> None: ...


class Telemetry:
    def __init__(self, spans: Spans | None = None) -> None:
        self._spans, self.registry = spans, CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._histograms = {
            work: Histogram(
                f"orchestrator_{work}_seconds", meaning, labels, registry=self.registry, buckets=_BUCKETS
            )
            for work, (meaning, labels) in _MEANINGS.items()
        }

    def ended(
        self, work: Work, began: float, conversation: str | None, parent: str | None, **labels: str
    ) -> None:
        """Labels come from small fixed sets, never from users or sandboxes."""
        now, histogram = time.time(), self._histograms[work]
        (histogram.labels(**labels) if labels else histogram).observe(max(now - began, 0))
        if self._spans:
            name = " ".join([work, *labels.values()][:2])
            self._spans.add(name, began, now, parent, {"conversation": conversation or "", **labels})
