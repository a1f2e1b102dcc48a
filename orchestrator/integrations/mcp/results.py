"""An observation, as a tool's result for a model to read."""

from collections.abc import Iterator, Sequence

from mcp.types import CallToolResult, ContentBlock, ImageContent, TextContent

from orchestrator import Observation
from orchestrator.integrations.mcp.plain import bounded, resolve
from orchestrator.models.actions import Entry, Image, Process

MAX_CHARACTERS = 30_000
MAX_IMAGES = 8
# In base64, this is the 5 MB that model APIs take.
MAX_IMAGE_BYTES = 3_750_000

_STATUSES = {
    "timeout": "Timed out. Give it a longer `timeout`, or run it with the `process` tool.",
    "outcome_unknown": "The sandbox was lost meanwhile, so this may or may not have taken effect.",
}


def result(text: str, images: Sequence[Image] = (), *, failed: bool = False) -> CallToolResult:
    shown = [image for image in images if len(image.data) <= MAX_IMAGE_BYTES * 4 // 3][:MAX_IMAGES]
    if len(shown) < len(images):
        text += f"\n[{len(images) - len(shown)} of the images left out: too large, or more than {MAX_IMAGES}]"
    content: list[ContentBlock] = [TextContent(text=text.strip("\n"))] if text or not shown else []
    content += [ImageContent(data=image.data, mime_type=image.media_type) for image in shown]
    return CallToolResult(content=content, is_error=failed)


def describe(observation: Observation, otherwise: str, body: str | None = None) -> CallToolResult:
    """`otherwise` is said if there is nothing else to say. A `body` is shown as it is."""
    parts = [body] if body is not None else _share([part for part in _parts(observation) if part])
    text = "\n".join(filter(None, [*parts, *(f"[{note}]" for note in _notes(observation))]))
    images = observation.images or ()
    return result(text or ("" if images else otherwise), images, failed=observation.status != "ok")


def _share(parts: list[str]) -> list[str]:
    """Short parts stay whole, so a flood on stdout cannot crowd out stderr."""
    left = MAX_CHARACTERS
    for done, index in enumerate(sorted(range(len(parts)), key=lambda index: len(parts[index]))):
        parts[index] = bounded(parts[index], left // (len(parts) - done))
        left -= len(parts[index])
    return parts


def _parts(seen: Observation) -> Iterator[str]:
    if seen.url:
        status = f" (HTTP {seen.http_status})" if seen.http_status else ""
        yield resolve(f"Page: {seen.url}{status} {seen.title or ''}").rstrip()
    for output in (seen.stdout, seen.content, seen.text):
        yield resolve(output or "").rstrip("\n")
    if errors := resolve(seen.stderr).rstrip("\n"):
        yield f"[stderr]\n{errors}"
    yield resolve(seen.result or "")
    yield "\n".join(map(_entry, seen.entries or ()))
    yield "\n".join(seen.paths or ())
    yield "\n".join(f"{match.path}:{match.line}:{match.text}" for match in seen.matches or ())
    yield "\n".join(map(_process, seen.processes or ()))


def _entry(entry: Entry) -> str:
    return entry.path + {"folder": "/", "link": f" -> {entry.target}"}.get(entry.type, f" ({entry.size} B)")


def _process(process: Process) -> str:
    state = f"is running, pid {process.pid}" if process.running else f"ended, exit code {process.exit_code}"
    return f"{process.name} {state}"


def _notes(seen: Observation) -> Iterator[str]:
    if seen.truncated and (seen.entries or seen.paths or seen.matches):
        yield "There are more. Narrow the path or the pattern."
    if seen.replacements is not None:
        yield f"{seen.replacements} replaced"
    if seen.process:
        yield _process(seen.process)
    if seen.status == "timeout" and seen.process:
        yield "The wait timed out."
    elif seen.status != "ok":
        said = f"{seen.error.code}: {resolve(seen.error.message)}" if seen.error else seen.status
        yield bounded(_STATUSES.get(seen.status, said), 4000)
    elif seen.exit_code:
        yield f"exit code {seen.exit_code}"
    if seen.reset:
        lost = ", ".join(seen.reset.lost).replace("_", " ")
        yield f"Before this call the sandbox was reset ({seen.reset.cause}). Lost: {lost}."
    yield from seen.remarks()
