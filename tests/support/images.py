"""The images that tests name. Nothing is ever pulled."""

import os
import shutil
import subprocess
from functools import cache

import pytest

# Has bash, coreutils, procps, git, curl and python3.
IMAGE = os.environ.get("SANDBOX_TEST_IMAGE", "host")
# Has a static busybox and nothing else.
BARE_IMAGE = os.environ.get("SANDBOX_TEST_BARE_IMAGE")

needs_bare_image = pytest.mark.skipif(not BARE_IMAGE, reason="SANDBOX_TEST_BARE_IMAGE is not set")
needs_real_image = pytest.mark.skipif(IMAGE == "host", reason="SANDBOX_TEST_IMAGE is not set")


@cache
def has_bubblewrap():
    probe = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"]
    return bool(shutil.which("bwrap")) and subprocess.run(probe, capture_output=True).returncode == 0


needs_bubblewrap = pytest.mark.skipif(not has_bubblewrap(), reason="bubblewrap does not work here")
