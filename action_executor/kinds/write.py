"""Makes or replaces a file."""

from __future__ import annotations

from action_executor import files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from action_executor.jobs import Job
    from action_executor.sandbox import Sandbox


async def perform(job: Job, sandbox: Sandbox) -> dict[str, object]:
    path = sandbox.resolve(job.action["path"])
    await files.replace(path, job.action["content"].encode(), sandbox.file_size_limit)
    return {}
