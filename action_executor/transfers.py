"""PUT and GET /files, and GET /folder."""

from __future__ import annotations

import os

from action_executor import files
from action_executor.protocol import MAX_FILE_TEXT
from action_executor.system import Suppress
from action_executor.wire import Refusal, bad_request, well_formed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from action_executor.http import Connection
    from action_executor.sandbox import Sandbox

# Files in /proc and /sys claim a size of nothing, or of one page.
_UNTRUSTED_SIZE = 64 << 10
# Together these keep a listing's JSON within the 1 MiB that the orchestrator reads.
_MOST_ENTRIES, _MOST_CHARACTERS = 2000, 60_000


async def upload(connection: Connection, sandbox: Sandbox) -> None:
    request = connection.request
    path, mode = sandbox.resolve(request.query("path")), request.query("mode")
    if mode is not None and (not mode or mode.strip("01234567") or int(mode, 8) > 0o7777):
        raise bad_request("`mode` must be octal, such as 644.")
    files.check_size(int(request.headers.get(b"content-length", 0)), sandbox.file_size_limit, path)
    with files.Draft(path, sandbox.file_size_limit, int(mode, 8) if mode else None) as draft:
        while piece := await connection.read():
            draft.write(piece)
        await draft.commit()
    await connection.reply({"size": draft.size})


async def download(connection: Connection, sandbox: Sandbox) -> None:
    path = sandbox.resolve(connection.request.query("path"))
    with files.Source(path) as source:
        size = os.fstat(source.fd).st_size
        if size > _UNTRUSTED_SIZE:
            await connection.send(connection.head(200, size))
            await connection.send_file(source.fd, size)
            return
        data = source.read(0, MAX_FILE_TEXT + 1)
    if len(data) > MAX_FILE_TEXT:
        raise Refusal(400, "not_a_file", f"{path} has no known size. Copy it to a regular file first.")
    await connection.send(connection.head(200, len(data)), data)


async def list_folder(connection: Connection, sandbox: Sandbox) -> None:
    path = sandbox.resolve(connection.request.query("path"))
    entries: list[dict[str, object]] = []
    characters, truncated = 0, False
    try:
        os.close(files.open_checked(path, os.O_RDONLY | os.O_DIRECTORY))
        with os.scandir(path) as found:
            for entry in found:
                if truncated := len(entries) == _MOST_ENTRIES or characters > _MOST_CHARACTERS:
                    break
                with Suppress(OSError):  # It has just gone.
                    entries.append(files.describe(entry.name, entry.path))
                    characters += len(entry.name) + len(str(entries[-1].get("target", "")))
    except OSError as error:
        raise files.explain(error, path) from None
    await connection.reply({"entries": well_formed(entries), "truncated": truncated})
