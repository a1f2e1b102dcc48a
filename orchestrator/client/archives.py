"""A local folder as a tar stream, and back. What comes out of a sandbox is not trusted."""

import io
import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from orchestrator.client.runtimes import CHUNK
from orchestrator.errors import BadArchive


def _walk(folder: str, prefix: str = "") -> Iterator[tuple[os.DirEntry[str], str]]:
    """Each entry with its relative name, parents first. Links are not followed."""
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        yield entry, prefix + entry.name
        if entry.is_dir(follow_symlinks=False):
            yield from _walk(entry.path, f"{prefix}{entry.name}/")


def _blocks(folder: Path) -> Iterator[bytes]:
    for entry, name in _walk(str(folder)):
        status, member = entry.stat(follow_symlinks=False), tarfile.TarInfo(name)
        member.mode, member.mtime = status.st_mode & 0o777, int(status.st_mtime)
        if entry.is_symlink():
            member.type, member.linkname = tarfile.SYMTYPE, os.readlink(entry)
        elif entry.is_dir():
            member.type = tarfile.DIRTYPE
        elif entry.is_file():
            member.size = status.st_size
        else:
            continue  # A socket, pipe or device means nothing elsewhere.
        yield member.tobuf()
        if left := member.size:
            with open(entry, "rb") as file:
                while left:
                    if not (piece := file.read(min(left, CHUNK))):
                        raise OSError(f"{entry.path} shrank while it was being read. Try again.")
                    left -= len(piece)
                    yield piece
            yield bytes(-member.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def pack(folder: Path) -> Iterator[bytes]:
    buffer = io.BytesIO()
    for block in _blocks(folder):
        if buffer.tell() >= CHUNK:
            yield buffer.getvalue()
            buffer = io.BytesIO()
        buffer.write(block)
    yield buffer.getvalue()


def nearest_folder(path: Path) -> Path:
    """Where temporary files are on the same file system as `path`."""
    return next(folder for folder in (path, *path.parents) if folder.is_dir())


def unpack(archive: IO[bytes], dest: Path) -> list[str]:
    """Merges the archive into `dest`, which is untouched unless all of it is good.

    Returns the names of the links that were left out, because they lead outside.
    """
    with tempfile.TemporaryDirectory(prefix=".download-", dir=nearest_folder(dest)) as temporary:
        staged = Path(temporary).resolve()
        try:
            links = _stage(archive, staged)
        except (
            tarfile.TarError,
            FileExistsError,
            NotADirectoryError,
            IsADirectoryError,
            ValueError,
        ) as error:
            raise BadArchive(
                f"The sandbox sent a malformed archive, so nothing was written: {error}"
            ) from None
        outside = [link for link in links if not Path(os.path.realpath(link)).is_relative_to(staged)]
        for link in outside:
            link.unlink()
        moves = list(_moves(staged, dest))
        dest.mkdir(parents=True, exist_ok=True)
        for source, place in moves:
            source.replace(place)
        return [str(link.relative_to(staged)) for link in outside]


def _inside(root: Path, name: str) -> Path:
    if name.startswith("/") or ".." in PurePosixPath(name).parts:
        raise ValueError(f"{name!r} is outside the folder")
    return root / name


def _stage(archive: IO[bytes], root: Path) -> list[Path]:
    """Links are made last, so no write can pass through one. tarfile's filters have been got around."""
    links = {}
    with tarfile.open(fileobj=archive, mode="r:") as tar:
        for member in tar:
            if (path := _inside(root, member.name)) == root:
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            if member.isdir():
                path.mkdir(exist_ok=True)
                path.chmod(member.mode & 0o755 | 0o700)
            elif member.issym():
                links[path] = member.linkname
            elif member.islnk():
                if not (original := _inside(root, member.linkname)).is_file():
                    raise ValueError(f"{member.name!r} is a hard link to no file")
                os.link(original, path)
            elif member.isfile() and (content := tar.extractfile(member)):
                with open(path, "xb") as file:
                    shutil.copyfileobj(content, file, CHUNK)
                path.chmod(member.mode & 0o755 | 0o600)
                os.utime(path, (member.mtime, member.mtime))
    for path, points_to in links.items():
        path.symlink_to(points_to)
    return list(links)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _moves(staged: Path, dest: Path) -> Iterator[tuple[Path, Path]]:
    for source in staged.iterdir():
        place = dest / source.name
        if os.path.lexists(place) and _is_folder(source) != _is_folder(place):
            raise FileExistsError(
                f"{place} is a folder on one side only, so nothing was written. Move it away first."
            )
        if _is_folder(place):
            yield from _moves(source, place)
        else:
            yield source, place
