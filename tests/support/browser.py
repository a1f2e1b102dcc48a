"""The image with Chromium, Playwright, ipykernel and matplotlib. `.ci/browser-image` builds one."""

import os

import pytest

BROWSER_IMAGE = os.environ.get("SANDBOX_TEST_BROWSER_IMAGE")
needs_browser_image = pytest.mark.skipif(not BROWSER_IMAGE, reason="SANDBOX_TEST_BROWSER_IMAGE is not set")
