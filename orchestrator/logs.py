"""The service's own log: one line a record, with its conversation, and with secrets masked."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from orchestrator.errors import OverCapacity, Unavailable

current_conversation: ContextVar[str | None] = ContextVar("conversation", default=None)


class Formatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(conversation)s%(message)s")
        self.mask: Callable[[str], str] = str

    def format(self, record: logging.LogRecord) -> str:
        conversation = current_conversation.get()
        record.conversation = f"[{conversation}] " if conversation else ""
        return self.mask(super().format(record))


@contextmanager
def contained(what: str) -> Iterator[None]:
    """For one item of a chore, which is tried again later. Its failure must not end the service."""
    try:
        yield
    except (Unavailable, OverCapacity):
        pass
    except Exception:
        logging.getLogger("orchestrator").exception("%s failed", what)


def configure() -> Formatter:
    handler, formatter = logging.StreamHandler(sys.stderr), Formatter()
    handler.setFormatter(formatter)
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    # FastAPI silences this one about its own fields, but not for models that are built on first use.
    warnings.filterwarnings("ignore", "The 'alias' attribute with value")
    logging.getLogger("orchestrator").setLevel(logging.INFO)
    return formatter
