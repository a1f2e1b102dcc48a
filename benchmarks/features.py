"""Each feature through both SDKs, plain HTTP and the CLI, in turns."""

import asyncio
import inspect
import os
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import httpx

from benchmarks.arena import ROOT, Arena
from benchmarks.report import FRONT_ENDS
from orchestrator import AsyncClient


class Feature(NamedTuple):
    title: str
    sdk: Callable[[Any, Any], Any] | None
    """Takes the client and the conversation, of either kind."""
    http: Callable[[httpx.Client], httpx.Response] | None = None
    cli: list[object] | None = None
    """Arguments of `python`."""


def _sandboxctl(*arguments: object) -> list[object]:
    return ["-m", "orchestrator", *arguments]


def _features(id: str, folder: Path) -> Iterator[Feature]:
    base, rng = f"/v1/conversations/{id}", random.Random(1)

    def action(title: str, cli: list[object] | None = None, **fields: object) -> Feature:
        return Feature(
            title, lambda _, c: c.act(fields), lambda h: h.post(f"{base}/actions", json=fields), cli
        )

    def run(title: str, command: str) -> Feature:
        return action(f"run {title}", _sandboxctl("exec", id, command), kind="run", command=command)

    def transfers(title: str, size: int) -> Iterator[Feature]:
        source, copy, url = folder / title, folder / "copy", f"{base}/files?path=file"
        source.write_bytes(rng.randbytes(size))
        yield Feature(
            f"upload {title}",
            lambda _, c: c.upload(source, "file"),
            lambda h: h.put(url, content=source.read_bytes()),
            _sandboxctl("cp", source, f"{id}:file"),
        )
        yield Feature(
            f"download {title}",
            lambda _, c: c.download("file", copy),
            lambda h: h.get(url),
            _sandboxctl("cp", f"{id}:file", copy),
        )

    yield Feature("for scale: start Python and import httpx", None, None, ["-c", "import httpx"])
    yield run("`true`", "true")
    yield run("`ls -l /etc`", "ls -l /etc")
    yield run("with 1 MB of output", "head -c 750000 /dev/urandom | base64 -w 0")
    yield Feature(
        "run with 20 MB of live output",
        lambda _, c: c.run("yes 'a line of a log' | head -c 20000000", on_output=lambda _: None),
        cli=_sandboxctl("exec", id, "yes 'a line of a log' | head -c 20000000"),
    )
    for title, lines in (("1 KB", 25), ("1 MB", 25_000)):
        text = "".join(f"{number:6} naïve {rng.randbytes(12).hex()}\n" for number in range(lines))
        yield action(f"write {title}", kind="write", path="text", content=text)
        yield action(f"read {title}", kind="read", path="text")
        yield action(f"edit {title}", kind="edit", path="text", old=text[:30], new=text[:30])
    yield from transfers("1 KB", 1000)
    yield from transfers("30 MB", 30_000_000)

    tree, copy = folder / "tree", folder / "tree-copy"
    for number in range(1000):
        (tree / str(number % 30)).mkdir(parents=True, exist_ok=True)
        (tree / str(number % 30) / str(number)).write_bytes(rng.randbytes(rng.randrange(8000)))
    yield Feature(
        "upload 1,000 files",
        lambda _, c: c.upload_dir(tree, "tree"),
        cli=_sandboxctl("cp", f"{tree}/.", f"{id}:tree"),
    )
    yield Feature(
        "download 1,000 files",
        lambda _, c: c.download_dir("tree", copy),
        cli=_sandboxctl("cp", f"{id}:tree/.", copy),
    )
    yield Feature("inspect", lambda _, c: c.refresh(), lambda h: h.get(base), _sandboxctl("inspect", id))
    yield Feature(
        "list",
        lambda client, _: client.conversations(),
        lambda h: h.get("/v1/conversations"),
        _sandboxctl("ls"),
    )
    (value := folder / "value").write_text(rng.randbytes(20).hex())
    yield Feature(
        "store a secret",
        lambda client, _: client.secrets.put("OTHER", value.read_text()),
        lambda h: h.put("/v1/secrets/OTHER", json={"value": value.read_text()}),
        _sandboxctl("secret", "set", "OTHER", "--file", value),
    )
    yield Feature("replay the log of all the above", lambda _, c: c.events(), cli=_sandboxctl("events", id))
    yield Feature("create, run and delete", _throwaway, _throwaway_by_http, _sandboxctl("run", "true"))


async def _throwaway(client: Any, _: object) -> None:
    conversation = await _finish(client.create())
    await _finish(conversation.run("true"))
    await _finish(conversation.delete())


def _throwaway_by_http(http: httpx.Client) -> httpx.Response:
    path = f"/v1/conversations/{http.post('/v1/conversations', json={}).json()['id']}"
    http.post(f"{path}/actions", json={"kind": "run", "command": "true"}).raise_for_status()
    return http.delete(path)


async def _finish(result: Any) -> Any:
    """Takes a call of any front end to its end, and raises if it failed."""
    if inspect.isawaitable(result):
        result = await result
    elif inspect.isasyncgen(result):
        result = [item async for item in result]
    elif inspect.isgenerator(result):
        result = list(result)
    elif isinstance(result, httpx.Response):
        result.raise_for_status()
    if getattr(result, "status", "ok") != "ok":
        raise RuntimeError(f"an action failed: {result}")
    return result


async def _measure(arena: Arena, folder: Path) -> None:
    with arena.new_server() as server, server.client() as client, server.http() as http:
        variables = os.environ | {"ORCHESTRATOR_URL": server.url, "ORCHESTRATOR_API_KEY": server.api_key}

        def python(arguments: list[object]) -> None:
            quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
            subprocess.run(
                [sys.executable, *map(str, arguments)], cwd=ROOT, env=variables, check=True, **quiet
            )

        async with AsyncClient(server.url, server.api_key) as twin:
            conversation = client.create()
            twin_conversation = await twin.attach(conversation.id)
            for title, sdk, by_http, cli in _features(conversation.id, folder):
                ways = (
                    (sdk, client, conversation),
                    (sdk, twin, twin_conversation),
                    (by_http, http),
                    (cli and python, cli),
                )
                for _ in range(arena.size(3, 1)):
                    for name, (call, *arguments) in zip(FRONT_ENDS, ways, strict=True):
                        # Quick calls are repeated, since the first after a pause is slower.
                        enough = time.perf_counter() + 0.02
                        while call and (began := time.perf_counter()) < enough:
                            await _finish(call(*arguments))
                            arena.results.add(f"feature: {title}", name, time.perf_counter() - began)


def features(arena: Arena) -> None:
    """Each feature through both SDKs, plain HTTP and the CLI, on small and large inputs."""
    (folder := arena.scratch / "features").mkdir()
    asyncio.run(_measure(arena, folder))
    shutil.rmtree(folder)
