"""Runs a command in the sandbox's shell."""

from __future__ import annotations

import os

from action_executor.wire import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from action_executor.jobs import Job
    from action_executor.sandbox import Sandbox


async def perform(job: Job, sandbox: Sandbox) -> dict[str, object]:
    cwd = job.action.get("cwd")
    if cwd is not None:
        cwd = sandbox.resolve(cwd)
        if not os.path.isdir(cwd):
            raise Refusal(404, "file_not_found", f"There is no folder {cwd} to run the command in.")
        if not os.access(cwd, os.X_OK):
            raise Refusal(403, "file_not_permitted", f"The sandbox's user may not enter {cwd}.")
    if sandbox.trust:
        await sandbox.trust.keep()
    job.open_stream("stdout")
    job.open_stream("stderr")
    return {"exit_code": await sandbox.session.run(job, cwd)}
