"""A backend's folder of bundles. Those of earlier releases stay for as long as a sandbox runs on them."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

from orchestrator.backends import bundle
from orchestrator.errors import SandboxFailed

_BEING_BUILT_SECONDS = 600


def current(cache: Path) -> bundle.Bundle:
    try:
        return bundle.build(cache)
    except (bundle.BundleError, OSError) as error:
        raise SandboxFailed(f"The executor's bundle cannot be built in {cache}: {error}") from None


def remove_unused(cache: Path, used: set[str]) -> None:
    for path in cache.iterdir():
        with suppress(OSError):
            if path.name not in used and path.stat().st_mtime < time.time() - _BEING_BUILT_SECONDS:
                shutil.rmtree(path)
