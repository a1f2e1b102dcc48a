"""Action kinds. Each is an `async def perform(job, sandbox)`, whose module is imported when first used.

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

    Fields = dict[str, object]
    Perform = Callable[[Job, Sandbox], Awaitable[Fields]]

# Kind -> MODULE:FUNCTION, in this package.
KINDS = {
    "run": "run:perform",
    "read": "read:perform",
    "write": "write:perform",
    "edit": "edit:perform",
    "insert": "edit:insert",
    "undo": "edit:undo",
    "list": "tree:list_folder",
    "stat": "tree:describe",
    "glob": "tree:glob",
    "move": "tree:move",
    "remove": "tree:remove",
    "empty": "tree:empty",
    "search": "search:perform",
    "clone": "git:clone",
    "git_changes": "git:changes",
    "git_diff": "git:diff",
    "process_start": "background:start",
    "process_logs": "background:logs",
    "process_input": "background:give_input",
    "process_signal": "background:send_signal",
    "process_wait": "background:wait",
    "process_stop": "background:stop",
    "process_list": "background:list_all",
    "terminal_open": "terminal:open_new",
    "terminal_send": "terminal:send",
    "terminal_read": "terminal:read",
    "terminal_resize": "terminal:resize",
    "python": "plugin:python",
    "browser": "plugin:browser",
    "plugin": "plugin:perform",
}
_loaded: dict[str, Perform] = {}


def load(kind: str) -> Perform:
    if kind not in KINDS:
        raise Refusal(400, "unknown_kind", f"This sandbox has no action {kind}, only {', '.join(KINDS)}.")
    if kind not in _loaded:
        module, function = KINDS[kind].split(":")
        _loaded[kind] = getattr(__import__(f"{__name__}.{module}", fromlist=[function]), function)
    return _loaded[kind]
