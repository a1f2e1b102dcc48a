"""Masks actions for the log, and makes observations of what the executor returns."""

from typing import Any

from pydantic import ValidationError

from orchestrator.executor_client.connection import BadReply
from orchestrator.executor_client.replies import Outcome, Text
from orchestrator.models.actions import Observation, Status
from orchestrator.secrets.masking import Masker

_NOT_CONTENT = ("id", "kind", "status")
_OURS = ("action_id", "masked", "reset", "withheld")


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


def from_outcome(outcome: Outcome, masker: Masker, limit: int | None) -> dict[str, Any]:
    """`limit` is the most bytes of each text to keep, if they may be cut."""
    fields = {name: value for name, value in outcome.fields.items() if name not in _OURS}
    observation = mask_content(fields, masker)
    masked = observation != fields
    texts = dict(outcome.texts)
    before, after = (texts.pop(name).head if name in texts else b"" for name in ("before", "after"))
    for name, text in texts.items():
        if limit is None or text.total <= limit:
            whole = before + text.head + after
            pieces = [(whole, len(before), len(whole) - len(after))]
        else:
            pieces = _ends(text, limit // 2)
            observation["truncated"] = True
        shown = [masker.mask_slice(*piece) for piece in pieces]
        masked = masked or shown != [data[start:end] for data, start, end in pieces]
        omitted = text.total - sum(end - start for _, start, end in pieces)
        observation[name] = (b"\n[... %d bytes omitted ...]\n" % omitted).join(shown).decode(errors="replace")
    if "stdout" in texts:
        observation.setdefault("truncated", False)
    observation["masked"] = masked
    try:
        Observation.model_validate({"action_id": "", **observation}, strict=True)
    except ValidationError:
        raise BadReply("the executor's result is no observation") from None
    return observation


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
