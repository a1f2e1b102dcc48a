"""Masks actions for the log, and makes observations of what the executor returns."""

import base64
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from orchestrator.executor_client.connection import BadReply
from orchestrator.executor_client.replies import Outcome, Text
from orchestrator.models.actions import Observation, Status
from orchestrator.secrets.mask_colours import Uncoloured
from orchestrator.secrets.masking import Masker

_NOT_CONTENT = ("id", "kind", "status")
_OURS = ("messages", "action_id", "masked", "reset", "withheld", "refused")
_IMAGES = {b"\x89PNG\r\n\x1a\n": "image/png", b"\xff\xd8\xff": "image/jpeg"}
# So few bytes of what may become a secret are shown at once: more often they are a prompt's end or an echo.
_HARMLESS_BYTES = 3
_NEWLINE = re.compile(b"\n")


def mask_content(fields: dict[str, Any], masker: Masker) -> dict[str, Any]:
    return {name: value if name in _NOT_CONTENT else _mask(value, masker) for name, value in fields.items()}


def _mask(value: Any, masker: Masker) -> Any:
    if isinstance(value, str):
        return masker.mask_text(value)
    if isinstance(value, dict):
        return {masker.mask_text(key): _mask(item, masker) for key, item in value.items()}
    if isinstance(value, list):
        return [_mask(item, masker) for item in value]
    return value


def without_result(status: Status, code: str, message: str) -> dict[str, Any]:
    return {"status": status, "error": {"code": code, "message": message}, "masked": False}


async def observe(outcome: Outcome, masker: Masker, limit: int | None) -> dict[str, Any]:
    """As `from_outcome`, for a result of any kind."""
    if "terminal" not in outcome.texts:
        return from_outcome(outcome, masker, limit)
    from orchestrator.conversations import screens

    outcome, masked = await screens.draw(outcome, masker)
    observation = from_outcome(outcome, masker, limit)
    return observation | {"masked": masked or observation["masked"]}


def from_outcome(outcome: Outcome, masker: Masker, limit: int | None) -> dict[str, Any]:
    """`limit` is the most bytes of each text to keep, if they may be cut."""
    try:
        observation = _observation(outcome, masker, limit)
        Observation.model_validate({"action_id": "", **observation}, strict=True)
    except (ValueError, TypeError, KeyError, AttributeError):
        raise BadReply("the executor's result is no observation") from None
    return observation


def _observation(outcome: Outcome, masker: Masker, limit: int | None) -> dict[str, Any]:
    fields = {name: value for name, value in outcome.fields.items() if name not in _OURS}
    growing, first_line = fields.pop("growing", False), fields.pop("first_line", None)
    images = fields.pop("images", None)
    masked = "matches" in fields and _cut_matches(fields["matches"], masker)
    # One look at all of a long list is much quicker than one at each of its strings.
    plain = not masker.margin or not masker.spans("\0".join(_strings(fields)).encode())
    observation = dict(fields) if plain else mask_content(fields, masker)
    masked = masked or observation != fields
    if images:
        observation["images"] = [_image(image["data"]) for image in images]
    texts = dict(outcome.texts)
    before, after = (texts.pop(name).head if name in texts else b"" for name in ("before", "after"))
    for name, text in texts.items():
        if limit is None or text.total <= limit:
            whole = before + text.head + after
            start, end = len(before), len(whole) - len(after)
            if growing:
                held = max(end - max(settled(whole, masker), start), 0)
                end, observation["offset"] = end - held, observation["offset"] - held
            pieces = [(whole, start, end)]
        else:
            pieces = _ends(text, limit // 2)
            observation["truncated"] = True
        shown = [masker.mask_slice(*piece) for piece in pieces]
        masked = masked or shown != [data[start:end] for data, start, end in pieces]
        if first_line:
            shown = [_numbered(*pieces[0], masker, first_line)]
        omitted = text.total - sum(end - start for _, start, end in pieces)
        observation[name] = (b"\n[... %d bytes omitted ...]\n" % omitted).join(shown).decode(errors="replace")
    if "stdout" in texts:
        observation.setdefault("truncated", False)
    observation["masked"] = masked
    return observation


def settled(data: bytes, masker: Masker) -> int:
    """How much of a text that is still growing may be shown. The possible start of a secret has to wait."""
    undecided = masker.undecided(data, 0)
    return len(data) if is_harmless(data[undecided:]) else undecided


def is_harmless(withheld: bytes) -> bool:
    return len(Uncoloured(withheld).text) <= _HARMLESS_BYTES


def _strings(value: Any) -> Iterator[str]:
    for item in (*value, *value.values()) if isinstance(value, dict) else value:
        if isinstance(item, str):
            yield item
        elif isinstance(item, dict | list):
            yield from _strings(item)


def _cut_matches(matches: list[dict[str, Any]], masker: Masker) -> bool:
    """Masks each line in view of the text `around` it, which is then dropped."""
    masked = False
    for match in matches:
        if around := match.pop("around", None):
            before, text, after = (part.encode() for part in (around[0], match["text"], around[1]))
            shown = masker.mask_slice(before + text + after, len(before), len(before) + len(text))
            match["text"], masked = shown.decode(errors="replace"), masked or shown != text
    return masked


def _image(data: str) -> dict[str, str]:
    """Masking could only damage it. What is no image does not get past masking as one."""
    head = base64.b64decode(data, validate=True)[:8]
    for magic, media_type in _IMAGES.items():
        if head.startswith(magic):
            return {"media_type": media_type, "data": data}
    raise ValueError


def _numbered(data: bytes, start: int, end: int, masker: Masker, first: int) -> bytes:
    """A value of several lines is masked on each, so that later lines keep their numbers."""
    breaks = {
        found.start()
        for low, high, _ in masker.spans(data)
        for found in _NEWLINE.finditer(data, max(low, start), min(high, end))
    }
    edges = pairwise([start - 1, *sorted(breaks), end])
    lines = b"\n".join(masker.mask_slice(data, low + 1, high) for low, high in edges).split(b"\n")
    if not lines[-1]:
        lines.pop()
    return b"".join(b"%6d\t%b\n" % pair for pair in enumerate(lines, first))


def _ends(text: Text, keep: int) -> list[tuple[bytes, int, int]]:
    """The head and the tail, each cut between characters, with the margin around it as context."""
    tail = text.tail or text.head
    end, start = min(keep, len(text.head)), max(len(tail) - keep, 0)
    for _ in range(3):
        end -= 0 < end < len(text.head) and _continues(text.head[end])
        start += start < len(tail) and _continues(tail[start])
    return [(text.head, 0, end), (tail, start, len(tail))]


def _continues(byte: int) -> bool:
    return byte & 0xC0 == 0x80
