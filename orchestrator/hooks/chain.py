"""Runs the hooks of one point in order. Each sees what the one before has left."""

import asyncio
import inspect
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import entry_points
from typing import Any
from urllib.parse import urlsplit

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from orchestrator.errors import InvalidRequest
from orchestrator.hooks.webhooks import Failed, Webhooks
from orchestrator.models.hooks import Decision, Hook, Point

logger = logging.getLogger(__name__)

GROUP = "sandbox_orchestrator.hooks"
Fields = dict[str, Any]
_REWRITES = {"before_action": "action", "after_action": "observation", "message": "message"}


@cache
def installed(name: str) -> Callable[[Fields], Any]:
    for entry in entry_points(group=GROUP, name=name):
        handler: Callable[[Fields], Any] = entry.load()
        return handler
    raise InvalidRequest(
        f"No hook {name} is installed. Add an entry point in {GROUP}, and restart the service."
    )


@dataclass
class Verdict:
    decisions: list[Fields] = field(default_factory=list)
    """The data of one event each."""
    denied: str | None = None
    rewritten: Fields | None = None


class Hooks:
    def __init__(self, webhooks: Webhooks) -> None:
        self._webhooks = webhooks
        # Of their own, so that handlers that hang cannot starve the rest of the service.
        self._threads = ThreadPoolExecutor(64, "hook")

    async def run(
        self, hooks: list[Hook], point: Point, call: Fields, accept: Callable[[Fields], Fields]
    ) -> Verdict:
        """`call` is masked. `accept` validates and masks a rewritten value, or raises ValueError."""
        verdict, subject = Verdict(), _REWRITES.get(point)
        for hook in hooks:
            label = hook.name or urlsplit(hook.url or "").netloc.rpartition("@")[2]
            decision = await self._decide(hook, {"point": point, **call})
            event: Fields = {
                "point": point,
                "hook": label,
                "decision": decision.decision,
                "reason": decision.reason,
            }
            if decision.decision == "rewrite":
                try:
                    if not subject or (value := getattr(decision, subject)) is None:
                        raise ValueError
                    verdict.rewritten = accept(value)
                    event |= {"original": call[subject], subject: verdict.rewritten}
                    call = call | {subject: verdict.rewritten}
                except ValueError:
                    event |= {"decision": "deny", "reason": f"it gave no valid rewrite for the point {point}"}
            verdict.decisions.append(event)
            if event["decision"] == "deny":
                verdict.denied = f"Hook {label} denied this: {event['reason'] or 'it gave no reason'}"
                break
        return verdict

    async def _decide(self, hook: Hook, call: Fields) -> Decision:
        try:
            async with asyncio.timeout(hook.timeout):
                return Decision.model_validate(await self._ask(hook, to_json(call)) or {})
        except TimeoutError:
            reason = f"it did not answer within {hook.timeout:g} s"
        except ValidationError:
            reason = "its answer is no decision"
        except (Failed, InvalidRequest) as error:
            reason = str(error)
        except (Exception, SystemExit) as error:
            logger.warning("a hook failed", exc_info=error)
            reason = f"it failed with {type(error).__name__}"
        return Decision(decision="deny", reason=reason)

    async def _ask(self, hook: Hook, body: bytes) -> object:
        if hook.url and hook.secret:
            return from_json(await self._webhooks.post(hook.url, hook.secret, body) or b"null")
        handler = installed(hook.name)
        if inspect.iscoroutinefunction(handler):
            return await handler(from_json(body))
        return await asyncio.get_running_loop().run_in_executor(self._threads, handler, from_json(body))
