"""Lists, describes, moves and removes files and folders. A link is never followed at the end of a path."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator

from action_executor import files, walking
from action_executor.aside import aside
from action_executor.system import Suppress
from action_executor.wire import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from action_executor.jobs import Job
    from action_executor.kinds import Fields
    from action_executor.sandbox import Sandbox


async def describe(job: Job, sandbox: Sandbox) -> Fields:
    path = sandbox.resolve(job.action["path"])
    try:
        return {"entry": files.describe(job.action["path"], path)}
    except OSError as error:
        raise files.explain(error, path) from None


async def list_folder(job: Job, sandbox: Sandbox) -> Fields:
    action = job.action
    root, prefix = sandbox.resolve(action.get("path", ".")), walking.prefix_of(action.get("path", "."))

    def entries() -> Iterator[Fields]:
        for path, entry in walking.walk(root, action.get("exclude", []), action.get("depth", 1)):
            with Suppress(OSError):  # It has just gone.
                yield files.describe(prefix + path, entry.path)

    return await aside(job, root, lambda: walking.first("entries", entries(), action.get("limit")))


async def glob(job: Job, sandbox: Sandbox) -> Fields:
    action, pattern = job.action, job.action["pattern"]
    root, prefix = sandbox.resolve(action.get("path", ".")), walking.prefix_of(action.get("path", "."))

    def paths() -> Iterator[str]:
        matches = walking.matcher(pattern, anywhere=False)
        depth = 4096 if "**" in pattern else pattern.count("/") + 1
        for path, entry in walking.walk(root, action.get("exclude", []), depth):
            if matches(path) and (not pattern.endswith("/") or entry.is_dir()):
                yield prefix + path

    return await aside(job, root, lambda: walking.first("paths", paths(), action.get("limit")))


def _itself(sandbox: Sandbox, given: str) -> str:
    """The path of the thing to move or remove, which the workspace must outlast."""
    folder, name = os.path.split(sandbox.resolve(given).rstrip("/"))
    path = os.path.join(os.path.realpath(folder or "/"), name)
    if name in ("", ".", "..") or f"{os.path.realpath(sandbox.workdir)}/".startswith(f"{path}/"):
        raise Refusal(400, "not_a_file", f"{given} may hold the workspace itself. Name what is in it.")
    return path


def _is_folder(path: str) -> bool:
    return stat.S_ISDIR(os.lstat(path).st_mode)


async def move(job: Job, sandbox: Sandbox) -> Fields:
    source, dest = _itself(sandbox, job.action["path"]), _itself(sandbox, job.action["to"])

    def work() -> Fields:
        if _is_folder(source) and f"{dest}/".startswith(f"{source}/"):
            raise Refusal(400, "not_a_file", f"{source} cannot be moved into itself.")
        if os.path.lexists(dest) and (_is_folder(dest) or not job.action.get("overwrite")):
            advice = "Give the new path in full" if _is_folder(dest) else "Set `overwrite` to replace it"
            raise Refusal(409, "file_exists", f"{dest} exists. {advice}.")
        files.make_folders(os.path.dirname(dest))
        try:
            os.rename(source, dest)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            _move_across(source, dest)
        return {}

    return await aside(job, source, work)


def _move_across(source: str, dest: str) -> None:
    """Nothing is replaced or removed until the copy is whole."""
    import shutil

    draft = f"{os.path.dirname(dest)}/.sandbox-{os.urandom(8).hex()}.tmp"
    try:
        if _is_folder(source):
            shutil.copytree(source, draft, symlinks=True)
        else:
            shutil.copy2(source, draft, follow_symlinks=False)
        os.rename(draft, dest)
    except shutil.Error as error:
        raise Refusal(400, "not_a_file", f"{source} could not be copied: {str(error)[:500]}") from None
    finally:
        if os.path.lexists(draft):
            _remove_all(draft)
    _remove_all(source)


def _clear(folder: str) -> None:
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        os.chmod(folder, 0o700)
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for entry in list(os.scandir(fd)):
            if entry.is_dir(follow_symlinks=False):
                _clear(f"{folder}/{entry.name}")
                os.rmdir(entry.name, dir_fd=fd)
            else:
                os.unlink(entry.name, dir_fd=fd)
    finally:
        os.close(fd)


def _remove_all(path: str) -> None:
    if _is_folder(path):
        _clear(path)
        os.rmdir(path)
    else:
        os.unlink(path)


async def remove(job: Job, sandbox: Sandbox) -> Fields:
    path = _itself(sandbox, job.action["path"])

    def work() -> Fields:
        if not job.action.get("recursive") and _is_folder(path) and os.listdir(path):
            raise Refusal(400, "folder_not_empty", f"{path} is not empty. Set `recursive` to remove it all.")
        _remove_all(path)
        return {}

    return await aside(job, path, work)


async def empty(job: Job, sandbox: Sandbox) -> Fields:
    """For a new workspace that is about to be filled. Clients cannot ask for it."""

    def work() -> Fields:
        _clear(sandbox.workdir)
        return {}

    return await aside(job, sandbox.workdir, work)
