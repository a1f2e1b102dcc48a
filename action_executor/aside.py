"""Work that blocks, or may never end, is done in a copy of the executor that can be killed."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import marshal
import os

from action_executor import files, launching, loop
from action_executor.jobs import Stopped
from action_executor.loop import Wait
from action_executor.processes import Child
from action_executor.system import Suppress
from action_executor.wire import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from action_executor.jobs import Job
    from action_executor.kinds import Fields


async def aside(job: Job, path: str, work: Callable[[], Fields]) -> Fields:
    """What `work` returns. An OSError in it is explained as one about its own file, or else `path`."""
    source, sink = launching.pipe(0)

    def become() -> None:
        # Or connections that the executor closes meanwhile would stay open.
        for fd in map(int, os.listdir("/proc/self/fd")):
            if fd > 2 and fd != sink:
                with Suppress(OSError):
                    os.close(fd)
        _signal.set_wakeup_fd(-1)
        try:
            try:
                result = work()
            except OSError as error:
                raise files.explain(
                    error, error.filename if isinstance(error.filename, str) else path
                ) from None
        except Refusal as refusal:
            result = {"status": "error", "error": refusal.body}
        files.write_all(sink, marshal.dumps(result))

    try:
        child = Child(launching.fork(become))
    except Refusal:
        os.close(source)
        raise
    finally:
        os.close(sink)
    reply = bytearray()
    outlet = launching.Outlet(source, reply.extend)
    loop.spawn(outlet.pump())
    await Wait(child.exited, job.interrupted, deadline=job.deadline)
    if not child.exited.is_set:
        child.signal(_signal.SIGKILL)
        await Wait(child.exited)
        raise Stopped
    outlet.collect()
    if child.exit_code:
        message = f"The action ended with status {child.exit_code}: it may have run out of memory."
        raise Refusal(500, "executor_fault", message)
    fields: Fields = marshal.loads(reply)
    return fields
