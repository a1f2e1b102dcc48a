"""Fills a pod's volumes."""

import os
import shutil
import stat
import sys

from action_executor.protocol import BUNDLE_DIR


def install(dest: str) -> None:
    """Copies the bundle."""
    os.makedirs(dest, exist_ok=True)
    _copy_contents(BUNDLE_DIR, dest, {})


def seed(source: str, dest: str) -> None:
    """Copies what can be read of `source`, unless `dest` already has something."""
    os.makedirs(dest, exist_ok=True)
    if os.path.isdir(source) and not set(os.listdir(dest)) - {"lost+found"}:
        _copy_contents(source, dest, {})


def _copy_contents(source: str, dest: str, linked: dict[tuple[int, int], str]) -> None:
    if not os.access(source, os.R_OK | os.X_OK):
        print(f"Left out the contents of {source}: not readable.", file=sys.stderr)
        return
    for name in os.listdir(source):
        old, new = os.path.join(source, name), os.path.join(dest, name)
        info = os.lstat(old)
        if stat.S_ISDIR(info.st_mode):
            os.makedirs(new, exist_ok=True)
            _copy_contents(old, new, linked)
        elif stat.S_ISLNK(info.st_mode):
            os.symlink(os.readlink(old), new)
            continue
        elif not stat.S_ISREG(info.st_mode) or not os.access(old, os.R_OK):
            print(f"Left out {old}: not a readable file.", file=sys.stderr)
            continue
        elif info.st_nlink > 1 and (first := linked.setdefault((info.st_dev, info.st_ino), new)) != new:
            os.link(first, new)
        else:
            shutil.copyfile(old, new)
        os.chmod(new, stat.S_IMODE(info.st_mode))
        os.utime(new, ns=(info.st_atime_ns, info.st_mtime_ns))
