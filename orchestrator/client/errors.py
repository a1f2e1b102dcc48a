"""The errors that arise on the client's side. Both are `Unavailable`."""

from orchestrator.errors import Unavailable


class Unreachable(Unavailable, code="unreachable"):
    """No connection could be made, so the request was not sent."""


class ConnectionLost(Unavailable, code="connection_lost"):
    """No whole reply came, so the request may or may not have taken effect."""
