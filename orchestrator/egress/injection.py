"""Puts values in place of placeholders, in a request's headers."""

import base64
import re
from contextlib import suppress

from orchestrator.egress.peer import Headers
from orchestrator.egress.rules import Binding, Refusal

_MAX_PLACEHOLDERS = 32
_BASIC = re.compile(rb"(basic +)(\S+)", re.IGNORECASE)
_CONTROL = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")


def inject(headers: Headers, bindings: list[Binding]) -> tuple[Headers, list[Binding]]:
    """The headers to send, and the bindings whose values they hold."""
    if not bindings:
        return headers, []
    by_placeholder = {binding.placeholder.encode(): binding for binding in bindings}
    placeholders = re.compile(b"|".join(map(re.escape, by_placeholder)))
    used: list[Binding] = []

    def value_of(match: re.Match[bytes]) -> bytes:
        used.append(binding := by_placeholder[match[0]])
        if binding.value is None:
            raise Refusal(
                f"The secret {binding.secret} is revoked or has expired, so this request was not sent. "
                "The user can give it a new value."
            )
        if len(used) > _MAX_PLACEHOLDERS:
            raise Refusal(f"A request may hold at most {_MAX_PLACEHOLDERS} placeholders.", 431)
        # A value saved from a file often ends in a newline, which no header can carry.
        return binding.value.strip().encode()

    def filled(name: bytes, text: bytes) -> bytes:
        if name.lower() == b"authorization" and (basic := _BASIC.fullmatch(text)):
            with suppress(ValueError):
                login, count = placeholders.subn(value_of, base64.b64decode(basic[2] + b"=="))
                if count:
                    return basic[1] + base64.b64encode(login)
        text, count = placeholders.subn(value_of, text)
        if count and _CONTROL.search(text):
            raise Refusal(
                f"The secret {used[-1].secret} has a line break or a control character, so it cannot go "
                "in a header. The user can store it without, or unbind it."
            )
        return text

    return [(name, filled(name, text)) for name, text in headers], list(dict.fromkeys(used))
