"""Action kinds. Each is a module with `async def perform(job, sandbox)`, imported when first used.

It returns the observation's own fields, and gives texts to the job. It must not block: it raises Refusal to
end as `error`, and Stopped once `job.must_stop()`.
"""

from __future__ import annotations

from action_executor.wire import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from action_executor.jobs import Job
    from action_executor.sandbox import Sandbox

    Perform = Callable[[Job, Sandbox], Awaitable[dict[str, object]]]

MODULES = {
    "run": "action_executor.kinds.run",
    "read": "action_executor.kinds.read",
    "write": "action_executor.kinds.write",
    "edit": "action_executor.kinds.edit",
}
_loaded: dict[str, Perform] = {}


def load(kind: str) -> Perform:
    if kind not in MODULES:
        raise Refusal(400, "unknown_kind", f"This sandbox has no action {kind}, only {', '.join(MODULES)}.")
    if kind not in _loaded:
        _loaded[kind] = __import__(MODULES[kind], fromlist=["perform"]).perform
    return _loaded[kind]
