"""`console`."""

import html
import os
import sys
import tempfile
import time
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Annotated
from urllib.parse import urlencode

from typer import Argument, Option

from orchestrator.cli.options import connect
from orchestrator.cli.terminal import inert, say

_PREFIX = "sandboxctl-console-"
# Well past the life of the link in it.
_STALE_SECONDS = 600


def console(
    id: Annotated[str | None, Argument(metavar="[ID]", help="Begin at this conversation.")] = None,
    browser: Annotated[bool, Option("--open/--no-open", help="Open it, if there is a browser.")] = True,
) -> None:
    """Open the web console, signed in. Prints a link that works once, for two minutes."""
    with connect() as client:
        where = "&" + urlencode({"c": client.attach(id).id}) if id else ""
        link = client.console_link() + where
    print(inert(link), flush=True)
    if browser and _has_browser() and webbrowser.open(_leading_to(link).as_uri()):
        say("Opened the console in your browser. If it does not show, use the link, within two minutes.")
    else:
        say("Open the link within two minutes. It signs one browser in, as you.")


def _has_browser() -> bool:
    """With no display, `webbrowser` would start a text browser, which cannot run the page."""
    return sys.platform != "linux" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))


def _leading_to(link: str) -> Path:
    """A page that only this user can read. In the browser's arguments, any user could see the link."""
    for earlier in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*.html"):
        with suppress(OSError):
            if earlier.lstat().st_mtime < time.time() - _STALE_SECONDS:
                earlier.unlink()
    # It has to outlast this command: nothing tells when the browser has read it.
    with tempfile.NamedTemporaryFile("w", prefix=_PREFIX, suffix=".html", delete=False) as page:
        page.write(f'<!doctype html><meta http-equiv="refresh" content="0; url={html.escape(link)}">')
    return Path(page.name)
