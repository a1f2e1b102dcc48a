"""Requests that ride through restarts: when to resend, and for how long."""

import json
import logging
import os
import random
import time
from collections.abc import AsyncGenerator, Callable, Mapping
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, urlencode

from pydantic import BaseModel, ValidationError
from pydantic_core import PydanticSerializationError, to_json

from orchestrator.client.endpoints import Locator
from orchestrator.client.errors import ConnectionLost, Unreachable
from orchestrator.client.pool import Exchange, Pool
from orchestrator.client.runtimes import Runtime
from orchestrator.errors import (
    EngineUnavailable,
    Interrupted,
    InvalidRequest,
    OrchestratorError,
    OverCapacity,
    Unavailable,
)

M = TypeVar("M", bound=BaseModel)

JSON = ((b"Content-Type", b"application/json"),)
EVENT_STREAM = (*JSON, (b"Accept", b"text/event-stream"))
# A request that a healthy server held for this long was being worked on, and so was no failure.
HELD_SECONDS = 5
# For a URL that takes connections but has never answered. It is probably the wrong one.
STRANGER_SECONDS = 10


def new_id() -> str:
    return os.urandom(10).hex()


def segment(name: str) -> str:
    """A name as one part of a path. Servers decode %2F before routing, so a slash cannot be escaped."""
    if not name.strip(".") or "/" in name:
        raise InvalidRequest(f"{name!r} is not a name or an id. Use letters, digits and _ . : @ + = -")
    return quote(name, safe="", errors="surrogateescape")


def target(path: str, /, **query: object) -> str:
    """Leaves out what is None, and repeats the name for a list."""
    given = {k: str(v).lower() if isinstance(v, bool) else v for k, v in query.items() if v is not None}
    try:
        return f"{path}?{urlencode(given, doseq=True)}" if given else path
    except UnicodeEncodeError as error:
        raise InvalidRequest(f"{error.object!r} is not valid UTF-8. Rename it.") from None


