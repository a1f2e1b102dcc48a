import os
from urllib.parse import urlencode

import pytest


@pytest.fixture(scope="module")
def browser():
    """For a module only: while it lasts, Playwright's event loop counts as running in this thread."""
    if not (chromium := os.environ.get("SANDBOX_TEST_CHROMIUM")):
        pytest.skip("SANDBOX_TEST_CHROMIUM names no browser")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--no-proxy-server"])


@pytest.fixture
def page(browser):
    """Fails the test if the page's script throws, or is stopped by its own policy."""
    faults = []
    with browser.new_context(viewport={"width": 1200, "height": 760}) as context:
        context.set_default_timeout(60_000)
        context.on("weberror", lambda fault: faults.append(fault.error))
        page = context.new_page()
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        yield page
    assert not faults


@pytest.fixture
def visit(page, service):
    """Signs in by a link, and goes to that place in the console."""

    def visit(key=None, **place):
        with service.client(key) as client:
            page.goto(f"{client.console_link()}&{urlencode(place)}")
        page.get_by_role("button", name="Sign out").wait_for()
        return page

    return visit


@pytest.fixture
def conversation(client):
    with client.conversation(delete=True) as conversation:
        yield conversation
