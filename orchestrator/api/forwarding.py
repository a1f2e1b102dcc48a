"""Hands a request to the replica that holds its conversation, and its reply back."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

import httpx
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from orchestrator.api.streaming import until_disconnect
from orchestrator.conversations.registry import Registry
from orchestrator.errors import Interrupted, Unavailable

FORWARDED = b"x-sandbox-forwarded"
_PER_HOP = (b"connection", b"keep-alive", b"transfer-encoding", b"expect")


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

        tasks = [
            asyncio.create_task(work)
            for work in (
                self._relay(holder[1], scope, body(), send),
                self._holds(conversation_id, holder),
                client_leaves(),
            )
        ]
        try:
            await (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0].pop()
        except httpx.HTTPError as error:
            raise Interrupted(
                f"The replica that holds this conversation is away ({error!r}). Send this again."
            ) from None
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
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

    async def _relay(self, url: str, scope: Scope, body: AsyncIterator[bytes], send: Send) -> None:
        request = httpx.Request(
            scope["method"],
            httpx.URL(url).copy_with(path=scope["path"], query=scope["query_string"] or None),
            headers=[
                (FORWARDED, b"1"),
                *(header for header in scope["headers"] if header[0] not in _PER_HOP),
            ],
            content=body,
            extensions={"timeout": {"connect": 3}},
        )
        reply = await self._transport.handle_async_request(request)
        try:
            headers = [
                (name.lower(), value) for name, value in reply.headers.raw if name.lower() not in _PER_HOP
            ]
            await send({"type": "http.response.start", "status": reply.status_code, "headers": headers})
            async for chunk in reply.aiter_raw():
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        finally:
            await reply.aclose()
        await send({"type": "http.response.body"})
