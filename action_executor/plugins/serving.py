"""A plug-in's end of the channel to the executor."""

from __future__ import annotations

import json
import os
import signal
from typing import Any, Callable, Dict  # noqa: UP035 (the alias is evaluated on old Pythons)

Fields = Dict[str, Any]  # noqa: UP006
CHANNEL = 3


class Refusal(Exception):
    """Ends the action as `error`. The arguments are its code and its message."""


class Interrupts:
    """Calls `react` at a SIGINT within its block. One that comes between actions is late, and ignored."""

    def __init__(self, react: Callable[[], object]) -> None:
        self._react = react

    def __enter__(self) -> None:
        signal.signal(signal.SIGINT, lambda *_: self._react())

    def __exit__(self, *_: object) -> None:
        signal.signal(signal.SIGINT, lambda *_: None)


def apply(changes: dict[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def serve(perform: Callable[[Fields, dict[str, str | None]], Fields]) -> None:
    """Gives `perform` each action, and the variables that have changed since the last."""
    os.set_inheritable(CHANNEL, False)
    pid = os.getpid()
    with open(CHANNEL, "rb") as requests, open(CHANNEL, "wb", closefd=False) as replies:
        for line in requests:
            request = json.loads(line)
            apply(request["environment"])
            try:
                reply = perform(request["action"], request["environment"])
            except Refusal as refusal:
                reply = {"error": dict(zip(("code", "message"), refusal.args))}  # noqa: B905
            except KeyboardInterrupt:
                reply = {}
            if os.getpid() != pid:  # The user's code has forked.
                os._exit(0)
            replies.write(json.dumps(reply).encode() + b"\n")
            replies.flush()
