"""Hands a request to the replica that holds its conversation, and its reply back."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

import httpx
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from orchestrator.api.previews import FORWARDED_HOST
from orchestrator.api.sockets import PER_HOP, Headers, first_of, relay, request_target
from orchestrator.api.streaming import until_disconnect
from orchestrator.conversations.registry import Registry
from orchestrator.errors import Interrupted, Unavailable

FORWARDED = b"x-sandbox-forwarded"


class Forwarder:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=16, keepalive_expiry=30)
        self._transport = httpx.AsyncHTTPTransport(limits=limits, trust_env=False)

    async def forward(self, conversation_id: str, scope: Scope, receive: Receive, send: Send) -> bool:
        """False if no other replica holds it."""
        if not (holder := await self._registry.holder(conversation_id)):
            return False
        received = asyncio.Event()

        async def body() -> AsyncIterator[bytes]:
            async for chunk in Request(scope, receive).stream():
                yield chunk
            received.set()

        async def client_leaves() -> None:
            await received.wait()
            await until_disconnect(receive)

        headers = [(FORWARDED, b"1"), *(header for header in scope["headers"] if header[0] not in PER_HOP)]
        given = dict(scope["headers"])
        if scope["type"] == "websocket":
            headers.append((FORWARDED_HOST, given.get(b"host", b"")))
            work = [relay("ws" + holder[1].removeprefix("http").rstrip("/"), headers, scope, receive, send)]
        else:
            if not (has_body := b"content-length" in given or b"transfer-encoding" in given):
                received.set()
            work = [
                self._relay(holder[1], headers, scope, body() if has_body else None, send),
                client_leaves(),
            ]
        try:
            await first_of(*work, self._holds(conversation_id, holder))
        except httpx.HTTPError as error:
            raise Interrupted(
                f"The replica that holds this conversation is away ({error!r}). Send this again."
            ) from None
        return True

    async def _holds(self, conversation_id: str, holder: tuple[str, str]) -> None:
        """A frozen replica closes no connection, so its lease tells us when to give up."""
        while True:
            await asyncio.sleep(1)
            with suppress(Unavailable):
                if await self._registry.is_alive(holder[0]):
                    continue
                break
        raise Interrupted(f"The replica that held conversation {conversation_id} is gone. Send this again.")

    async def _relay(
        self, url: str, headers: Headers, scope: Scope, body: AsyncIterator[bytes] | None, send: Send
    ) -> None:
        request = httpx.Request(
            scope["method"],
            url,
            headers=headers,
            content=body,
            extensions={"timeout": {"connect": 3}, "target": request_target(scope)},
        )
        reply = await self._transport.handle_async_request(request)
        try:
            headers = [
                (name.lower(), value) for name, value in reply.headers.raw if name.lower() not in PER_HOP
            ]
            await send({"type": "http.response.start", "status": reply.status_code, "headers": headers})
            async for chunk in reply.aiter_raw():
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        finally:
            await reply.aclose()
        await send({"type": "http.response.body"})
