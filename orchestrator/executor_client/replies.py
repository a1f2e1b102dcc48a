"""Reads an executor's replies, within bounds."""

from collections.abc import Awaitable, Callable
from io import BytesIO
from typing import Any, NamedTuple

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError
from pydantic_core import from_json

from action_executor import protocol
from orchestrator.executor_client.connection import BadReply, Connection
from orchestrator.models.actions import Entry

_MAX_JSON = 1 << 20
_MAX_RESULT = protocol.MAX_FILE_TEXT
_MAX_TEXTS = 2 * protocol.MAX_OUTPUT + protocol.MAX_FILE_TEXT
_STREAMS = {protocol.STDOUT: "stdout", protocol.STDERR: "stderr"}

OnOutput = Callable[[str, int, bytes], Awaitable[None]]


class Hello(BaseModel):
    revision: int
    version: str = Field(pattern=r"^[\w.+-]{1,64}$")
    boot_id: str = Field(pattern=r"^[A-Za-z0-9-]{1,64}$")


class Usage(BaseModel):
    disk_bytes: NonNegativeInt
    processes: NonNegativeInt
    volatile_files: bool


class Stored(BaseModel):
    size: NonNegativeInt


class Folder(BaseModel):
    entries: list[Entry]
    truncated: bool


class Refusal(BaseModel):
    code: str = Field(max_length=64)
    message: str


class _Result(BaseModel, extra="allow"):
    texts: dict[str, tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt]] = Field({}, max_length=64)


class Text(NamedTuple):
    total: int
    head: bytes
    tail: bytes


class Outcome(NamedTuple):
    fields: dict[str, Any]
    texts: dict[str, Text]


async def read_json(connection: Connection) -> bytes:
    body = b""
    while chunk := await connection.read():
        body += chunk
        if len(body) > _MAX_JSON:
            raise BadReply("the executor's reply is too long")
    return body


class _Frames:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._rest = memoryview(b"")

    async def _take(self, count: int) -> bytes:
        # Not a list of pieces, which an executor could make huge by sending a byte at a time.
        taken = BytesIO()
        while count > len(self._rest):
            count -= taken.write(self._rest)
            self._rest = memoryview(await self._connection.read())
            if not self._rest:
                raise BadReply("the executor's reply ends early")
        taken.write(self._rest[:count])
        self._rest = self._rest[count:]
        return taken.getvalue()

    async def next(self, limit: int) -> tuple[int, bytes]:
        kind, length = protocol.FRAME.unpack(await self._take(protocol.FRAME.size))
        if length > limit:
            raise BadReply("a frame of the executor's reply is too long")
        return kind, await self._take(length)


async def read_outcome(connection: Connection, on_output: OnOutput | None) -> Outcome:
    frames = _Frames(connection)
    kind, payload = await frames.next(_MAX_RESULT)
    while on_output and kind in _STREAMS and len(payload) >= protocol.OFFSET.size:
        await on_output(
            _STREAMS[kind], protocol.OFFSET.unpack_from(payload)[0], payload[protocol.OFFSET.size :]
        )
        kind, payload = await frames.next(_MAX_RESULT)
    try:
        result = _Result.model_validate(from_json(payload, allow_inf_nan=False))
    except (ValueError, ValidationError):
        raise BadReply("the executor's result is malformed") from None
    if kind != protocol.RESULT or sum(head + tail for _, head, tail in result.texts.values()) > _MAX_TEXTS:
        raise BadReply("the executor's result is malformed")
    texts = {}
    for name, (total, head, tail) in result.texts.items():
        _, payload = await frames.next(head + tail)
        texts[name] = Text(total, payload[:head], payload[head:])
    if await connection.read():
        raise BadReply("the executor's reply goes on past its result")
    return Outcome(result.model_extra or {}, texts)
