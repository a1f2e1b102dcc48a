"""Files and folders, as exact bytes."""

from contextlib import aclosing
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from orchestrator.api.services import Id, caller, services
from orchestrator.api.streaming import Source, Streamed
from orchestrator.conversations import files
from orchestrator.executor_client.client import Route
from orchestrator.models.base import FilePath
from orchestrator.models.conversations import Transfer, View

router = APIRouter(prefix="/v1/conversations/{id}", tags=["files"])
_BYTES: dict[str, Any] = {
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
}


async def _upload(request: Request, id: str, route: Route, path: str, mode: str | None = None) -> Transfer:
    length = request.headers.get("content-length")
    async with services(request).conversations.use(caller(request), id) as held:
        return await files.upload(held, route, path, request.stream(), int(length) if length else None, mode)


async def _download(request: Request, id: str, route: Route, path: str) -> Source:
    async with (
        services(request).conversations.use(caller(request), id) as held,
        aclosing(files.download(held, route, path)) as source,
    ):
        async for piece in source:
            yield piece


@router.put("/files", openapi_extra={"requestBody": _BYTES})
async def upload_file(
    request: Request,
    id: Id,
    path: FilePath,
    mode: Annotated[str | None, Query(pattern="^0?[0-7]{3}$")] = None,
) -> Transfer:
    """Makes parent folders, and replaces the file only once all of it has arrived."""
    return await _upload(request, id, "files", path, mode)


@router.get("/files", response_class=Response, responses={200: _BYTES})
async def download_file(request: Request, id: Id, path: FilePath) -> Response:
    return Streamed(_download(request, id, "files", path), "application/octet-stream")


@router.get("/view")
async def view(request: Request, id: Id, path: FilePath) -> View:
    """A folder's entries or a file's beginning, masked. It neither waits for actions nor ends a pause."""
    async with services(request).conversations.use(caller(request), id) as held:
        return await files.view(held, path)


@router.put("/archive", openapi_extra={"requestBody": _BYTES})
async def upload_folder(request: Request, id: Id, path: FilePath) -> Transfer:
    """Unpacks a tar into the folder, and nowhere else."""
    return await _upload(request, id, "archive", path)


@router.get("/archive", response_class=Response, responses={200: _BYTES})
async def download_folder(request: Request, id: Id, path: FilePath) -> Response:
    return Streamed(_download(request, id, "archive", path), "application/octet-stream")
