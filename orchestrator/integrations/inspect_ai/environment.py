"""Commands and files in one conversation, with the results and errors that Inspect expects."""

import errno
import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, overload
from uuid import uuid4

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
)

from action_executor.protocol import MAX_OUTPUT
from orchestrator import AsyncConversationHandle, Observation, errors
from orchestrator.integrations.calls import download, perform
from orchestrator.integrations.inspect_ai.scripts import script
from orchestrator.integrations.inspect_ai.users import Switch, switch_to

# Longer input travels as a file, and so stays out of the log.
_INLINE_INPUT = 256 << 10
_ERRNOS = {
    errors.FileNotFound: errno.ENOENT,
    errors.FileNotPermitted: errno.EACCES,
    errors.NotAFile: errno.EISDIR,
    errors.DiskFull: errno.ENOSPC,
}
_TOOLS = {"PATH": "/usr/bin:/bin", "LC_ALL": "C"}


@contextmanager
def _translated(file: str | None = None) -> Iterator[None]:
    """Inspect shows the model these errors. Any other one ends the sample."""
    try:
        yield
    except errors.OrchestratorError as error:
        if number := _ERRNOS.get(type(error)):
            raise OSError(number, os.strerror(number), file) from error
        if isinstance(error, errors.Denied):
            raise PermissionError(errno.EACCES, str(error), file) from error
        if isinstance(error, errors.InvalidRequest):
            raise ValueError(str(error)) from error
        if isinstance(error, errors.Unavailable | errors.Conflict | errors.ConversationNotFound):
            raise SandboxUnavailableError(str(error)) from error
        raise


def _scratch() -> str:
    return f"/tmp/.inspect-{uuid4().hex}"


def _result(seen: Observation, program: str, timeout: float) -> ExecResult[str]:
    output, problem = seen.stdout + seen.stderr, seen.error.message if seen.error else seen.status
    if seen.status == "timeout":
        raise SandboxTimeoutError(f"The command timed out after {timeout:g} s.", output, reason="command")
    if seen.status == "denied":
        raise PermissionError(errno.EACCES, problem)
    if seen.status != "ok" or seen.exit_code is None:
        raise SandboxUnavailableError(problem)
    if seen.truncated:
        raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR, output)
    if seen.exit_code == 126 and f"{program}: Permission denied" in seen.stderr.partition("\n")[0]:
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), program)
    return ExecResult(seen.exit_code == 0, seen.exit_code, seen.stdout, seen.stderr)


def _check(result: ExecResult[str], file: str) -> None:
    """For a command that read or wrote the file."""
    if not result.success:
        for number in (*_ERRNOS.values(), errno.EROFS, errno.ENOTDIR):
            if os.strerror(number) in result.stderr:
                raise OSError(number, os.strerror(number), file)
        raise OSError(f"{file}: {result.stderr.strip()}")


class ConversationSandbox(SandboxEnvironment):
    def __init__(self, conversation: AsyncConversationHandle, max_timeout: float) -> None:
        super().__init__()
        self.conversation, self._max_timeout = conversation, max_timeout

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        """Never retries: an action runs at most once."""
        if not cmd:
            raise ValueError("The command is empty.")
        with _translated():
            return await self._run(await switch_to(self.conversation, user), cmd, input, cwd, env, timeout)

    async def _run(
        self,
        switch: Switch,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout: float | None = None,
        output_file: str | None = None,
    ) -> ExecResult[str]:
        input_file = None
        if input and (isinstance(input, bytes) or len(input) > _INLINE_INPUT):
            data = input if isinstance(input, bytes) else input.encode()
            input, input_file = None, _scratch()
            await self.conversation.upload(data, input_file, mode=0o600)
        folder = posixpath.join(self.conversation.info.workdir, cwd or "")
        seconds = min(timeout or self._max_timeout, self._max_timeout)
        action = {
            "kind": "run",
            **script(switch, cmd, folder, env or {}, input_file, output_file),
            "stdin": input or None,
            "timeout": seconds,
            "max_output": min(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE, MAX_OUTPUT),
        }
        return _result(await perform(self.conversation, action), cmd[0], seconds)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        data = contents.encode() if isinstance(contents, str) else contents
        with _translated(file):
            if (switch := await switch_to(self.conversation, user)).words:
                writing = 'mkdir -p -- "$1" && cat >"$2"'
                cmd = ["/bin/sh", "-c", writing, "sh", posixpath.dirname(file) or ".", file]
                _check(await self._run(switch, cmd, data, env=_TOOLS), file)
            else:
                await self.conversation.upload(data, file)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...
    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...
    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        too_large = OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        with _translated(file):
            if (switch := await switch_to(self.conversation, user)).words:
                copy, cmd = _scratch(), ["head", "-c", str(limit + 1), "--", file]
                try:
                    _check(await self._run(switch, cmd, env=_TOOLS, output_file=copy), file)
                    data = await download(self.conversation, copy, limit, too_large)
                finally:
                    await self.conversation.remove(copy)
            else:
                data = await download(self.conversation, file, limit, too_large)
        return data.decode() if text else data

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        with _translated():
            if (await switch_to(self.conversation, user)).words:
                raise NotImplementedError("A shell opens as the sandbox's own user only.")
        return SandboxConnection(type="orchestrator", command=f"sandboxctl shell {self.conversation.id}")

    def default_polling_interval(self) -> float:
        return 0.2
