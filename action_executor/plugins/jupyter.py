"""Runs `python` actions on an ipykernel, which adds magics, `await` and rich output."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
from queue import Empty
from typing import Any

from jupyter_client.kernelspec import KernelSpec  # type: ignore[import-not-found, unused-ignore]
from jupyter_client.manager import KernelManager  # type: ignore[import-not-found, unused-ignore]

from .serving import Fields, Interrupts

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# History would put the code, and any secret in it, into a file.
_OPTIONS = ("--HistoryManager.enabled=False", "--InteractiveShell.xmode=Plain")
_APPLY = "(lambda e, c: [e.pop(n, 0) if v is None else e.update({n: v}) for n, v in c.items()])(%s, %r)"


class Kernel:
    def __init__(self) -> None:
        folder = tempfile.mkdtemp(prefix=".sandbox-kernel-", dir="/tmp")
        manager: Any = KernelManager(
            transport="ipc", ip=f"{folder}/ipc", connection_file=f"{folder}/kernel.json"
        )
        # This very Python, whichever kernels the image has registered.
        launcher = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}", *_OPTIONS]
        manager._kernel_spec = KernelSpec(argv=launcher, language="python")
        # It also sends what is written to these descriptors as messages.
        manager.start_kernel(stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self._manager, self._client = manager, manager.client()
        self._client.start_channels(stdin=False, hb=False)
        self._client.wait_for_ready()

    def perform(self, action: Fields, changes: dict[str, str | None]) -> Fields:
        if changes:
            self._execute(_APPLY % ("__import__('os').environ", changes), silent=True)
        with Interrupts(lambda: os.killpg(self._manager.provisioner.pgid, 2)):
            return self._execute(action["code"], silent=False)

    def _next(self, receive: Any, request: str) -> Fields:
        while True:
            try:
                message: Fields = receive(timeout=0.2)
            except Empty:
                if (status := self._manager.provisioner.process.poll()) is not None:
                    os._exit(status if status >= 0 else 128 - status)
                continue
            if message["parent_header"].get("msg_id") == request:
                return message

    def _execute(self, code: str, silent: bool) -> Fields:
        request = self._client.execute(code, silent=silent, allow_stdin=False, stop_on_error=False)
        reply: Fields = {"images": []}
        while True:
            message = self._next(self._client.get_iopub_msg, request)
            if message["content"].get("execution_state") == "idle":
                self._next(self._client.get_shell_msg, request)
                return reply
            _absorb(message["msg_type"], message["content"], reply)


def _write(stream: str, text: str) -> None:
    sink = sys.stdout if stream == "stdout" else sys.stderr
    sink.buffer.write(text.encode(errors="replace"))
    sink.buffer.flush()


def _absorb(kind: str, content: Fields, reply: Fields) -> None:
    if kind == "stream":
        _write(content["name"], content["text"])
    elif kind == "error":
        _write("stderr", _COLOUR.sub("", "\n".join(content["traceback"])).rstrip("\n") + "\n")
        reply["exception"] = {"type": content["ename"], "message": content["evalue"]}
    elif kind in ("execute_result", "display_data"):
        data = content["data"]
        if image := data.get("image/png") or data.get("image/jpeg"):
            reply["images"].append({"data": "".join(image.split())})
        if kind == "execute_result":
            reply["result"] = data.get("text/plain")
        elif not image and "text/plain" in data:
            _write("stdout", data["text/plain"] + "\n")
