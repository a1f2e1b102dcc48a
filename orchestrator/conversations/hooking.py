"""Where hooks meet a conversation: what they are shown, what they may give back, and their events."""

from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter

from orchestrator.conversations.context import Context
from orchestrator.conversations.ledger import Change
from orchestrator.conversations.observations import mask_content
from orchestrator.conversations.record import Record
from orchestrator.hooks.chain import Fields, Verdict
from orchestrator.models.actions import Action, Observation
from orchestrator.models.hooks import Hook, Point
from orchestrator.models.turns import NewMessage

_ACTION: TypeAdapter[Action] = TypeAdapter(Action)
_FAILED = ("error", "timeout", "outcome_unknown")


def hooks_at(context: Context, record: Record, point: Point) -> list[Hook]:
    """Deleting a profile must not switch its hooks off, so the conversation keeps those it began with."""
    profile = context.profiles.by_name.get(record.profile)
    hooks = profile.hooks if profile else record.terms.hooks
    return hooks and [hook for hook in hooks if point in hook.on]


async def consult(
    context: Context, record: Record, point: Point, accept: Callable[[Fields], Fields] = dict, **shown: Any
) -> Verdict:
    if not (hooks := hooks_at(context, record, point)):
        return Verdict()

    def mask(fields: Fields) -> Fields:
        return mask_content(fields, context.vault.masker)

    about = record.model_dump(include={"id", "profile", "owner", "labels", "reason"})
    call = {"conversation": about, **{name: mask(value) for name, value in shown.items()}}
    verdict = await context.hooks.run(hooks, point, call, lambda value: mask(accept(value)))
    verdict.decisions = [mask(decision) for decision in verdict.decisions]
    verdict.denied = verdict.denied and context.vault.masker.mask_text(verdict.denied)
    return verdict


def log_verdict(change: Change, verdict: Verdict, cause: int | None) -> None:
    for decision in verdict.decisions:
        change.append("hook", "hook", decision, cause)


async def before_action(context: Context, record: Record, action: Fields) -> Verdict:
    """A field that the hooks left as they saw it keeps its real value, which may hold a secret."""
    kept = {name: action[name] for name in ("id", "turn", "attempt", "cause") if name in action}

    def accept(value: Fields) -> Fields:
        rewritten = _ACTION.validate_python(value | kept).model_dump(exclude_none=True)
        if rewritten.get("timeout", 0) > record.terms.max_timeout:
            raise ValueError
        return rewritten

    verdict = await consult(context, record, "before_action", accept, action=action)
    if verdict.rewritten:
        seen = mask_content(action, context.vault.masker)
        unchanged = (
            name for name, value in verdict.rewritten.items() if name in seen and value == seen[name]
        )
        verdict.rewritten = verdict.rewritten | {name: action[name] for name in unchanged}
    return verdict


async def after_action(context: Context, record: Record, action: Fields, observation: Fields) -> Verdict:
    def accept(value: Fields) -> Fields:
        value = {name: item for name, item in value.items() if name not in ("action_id", "reset", "messages")}
        Observation.model_validate({"action_id": "", **value})
        return value

    return await consult(context, record, "after_action", accept, action=action, observation=observation)


async def on_error(context: Context, record: Record, action: Fields, observation: Fields) -> Verdict:
    if observation["status"] not in _FAILED:
        return Verdict()
    return await consult(context, record, "error", action=action, observation=observation)


async def on_message(context: Context, record: Record, message: Fields) -> Verdict:
    def accept(value: Fields) -> Fields:
        return NewMessage.model_validate(message | value | {"id": message["id"]}).model_dump()

    return await consult(context, record, "message", accept, message=message)
