"""The console's files, which hold no data and so need no key, and the tickets that sign a browser in."""

import hashlib
import time
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse

from orchestrator.api.services import services
from orchestrator.errors import NotFound, Unauthorized
from orchestrator.secrets.api_keys import require_role

router = APIRouter(prefix="/console", include_in_schema=False)

TICKET_SECONDS = 120
_PURPOSE = "console ticket"
_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    *(f"{what} 'none'" for what in ("base-uri", "form-action", "frame-ancestors", "trusted-types")),
    # With no trusted type to be had, the browser refuses innerHTML and its kin.
    "require-trusted-types-for 'script'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    "referrer-policy": "no-referrer",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-cache",
}
_PRIVATE = _HEADERS | {"cache-control": "no-store"}
# Each with the time after which it is refused anyway.
_used_tickets: dict[bytes, float] = {}


class _File(NamedTuple):
    content: bytes
    media_type: str
    etag: str


@cache
def _files() -> dict[str, _File]:
    """Read together, so that an upgrade under a running server cannot mix two releases."""
    found = {}
    for file in (files("orchestrator") / "console").iterdir():
        if media_type := _TYPES.get(file.name.rpartition(".")[2]):
            content = file.read_bytes()
            found[file.name] = _File(content, media_type, f'"{hashlib.sha256(content).hexdigest()[:32]}"')
    return found


@router.get("")
async def add_slash() -> Response:
    """Relative, so that it holds behind any prefix."""
    return RedirectResponse("console/")


@router.get("/{name:path}")
async def serve(request: Request, name: str) -> Response:
    if (file := _files().get(name or "index.html")) is None:
        raise NotFound("The console has no such file. It begins at /console/.")
    headers = _HEADERS | {"etag": file.etag}
    if request.headers.get("if-none-match") == file.etag:
        return Response(status_code=304, headers=headers)
    return Response(file.content, media_type=file.media_type, headers=headers)


def _credential(request: Request) -> str:
    return request.headers.get("authorization", "").partition(" ")[2].strip()


@router.post("/ticket")
async def issue_ticket(request: Request) -> Response:
    """The caller's key and a deadline, sealed. Any replica can open it, and it is harmless once old."""
    parts, key = services(request), _credential(request)
    await parts.context.catalog.refresh()
    require_role(parts.keys.authenticate(key), "user")
    sealed = parts.context.cipher.seal(f"{time.time() + TICKET_SECONDS:.0f} {key}".encode(), _PURPOSE)
    return JSONResponse({"ticket": sealed.hex()}, headers=_PRIVATE)


@router.post("/key")
async def redeem_ticket(request: Request) -> Response:
    refusal = Unauthorized("That link was used already, or is too old. Run `sandboxctl console` again.")
    try:
        sealed = bytes.fromhex(_credential(request))
        deadline, key = services(request).context.cipher.open(sealed, _PURPOSE).decode().split(" ", 1)
    except (ValueError, InvalidTag):
        raise refusal from None
    now = time.time()
    for old in [ticket for ticket, until in _used_tickets.items() if until < now]:
        del _used_tickets[old]
    if float(deadline) < now or sealed in _used_tickets:
        raise refusal
    _used_tickets[sealed] = float(deadline)
    return JSONResponse({"key": key}, headers=_PRIVATE)
