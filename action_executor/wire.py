"""JSON and refusals. The C halves of `json` are used directly, because the package imports `re`."""

from __future__ import annotations

import _json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Refusal(Exception):
    """A request that cannot be met. A route answers with its status; an action ends as `error`."""

    def __init__(self, status: int, code: str, message: str) -> None:
        self.status = status
        self.code = code
        self.body = {"code": code, "message": message}


def bad_request(message: str) -> Refusal:
    return Refusal(400, "bad_request", message)


class _Dialect:
    strict = True
    object_hook = object_pairs_hook = None
    parse_float = parse_constant = float
    parse_int = int


_c: Any = _json
_scan = _c.make_scanner(_Dialect)
_encode = _c.make_encoder(None, None, _c.encode_basestring_ascii, None, ":", ",", False, False, False)


def loads(data: bytes, *required: str) -> Any:
    """The JSON object in `data`, which must have the `required` keys."""
    try:
        text = data.decode().strip()
        value, end = _scan(text, 0)
    # Before 3.12, the scanner raises SystemError for bad syntax unless `json` has been imported.
    except (ValueError, StopIteration, SystemError, RecursionError):
        raise bad_request("The body is not JSON.") from None
    if end != len(text) or not isinstance(value, dict) or not all(key in value for key in required):
        raise bad_request(f"The body must be one JSON object with {', '.join(required)}.")
    return value


def well_formed(value: Any) -> Any:
    """A file's name may have bytes that are not UTF-8, and JSON may not."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, dict):
        return {well_formed(name): well_formed(item) for name, item in value.items()}
    return [well_formed(item) for item in value] if isinstance(value, list) else value


def dumps(value: object) -> bytes:
    return "".join(_encode(value, 0)).encode()
