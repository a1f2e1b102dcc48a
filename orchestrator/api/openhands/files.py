"""Their file transfers. An upload is a form, whose one part is streamed into the sandbox."""

from collections.abc import AsyncIterator
from typing import Any

from fastapi import APIRouter, Request, Response
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from orchestrator.api.openhands.admission import UPLOAD, conversation
from orchestrator.api.routes.files import download_file
from orchestrator.api.services import caller
from orchestrator.conversations import files
from orchestrator.errors import InvalidRequest
from orchestrator.models.base import FilePath

router = APIRouter(include_in_schema=False)

_BAD_FORM = "Send whole multipart/form-data, with the file as its only part. Nothing was written."


async def _only_part(request: Request) -> AsyncIterator[bytes]:
    """Starlette's own reader would spool all of it to our disk first."""
    pieces: list[bytes] = []
    marks: list[str] = []
    if not (boundary := parse_options_header(request.headers.get("content-type"))[1].get(b"boundary")):
        raise InvalidRequest(_BAD_FORM)
    try:
        parser = MultipartParser(
            boundary,
            {
                "on_part_begin": lambda: marks.append("part"),
                "on_part_data": lambda data, start, end: pieces.append(data[start:end]),
                "on_end": lambda: marks.append("end"),
            },
        )
        async for chunk in request.stream():
            parser.write(chunk)
            if data := b"".join(pieces):
                pieces.clear()
                yield data
    except FormParserError:
        raise InvalidRequest(_BAD_FORM) from None
    if marks != ["part", "end"]:
        raise InvalidRequest(_BAD_FORM)


@router.post(UPLOAD)
async def upload(request: Request, path: FilePath) -> dict[str, Any]:
    async with conversation(request) as held:
        transfer = await files.upload(held, "files", path, _only_part(request), None)
    return {"success": True, "file_size": transfer.size}


@router.get("/api/file/download")
async def download(request: Request, path: FilePath) -> Response:
    return await download_file(request, caller(request).conversation or "", path)
