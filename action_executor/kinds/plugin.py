"""Runs plug-ins: long-lived programs that take actions as lines of JSON. docs/plugins.md has the contract."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import os
from time import monotonic

from action_executor import launching, loop
from action_executor.jobs import Stopped
from action_executor.launching import Outlet
from action_executor.loop import Flag, Wait
from action_executor.protocol import BUNDLE_DIR, MAX_FILE_TEXT
from action_executor.wire import Refusal, dumps, loads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from action_executor.jobs import Job
    from action_executor.kinds import Fields
    from action_executor.protocol import Request
    from action_executor.sandbox import Sandbox

MAX_PLUGINS = 16
# How long a plug-in has to answer once it has been interrupted.
GRACE = 3
_MAX_REPLY = 4 * MAX_FILE_TEXT
_MISSING = 97
_BUILT_IN = (
    'program=$(type -P python3 || type -P python) || exit 97; exec "$program" -u -c '
    "\"import sys; sys.path.insert(0, '%s/plugins'); from sandbox_plugins.%s import main; main()\""
)
_NO_PYTHON = "This image has no python3 on PATH. Install Python, such as with `apt-get install python3`."
_TEXTS = ("result", "text")
_OWN_FIELDS = ("exception", "url", "title", "http_status")
_SIGNATURES = ("iVBORw0KGg", "/9j/")

_running: dict[str, _Plugin] = {}


class _Plugin:
    program: launching.Program

    def __init__(self, request: Request) -> None:
        self._job: Job | None = None
        self._variables = request["environment"] | request["secrets"]
        self._reply, self._replied = bytearray(), Flag()
        self._outlets: list[Outlet] = []

    async def start(self, sandbox: Sandbox, request: Request, command: str) -> None:
        ours, theirs = (end.detach() for end in _socket.socketpair())
        os.set_blocking(ours, False)
        self._channel = os.dup(ours)
        (out, stdout), (err, stderr) = launching.pipe(0), launching.pipe(0)
        streams = [os.open(os.devnull, os.O_RDONLY), stdout, stderr, theirs]
        self._outlets = [
            Outlet(out, lambda data: self._emit("stdout", data)),
            Outlet(err, lambda data: self._emit("stderr", data)),
            Outlet(ours, self._hear),
        ]
        for outlet in self._outlets:
            loop.spawn(outlet.pump(lambda: self._job.lagging() if self._job else None))
        try:
            self.program = await launching.launch(sandbox, request, command, streams)
        except BaseException:
            os.close(self._channel)
            raise
        finally:
            for fd in streams:
                os.close(fd)

    def _emit(self, stream: str, data: bytes) -> None:
        if self._job:
            self._job.emit(stream, data)

    def _hear(self, data: bytes) -> None:
        if len(self._reply) <= _MAX_REPLY:
            self._reply += data
        if b"\n" in data:
            self._replied.set()

    async def ask(self, job: Job, request: Request) -> bytes | None:
        """Its reply, or None if it has ended or must be ended."""
        variables = request["environment"] | request["secrets"]
        names = variables.keys() | self._variables.keys()
        changes = {
            name: variables.get(name) for name in names if variables.get(name) != self._variables.get(name)
        }
        self._job, self._variables, exited = job, variables, self.program.exited
        self._reply.clear()
        self._replied.clear()
        try:
            line = dumps({"action": job.action, "environment": changes}) + b"\n"
            if await launching.feed(self._channel, line, job.interrupted, exited, deadline=job.deadline):
                return None
            await Wait(self._replied, exited, job.interrupted, deadline=job.deadline)
            if not (self._replied.is_set or exited.is_set):
                self.program.signal(_signal.SIGINT)
                await Wait(self._replied, exited, deadline=monotonic() + GRACE)
        except OSError:
            await Wait(exited, deadline=monotonic() + GRACE)
        finally:
            for outlet in self._outlets:
                outlet.collect()
            self._job = None
        reply, self._reply = bytes(self._reply), bytearray()
        return reply if self._replied.is_set else None

    async def end(self) -> None:
        await self.program.kill()
        os.close(self._channel)
        for outlet in self._outlets:
            outlet.close()


async def _perform(
    job: Job, sandbox: Sandbox, request: Request, name: str, command: str, missing: str
) -> Any:
    job.open_stream("stdout")
    job.open_stream("stderr")
    if name in _running and (job.action.get("restart") or _running[name].program.exited.is_set):
        if not job.action.get("restart"):
            job.emit("stderr", f"sandbox: {name} had ended, and starts again with no state.\n".encode())
        await _running.pop(name).end()
    if name not in _running:
        if len(_running) >= MAX_PLUGINS:
            raise Refusal(429, "too_many_processes", f"A sandbox may run {MAX_PLUGINS} plug-ins.")
        new = _Plugin(request)
        await new.start(sandbox, request, command)
        _running[name] = new
    elif sandbox.trust:
        await sandbox.trust.keep()
    plugin = _running[name]
    reply = await plugin.ask(job, request)
    if reply is None:
        await _running.pop(name).end()
        if job.must_stop():
            job.emit(
                "stderr", f"sandbox: {name} would not stop and was killed. Its state is lost.\n".encode()
            )
            raise Stopped
        if (code := plugin.program.child.exit_code) == _MISSING:
            raise Refusal(400, "plugin_missing", missing)
        cause = " It may have run out of memory." if code == 137 else ""
        message = (
            f"{name} ended with status {code}, and its state is lost.{cause} The next action starts it again."
        )
        raise Refusal(500, "plugin_ended", message)
    if job.must_stop():
        raise Stopped
    if len(reply) > _MAX_REPLY:
        raise Refusal(413, "too_large", f"The reply of {name} has more than {_MAX_REPLY >> 20} MiB.")
    try:
        return loads(reply)
    except Refusal:
        raise _bad_reply("is not one JSON object on one line") from None


def _bad_reply(why: str) -> Refusal:
    return Refusal(500, "bad_reply", f"The plug-in's reply {why}.")


def _is_image(image: Any) -> bool:
    import binascii

    try:
        binascii.a2b_base64(image["data"], strict_mode=True)
        return bool(image["data"].startswith(_SIGNATURES))
    except (ValueError, TypeError, KeyError):
        return False


def _fields(job: Job, reply: dict[str, Any]) -> Fields:
    """Only what the orchestrator will take, since it replaces a sandbox whose executor talks nonsense."""
    if error := reply.get("error"):
        if not isinstance(error, dict):
            raise _bad_reply("has an `error` that is not {code, message}")
        raise Refusal(400, str(error.get("code", "plugin_error")), str(error.get("message", "")))
    for name in _TEXTS:
        if reply.get(name) is not None:
            job.attach_ends(name, str(reply[name]).encode(errors="replace"))
    images = reply.get("images") or []
    if not isinstance(images, list) or not all(map(_is_image, images)):
        raise _bad_reply("has `images` that are not [{data}], each a PNG or JPEG in base64")
    return {name: reply[name] for name in ("output", "images") if reply.get(name) is not None}


async def _built_in(job: Job, sandbox: Sandbox, request: Request, module: str) -> Fields:
    reply = await _perform(
        job, sandbox, request, job.action["kind"], _BUILT_IN % (BUNDLE_DIR, module), _NO_PYTHON
    )
    return _fields(job, reply) | {name: reply[name] for name in _OWN_FIELDS if name in reply}


async def python(job: Job, sandbox: Sandbox) -> Fields:
    return await _built_in(job, sandbox, job.request, "interpreter")


async def browser(job: Job, sandbox: Sandbox) -> Fields:
    job.action["authorities"] = sandbox.trust.certificate if sandbox.trust else ""
    # It opens other people's pages, and has no use for secrets.
    return await _built_in(job, sandbox, {**job.request, "secrets": {}}, "browser")


async def perform(job: Job, sandbox: Sandbox) -> Fields:
    name = f"sandbox-plugin-{job.action['name']}"
    command = f'program=$(type -P {name}) || exit {_MISSING}; exec "$program"'
    missing = f"This sandbox has no such plug-in. Install a program named {name} on PATH."
    return _fields(job, await _perform(job, sandbox, job.request, name, command, missing))
