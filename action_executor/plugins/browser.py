"""`browser` actions: one Chromium, driven by Playwright, whose newest tab is the page."""

from __future__ import annotations

import asyncio
import base64
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from typing import Any

from . import nss
from .serving import Fields, Interrupts, Refusal, serve

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
_ADVICE = "or use an image built from images/browser.Dockerfile."
# How long an element or a page is waited for, if the action's timeout is not shorter.
_ELEMENT_SECONDS, _PAGE_SECONDS = 10, 60
_NEEDS = {"goto": ("url",), "click": ("selector",), "type": ("text",), "press": ("key",)}


def _network() -> list[str]:
    """The proxy, for all that the sandbox's other tools would send to it."""
    if not (proxy := os.environ.get("https_proxy")):
        return []
    own = [f"[{host}]" if host == "::1" else host for host in os.environ.get("no_proxy", "").split(",")]
    return [f"--proxy-server={proxy}", f"--proxy-bypass-list={';'.join(['<-loopback>', *filter(None, own)])}"]


def _environment(authorities: str) -> dict[str, str]:
    """With a HOME of its own, where it finds the authorities that it is to trust."""
    home = tempfile.mkdtemp(prefix=".sandbox-browser-", dir="/tmp")
    if authorities:
        nss.trust(home, authorities)
    return {**os.environ, "HOME": home}


class Browser:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._playwright: Any = None
        self._context: Any = None
        self._options: object = None

    def perform(self, action: Fields, changes: object) -> Fields:
        for name in _NEEDS.get(action["do"], ()):
            if name not in action:
                raise Refusal("invalid_request", f"`{action['do']}` needs `{name}`.")
        try:
            from playwright.async_api import Error  # type: ignore[import-not-found, unused-ignore]
        except ImportError:
            message = f"{sys.executable} has no Playwright. Run `pip install playwright`, {_ADVICE}"
            raise Refusal("plugin_missing", message) from None
        task = self._loop.create_task(self._perform(action))
        try:
            with Interrupts(lambda: self._loop.call_soon_threadsafe(task.cancel)):
                return self._loop.run_until_complete(task)
        except asyncio.CancelledError:
            return {}
        except Error as error:
            # The call log that follows quotes the page in cut pieces, which could not be masked.
            cause = error.message.partition("\n")[0]
            if "ERR_TUNNEL_CONNECTION_FAILED" in cause:
                cause += ". The profile's network.allow may not list that host."
            elif type(error).__name__ == "TimeoutError" and "selector" in action:
                cause += f" Nothing usable matches {action['selector']}. See the page with `tree`."
            raise Refusal("browser_error", cause.partition(" resolved to ")[0]) from None

    async def _page(self, action: Fields) -> Any:
        from playwright.async_api import async_playwright

        self._playwright = self._playwright or await async_playwright().start()
        options = _network(), action["authorities"]
        if self._context and options != self._options:
            await self._context.browser.close()
        if not (self._context and self._context.browser.is_connected()):
            chromium = self._playwright.chromium
            program = next(filter(None, map(shutil.which, _PROGRAMS)), chromium.executable_path)
            if not os.path.exists(program):
                message = f"This image has no Chromium. Run `apt-get install chromium`, {_ADVICE}"
                raise Refusal("plugin_missing", message)
            browser = await chromium.launch(
                executable_path=program, args=options[0], env=_environment(options[1]), handle_sigint=False
            )
            self._context, self._options = await browser.new_context(), options
            self._context.set_default_timeout(_ELEMENT_SECONDS * 1000)
            self._context.set_default_navigation_timeout(_PAGE_SECONDS * 1000)
        return self._context.pages[-1] if self._context.pages else await self._context.new_page()

    async def _perform(self, action: Fields) -> Fields:
        page = await self._page(action)
        target = page.locator(action["selector"]).first if "selector" in action else None
        reply = await _do(page, target, action)
        page = await self._page(action)
        if action["do"] in ("click", "press"):
            await page.wait_for_load_state()
        title = ""
        with suppress(Exception):  # The page may be on its way to another.
            title = await page.title()
        return {"url": page.url, "title": title, **reply}


async def _do(page: Any, target: Any, action: Fields) -> Fields:
    do = action["do"]
    if do in ("goto", "back"):
        response = await (page.goto(action["url"]) if do == "goto" else page.go_back())
        return {"http_status": response.status} if response else {}
    if do == "text":
        return {"text": await (target or page.locator(":root")).inner_text()}
    if do == "tree":
        return {"text": await (target or page.locator(":root")).aria_snapshot()}
    if do == "screenshot":
        png = await (
            target.screenshot() if target else page.screenshot(full_page=bool(action.get("full_page")))
        )
        return {"images": [{"data": base64.b64encode(png).decode()}]}
    if do == "click":
        await target.click()
    elif do == "type":
        await (target.fill(action["text"]) if target else page.keyboard.type(action["text"]))
    elif do == "press":
        await (target or page.keyboard).press(action["key"])
    elif target and not ("down" in action or "right" in action):
        await target.scroll_into_view_if_needed()
    else:
        by = {"left": action.get("right", 0), "top": action.get("down", 0 if "right" in action else 600)}
        scroll = "(element, by) => (element.parentElement ? element : window).scrollBy(by)"
        await (target or page.locator(":root")).evaluate(scroll, {**by, "behavior": "instant"})
    return {}


def main() -> None:
    sys.path[:] = filter(None, sys.path)  # Nothing in the workspace may stand in for a library.
    serve(Browser().perform)
