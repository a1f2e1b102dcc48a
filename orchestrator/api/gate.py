"""What every request passes first: its key, its size, and which replica it is for."""

import asyncio
import re
import time

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from orchestrator.api import previews
from orchestrator.api.forwarding import FORWARDED, Forwarder
from orchestrator.api.openhands import admission as openhands
from orchestrator.api.services import Services
from orchestrator.api.shortcut import PLAIN_ACTION, post_action
from orchestrator.api.statuses import error_response
from orchestrator.errors import Interrupted, TooLarge

_CONVERSATION = re.compile(r"/v1/conversations/([\w.:@+=-]+)(?:/(\w+)|$)")
_PUBLIC = re.compile(r"/healthz?$|/console(/|$)")
_STREAMED = ("files", "archive")


class Gate:
    def __init__(self, app: ASGIApp, services: Services) -> None:
        self._app, self._services = app, services
        self._settings = services.context.settings
        self._forwarder = Forwarder(services.registry) if services.context.store.shared else None
        self.open_requests = 0
        self.used_at = time.monotonic()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = False

        async def sending(message: Message) -> None:
            nonlocal started
            started = True
            await send(message)

        self.open_requests += 1
        try:
            await self._pass(scope, receive, sending)
        except ClientDisconnect:
            pass
        except asyncio.CancelledError:
            if not started:  # The server is stopping, and would answer with a 500, which nobody resends.
                stopping = Interrupted("The service is stopping. Send this again, with the same id.")
                await error_response(stopping)(scope, receive, send)
            raise
        except Exception as error:
            response = error_response(error)
            if not started:  # Otherwise the server cuts the connection, so the client sees a reply cut short.
                await response(scope, receive, send)
        finally:
            self.open_requests -= 1
            self.used_at = time.monotonic()

    async def _pass(self, scope: Scope, receive: Receive, send: Send) -> None:
        services, prefix = self._services, self._settings.root_path.rstrip("/")
        headers = dict(scope["headers"])
        forwarder = None if FORWARDED in headers else self._forwarder
        if token := previews.token_of(scope):
            return await previews.serve(services, forwarder, token, scope, receive, send)
        # An ingress may strip its prefix or leave it.
        path = scope["path"].removeprefix(prefix) if scope["path"].startswith(prefix + "/") else scope["path"]
        scope.update(services=services, root_path=prefix, path=prefix + path)
        if not path.startswith("/v1/"):
            if _PUBLIC.match(path):
                return await self._app(scope, receive, send)
            if scope["type"] == "http" and openhands.PATHS.match(path):
                return await self._pass_openhands(path, headers, forwarder, scope, receive, send)
        scheme, _, key = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
        await services.context.catalog.refresh()
        scope["auth"] = services.keys.authenticate(key.strip() if scheme.lower() == "bearer" else "")
        route = _CONVERSATION.match(path)
        if route and forwarder and await forwarder.forward(route[1], scope, receive, send):
            return None
        if not (route and route[2] in _STREAMED):
            receive = self._bounded(receive, headers.get(b"content-length"))
        if (
            scope.get("method") == "POST"
            and not scope["query_string"]
            and (plain := PLAIN_ACTION.fullmatch(path))
        ):
            return await post_action(plain[1], scope, receive, send)
        return await self._app(scope, receive, send)

    async def _pass_openhands(
        self,
        path: str,
        headers: dict[bytes, bytes],
        forwarder: Forwarder | None,
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        await self._services.context.catalog.refresh()
        scope["auth"] = openhands.authenticate(self._services.keys, path, headers)
        if path != openhands.UPLOAD:
            receive = self._bounded(receive, headers.get(b"content-length"))
        if forwarder:
            conversation_id, receive = await openhands.destination(path, scope, receive)
            if conversation_id and await forwarder.forward(conversation_id, scope, receive, send):
                return
        await self._app(scope, receive, send)

    def _bounded(self, receive: Receive, length: bytes | None) -> Receive:
        limit, seen = self._settings.max_request_size, int(length or 0)

        def check() -> None:
            if seen > limit:
                raise TooLarge(f"A request may have {limit:d} bytes. Upload larger content as a file.")

        async def counting() -> Message:
            nonlocal seen
            message = await receive()
            seen += len(message.get("body", b""))
            check()
            return message

        check()
        return receive if length else counting
