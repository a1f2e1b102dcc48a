"""Tells the service's log and its telemetry of each committed change of a conversation's state."""

import logging

from orchestrator.conversations.ledger import Ledger
from orchestrator.telemetry import Telemetry

logger = logging.getLogger(__name__)


class Milestones:
    def __init__(self, telemetry: Telemetry, ledger: Ledger) -> None:
        self._telemetry, self._ledger, self._last = telemetry, ledger, ledger.record
        ledger.on_record.append(self._on_record)

    def _on_record(self) -> None:
        old, new, parent = self._last, self._ledger.record, self._ledger.traceparent
        self._last = new
        if not new.id or (new.state, new.id) == (old.state, old.id):
            return
        text = f"{new.state}: {new.reason}" if new.reason else new.state
        logger.info("%s", text, extra={"conversation": new.id, "state": new.state})
        if new.state == "running" and not (old.id and old.has_run):
            self._telemetry.ended("start", new.created_at, new.id, parent, pool="cold" if old.id else "warm")
        elif new.ended and old.cleanup_since:
            self._telemetry.ended("teardown", old.cleanup_since, new.id, parent)
