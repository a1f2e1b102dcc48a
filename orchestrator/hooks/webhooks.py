"""Posts JSON to an address that the operator chose, signed with a stored secret."""

import hmac
import time
from functools import cached_property

import httpx

from orchestrator.secrets.vault import Vault

_MAX_REPLY = 32 << 20


class Failed(Exception):
    """The message is fit for the log."""


class Webhooks:
    def __init__(self, vault: Vault) -> None:
        self._vault = vault

    @cached_property
    def _client(self) -> httpx.AsyncClient:
        # With no limit on connections, a slow receiver cannot take those of another.
        return httpx.AsyncClient(timeout=None, limits=httpx.Limits(max_connections=None, keepalive_expiry=2))

    async def post(self, url: str, secret: str, body: bytes) -> bytes:
        """The reply's body. The caller sets the deadline."""
        key = self._vault.latest.get(secret)
        if not key or key.revoked_at or key.expired:
            raise Failed(f"its signing secret {secret} is not in force")
        now = str(int(time.time()))
        signature = hmac.new(key.value.encode(), now.encode() + b"." + body, "sha256").hexdigest()
        headers = {
            "Content-Type": "application/json",
            "X-Sandbox-Timestamp": now,
            "X-Sandbox-Signature": f"sha256={signature}",
        }
        answer = bytearray()
        try:
            async with self._client.stream("POST", url, content=body, headers=headers) as reply:
                if not reply.is_success:
                    raise Failed(f"it answered {reply.status_code}")
                async for chunk in reply.aiter_bytes():
                    answer += chunk
                    if len(answer) > _MAX_REPLY:
                        raise Failed("its answer is too long")
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise Failed(f"it cannot be reached ({type(error).__name__})") from None
        return bytes(answer)
