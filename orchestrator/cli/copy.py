"""`cp`: files and folders into and out of a conversation."""

import io
import os
import posixpath
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument

from orchestrator import ConversationHandle
from orchestrator.cli.options import connect
from orchestrator.errors import FileNotFound, FileNotPermitted, InvalidRequest, NotAFile


def cp(
    source: Annotated[str, Argument(metavar="SOURCE", help="PATH, ID:PATH, or - for stdin.")],
    dest: Annotated[str, Argument(metavar="DEST", help="PATH, ID:PATH, or - for stdout.")],
) -> None:
    """Copy a file or folder into or out of a conversation.

    As with cp -r, it goes inside a DEST that is a folder, and FOLDER/. means the folder's contents.
    """
    (source_id, source), (dest_id, dest) = _split(source), _split(dest)
    if bool(source_id) == bool(dest_id):
        raise InvalidRequest("Write exactly one side as ID:PATH. Start a local path that has a colon with ./")
    with connect() as client:
        if source_id:
            _download(client.attach(source_id), source, dest)
        else:
            _upload(client.attach(dest_id), source, dest)


def _split(argument: str) -> tuple[str, str]:
    """An id may have colons but no slash."""
    id = argument.partition("/")[0].rpartition(":")[0]
    return (id, argument[len(id) + 1 :] or ".") if id else ("", argument)


def _name(path: str) -> str:
    """What it is called inside a folder. `.` stands for its contents."""
    name = posixpath.basename(path.rstrip("/"))
    return "." if name in ("", "..") else name


def _download(conversation: ConversationHandle, source: str, dest: str) -> None:
    if dest == "-":
        with open(1, "wb", closefd=False) as stdout:
            conversation.download(source, stdout)
        return
    place = Path(dest, _name(source)) if dest.endswith("/") or os.path.isdir(dest) else Path(dest)
    if place.is_dir():
        return conversation.download_dir(source, place)
    try:
        conversation.download(source, place)
    except NotAFile:
        conversation.download_dir(source, place)


def _upload(conversation: ConversationHandle, source: str, dest: str) -> None:
    inside = posixpath.join(dest, _name(source))
    if source == "-":
        conversation.upload(sys.stdin.buffer, dest)
    elif os.path.isdir(source):
        conversation.upload_dir(source, inside if _is_folder(conversation, dest) else dest)
    else:
        conversation.upload(source, inside if _is_folder(conversation, dest) else dest)


class _Probe(io.BytesIO):
    """Ends a download at its first bytes."""

    def write(self, _: object) -> int:
        raise FileExistsError


def _is_folder(conversation: ConversationHandle, path: str) -> bool:
    if path.endswith("/"):
        return True
    try:
        conversation.download(path, _Probe())
    except NotAFile:
        return True
    except (FileExistsError, FileNotFound, FileNotPermitted):
        pass
    return False
