"""What this replica holds just now. Counted at each scrape, so it cannot drift and costs actions nothing."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from orchestrator.conversations.context import Context
from orchestrator.conversations.pool import Pools
from orchestrator.conversations.registry import Registry

_LIVE = ("starting", "running", "paused", "cancelling")


def _gauge(name: str, meaning: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"orchestrator_{name}", meaning, value)


def _by(label: str, name: str, meaning: str, values: Mapping[str, float]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"orchestrator_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


class Gauges(Collector):
    def __init__(self, context: Context, registry: Registry, pools: Pools) -> None:
        self._context, self._registry, self._pools = context, registry, pools

    def collect(self) -> Iterator[GaugeMetricFamily]:
        everything = self._registry.by_key.values()
        states: Counter[str] = Counter(held.record.state for held in everything if held.record.id)
        yield _by("state", "conversations", "Live conversations.", {state: states[state] for state in _LIVE})

        running = sum(held.lane.in_flight for held in everything)
        queued = sum(len(held.lane) for held in everything) - running
        yield _gauge("actions_running", "Actions that a sandbox has.", running)
        yield _gauge("actions_queued", "Accepted actions that no sandbox has yet.", queued)
        messages = sum(len(held.record.inbox.waiting) for held in everything)
        yield _gauge("messages_queued", "Messages that wait for a turn.", messages)

        shares = {name: self._pools.share(p) for name, p in self._context.profiles.by_name.items() if p.warm}
        ready = Counter(held.record.profile for held in self._pools.warm() if held.record.state == "running")
        yield _by("profile", "pool_wanted", "This replica's share of the warm pool.", shares)
        yield _by("profile", "pool_ready", "Warm sandboxes that run.", {name: ready[name] for name in shares})

        now = time.time()
        since = [moment for held in everything if (moment := held.record.cleanup_since)]
        yield _gauge("cleanups_pending", "Conversations with something not yet observed gone.", len(since))
        yield _gauge("cleanup_age_seconds", "The age of the oldest of those.", now - min(since, default=now))