def given(fields: Mapping[str, object]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _encode(body: object) -> bytes:
    try:
        return b"" if body is None else to_json(body)
    except PydanticSerializationError as error:
        raise InvalidRequest(f"The request is not JSON in UTF-8: {error}. Use upload for bytes.") from None


def parse(model: type[M], data: bytes) -> M:
    try:
        return model.model_validate_json(data)
    except ValidationError as error:
        problem = error.errors()[0]
        raise OrchestratorError(
            f"The reply is no {model.__name__} ({' '.join([*map(str, problem['loc']), problem['msg']])}). "
            "Check that the URL is that of a sandbox orchestrator."
        ) from None


class Reply(NamedTuple):
    status: int
    body: bytes


class Frame(NamedTuple):
    event: str
    data: bytes


class Session:
    def __init__(
        self,
        locator: Locator,
        runtime: Runtime,
        patience: float,
        capacity_patience: float,
        on_notice: Callable[[str], None] | None,
        on_progress: Callable[[str], None] | None,
    ) -> None:
        self.runtime, self.pool = runtime, Pool(locator, runtime, on_progress)
        self.patience, self.capacity_patience = patience, capacity_patience
        self.on_notice = on_notice or logging.getLogger("orchestrator.client").warning
        self.on_progress = on_progress

    async def send(
        self, method: str, path: str, body: object = None, *, idempotent: bool = True, queue: bool = True
    ) -> Reply:
        """With `queue` off, OverCapacity is raised rather than waited out."""
        content, retry = _encode(body), Retry(self)
        while True:
            try:
                async with await self.pool.send(method, path, JSON, content) as reply:
                    return Reply(reply.status, await reply.read_all())
            except OrchestratorError as error:
                if not queue and isinstance(error, OverCapacity):
                    raise
                await retry.after(error, idempotent)

    async def call(
        self, model: type[M], method: str, path: str, body: object = None, *, idempotent: bool = True
    ) -> M:
        return parse(model, (await self.send(method, path, body, idempotent=idempotent)).body)

    async def stream(
        self, method: str, resume: Callable[[], str], body: object = None, *, last: str
    ) -> AsyncGenerator[Frame, None]:
        """Server-sent events, up to the one named `last`. `resume` gives the path for each connection."""
        content, retry = _encode(body), Retry(self)
        while True:
            try:
                async with await self.pool.send(method, resume(), EVENT_STREAM, content) as reply:
                    reader = FrameReader(reply)
                    while (frame := await reader.next()).event != last:
                        if frame.event == "error":
                            problem = json.loads(frame.data)
                            raise OrchestratorError.from_code(problem["code"], problem["message"])
                        retry = Retry(self)
                        yield frame
                    await reader.drain()
                yield frame
                return
            except OrchestratorError as error:
                await retry.after(error)

    async def answers(self) -> bool:
        try:
            async with await self.pool.send("GET", "/healthz", timeout=HELD_SECONDS) as reply:
                await reply.read_all()
        except (Unreachable, ConnectionLost):
            return False
        except OrchestratorError:
            pass  # An ingress need not route this path. The request itself will tell.
        return True


class FrameReader:
    def __init__(self, reply: Exchange) -> None:
        self._reply = reply
        self._buffer = bytearray()

    async def _line(self) -> bytes:
        searched = 0
        while (end := self._buffer.find(b"\n", searched)) < 0:
            searched = len(self._buffer)
            if (piece := await self._reply.read()) is None:
                raise ConnectionLost("The server ended a stream early.")
            self._buffer += piece
        line = bytes(self._buffer[:end])
        del self._buffer[: end + 1]
        return line.removesuffix(b"\r")

    async def next(self) -> Frame:
        event = b""
        data: list[bytes] = []
        while (line := await self._line()) or not (event or data):
            name, _, value = line.partition(b":")
            if name == b"event":
                event = value.strip()
            elif name == b"data":
                data.append(value.removeprefix(b" "))
        return Frame(event.decode(), b"\n".join(data))

    async def drain(self) -> None:
        """Frees the connection. All that matters has arrived, so losing it now is no failure."""
        try:
            await self._reply.read_all()
        except ConnectionLost:
            return


class Retry:
    """The attempts at one request."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._sent = time.monotonic()
        self._failing_since: float | None = None
        self._queued_since: float | None = None
        self._delay = 0.02

    async def after(self, error: OrchestratorError, idempotent: bool = True) -> None:
        """Returns when it is time to send again. Raises the error if that is not safe, or would not help."""
        if isinstance(error, OverCapacity):
            await self._wait_for_capacity(error)
        elif isinstance(error, Unreachable) or (
            idempotent and isinstance(error, Unavailable) and not isinstance(error, EngineUnavailable)
        ):
            await self._wait_for_server(error)
        elif isinstance(error, ConnectionLost):
            raise ConnectionLost(f"{error} The request may have taken effect: check before repeating it.")
        else:
            raise error
        self._sent = time.monotonic()

    async def _wait_for_capacity(self, error: OrchestratorError) -> None:
        self._failing_since = None
        first = self._queued_since is None
        self._queued_since = self._queued_since or time.monotonic()
        if time.monotonic() - self._queued_since >= self._session.capacity_patience:
            raise error
        if first:
            self._session.on_notice(f"Waiting for capacity. {error}")
        await self._back_off()

    async def _wait_for_server(self, error: OrchestratorError) -> None:
        now, patience = time.monotonic(), self._session.patience
        held = now - self._sent > HELD_SECONDS and isinstance(error, ConnectionLost | Interrupted)
        if held or self._failing_since is None:
            self._failing_since, self._delay = now, 0.02
        if not (held or self._session.pool.answered):
            patience = 0 if isinstance(error, Unreachable) else min(patience, STRANGER_SECONDS)
        while time.monotonic() - self._failing_since < patience:
            await self._back_off()
            if await self._session.answers():
                return
        raise error

    async def _back_off(self) -> None:
        await self._session.runtime.sleep(self._delay * random.uniform(0.5, 1))
        self._delay = min(self._delay * 2, 1)
