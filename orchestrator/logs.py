"""The service's own log: text or JSON, each record with its conversation, and with secrets masked."""

import json
import logging
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

from orchestrator.errors import OverCapacity, Unavailable

current_conversation: ContextVar[str | None] = ContextVar("conversation", default=None)

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json
        self.mask: Callable[[str], str] = str

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "conversation": getattr(record, "conversation", None) or current_conversation.get(),
            "state": getattr(record, "state", None),
            "message": self.mask(record.getMessage()),
            "exception": self.mask(self.formatException(record.exc_info)) if record.exc_info else None,
        }
        if self._as_json:
            return json.dumps({name: value for name, value in fields.items() if value is not None})
        place = f"[{fields['conversation']}] " if fields["conversation"] else ""
        text = "\n".join(filter(None, (fields["message"], fields["exception"])))
        # A message may quote a sandbox, which must neither forge a record nor drive the terminal.
        text = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text).replace("\n", "\n  ")
        return f"{fields['time']} {fields['level']} {place}{text}"


@contextmanager
def contained(what: str) -> Iterator[None]:
    """For one item of a chore, which is tried again later. Its failure must not end the service."""
    try:
        yield
    except (Unavailable, OverCapacity):
        pass
    except Exception:
        logging.getLogger("orchestrator").exception("%s failed", what)


def configure(*, as_json: bool) -> Formatter:
    handler, formatter = logging.StreamHandler(sys.stderr), Formatter(as_json=as_json)
    handler.setFormatter(formatter)
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    # FastAPI silences this one about its own fields, but not for models that are built on first use.
    warnings.filterwarnings("ignore", "The 'alias' attribute with value")
    logging.captureWarnings(True)
    logging.getLogger("orchestrator").setLevel(logging.INFO)
    return formatter
