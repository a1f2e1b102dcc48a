"""GET /usage."""

from __future__ import annotations

import os
import stat

from action_executor import loop, processes
from action_executor.shell.streams import PREFIX
from action_executor.system import Suppress, read_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from action_executor.http import Connection
    from action_executor.protocol import Usage
    from action_executor.sandbox import Sandbox


async def report(connection: Connection, sandbox: Sandbox) -> None:
    home = sandbox.image_environment.get("HOME", "/")
    roots = {os.path.realpath(path) for path in (sandbox.workdir, home)}
    volatile = False
    with Suppress(OSError):
        volatile = any(not name.startswith(PREFIX) for name in os.listdir("/dev/shm"))
    usage: Usage = {
        "disk_bytes": await _disk_bytes(roots),
        "processes": sum(map(_is_work, set(processes.others()) - sandbox.session.idle_pids())),
        "volatile_files": volatile,
    }
    await connection.reply(usage)


def _is_work(pid: int) -> bool:
    # Zombies have no arguments, and a relay is the orchestrator's own connection.
    arguments = read_file(f"/proc/{pid}/cmdline")
    return bool(arguments) and b"/executor.py\0relay\0" not in arguments


async def _disk_bytes(roots: set[str]) -> int:
    """As `du -x` counts: blocks, each file once, on the root's own file system."""
    total = seen = 0
    linked: set[tuple[int, int]] = set()
    for root in filter(os.path.isdir, roots):
        device, folders = os.stat(root).st_dev, [root]
        while folders:
            with Suppress(OSError), os.scandir(folders.pop()) as entries:
                for entry in entries:
                    if (seen := seen + 1) % 100 == 0:
                        await loop.sleep()
                    try:
                        info = entry.stat(follow_symlinks=False)
                    except OSError:
                        continue
                    if stat.S_ISDIR(info.st_mode):
                        if info.st_dev == device and entry.path not in roots:
                            folders.append(entry.path)
                    elif info.st_nlink > 1:
                        if (info.st_dev, info.st_ino) in linked:
                            continue
                        linked.add((info.st_dev, info.st_ino))
                    total += info.st_blocks * 512
    return total
