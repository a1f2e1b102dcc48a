"""Runs a command in the sandbox's shell."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from action_executor.jobs import Job
    from action_executor.sandbox import Sandbox


async def perform(job: Job, sandbox: Sandbox) -> dict[str, object]:
    cwd = job.action.get("cwd")
    if cwd is not None:
        cwd = sandbox.folder(cwd)
    if sandbox.trust:
        await sandbox.trust.keep()
    job.open_stream("stdout")
    job.open_stream("stderr")
    return {"exit_code": await sandbox.session.run(job, cwd)}
