"""Replies that are sent as they are made, and that stop their source when the client leaves."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from fastapi import Request, Response
from pydantic import BaseModel
from pydantic_core import to_json
from starlette.types import Receive, Scope, Send

from orchestrator.api.services import caller, services
from orchestrator.conversations.streams import KEEP_ALIVE, Frames
from orchestrator.errors import OrchestratorError

Source = AsyncGenerator[bytes | int | None, None]


def json_reply(body: BaseModel | str, status: int = 200) -> Response:
    return Response(
        body if isinstance(body, str) else body.model_dump_json(), status, media_type="application/json"
    )


async def until_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


class Streamed(Response):
    """The source first yields the length or None. What it raises before that is an ordinary error reply."""

    def __init__(self, source: Source, media_type: str) -> None:
        self._source, self.status_code, self.media_type, self.background = source, 200, media_type, None
        self.init_headers(
            {"cache-control": "no-store", "x-accel-buffering": "no", "x-content-type-options": "nosniff"}
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        watcher = asyncio.create_task(until_disconnect(receive))
        try:
            async with aclosing(self._source), asyncio.timeout(None) as leaving:

                def leave(_: object) -> None:
                    if not watcher.cancelled() and not done:
                        leaving.reschedule(0)

                done = False
                watcher.add_done_callback(leave)
                try:
                    await self._send(send)
                finally:
                    done = True
        except TimeoutError:
            if not leaving.expired():
                raise
        finally:
            watcher.cancel()

    async def _send(self, send: Send) -> None:
        if isinstance(length := await anext(self._source), int):
            self.headers["content-length"] = str(length)
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        async for chunk in self._source:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})


def event_stream(request: Request, frames: Frames) -> Streamed:
    """Server-sent events. The first frame, a keep-alive, says that the request was accepted."""

    async def encode() -> Source:
        async with aclosing(frames):
            await anext(frames)
            yield None
            try:
                async for frame in frames:
                    services(request).keys.check(caller(request))
                    if frame is KEEP_ALIVE:
                        yield b": transient keep-alive\n\n"
                    else:
                        resume = f"id: {frame.seq}\n" if frame.seq else ""
                        yield f"{resume}event: {frame.type}\ndata: {frame.data}\n\n".encode()
            except OrchestratorError as error:
                yield b"event: error\ndata: %b\n\n" % to_json(error.as_json())

    return Streamed(encode(), "text/event-stream")
