"""Pseudo-terminals, and GET /shell, which gives a person one."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import fcntl
import os
import termios
from _struct import pack
from time import monotonic

from action_executor import launching, loop
from action_executor.http import READ_BYTES, Disconnected
from action_executor.loop import Flag, Wait
from action_executor.protocol import FRAME, SHELL_DATA, SHELL_EXIT
from action_executor.system import Suppress
from action_executor.wire import Refusal, loads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from action_executor.http import Connection
    from action_executor.launching import Program
    from action_executor.protocol import Request
    from action_executor.sandbox import Sandbox

_IUTF8 = 0x4000


def resize(master: int, rows: int, columns: int) -> None:
    fcntl.ioctl(master, termios.TIOCSWINSZ, pack("4H", rows, columns, 0, 0))


async def open_terminal(sandbox: Sandbox, request: Request, size: tuple[int, int]) -> tuple[Program, int]:
    """The action's command, or a shell, and the terminal's master side."""
    try:
        master, slave = os.openpty()
    except OSError as error:
        raise Refusal(503, "no_terminal", f"No terminal could be opened: {error.strerror}.") from None
    try:
        os.set_blocking(master, False)
        resize(master, *size)
        modes = termios.tcgetattr(slave)
        modes[0] |= _IUTF8
        termios.tcsetattr(slave, termios.TCSANOW, modes)
        return await launching.launch(sandbox, request, request["action"].get("command"), [slave] * 3), master
    except BaseException:
        os.close(master)
        raise
    finally:
        os.close(slave)


class _Frames:
    def __init__(self, connection: Connection) -> None:
        self._fd, self._buffer = connection.fd, bytearray(connection.early)
        self.over = Flag()

    async def _take(self, count: int) -> bytes:
        while len(self._buffer) < count:
            await Wait(self.over, read=(self._fd,))
            if self.over.is_set or not (data := os.read(self._fd, READ_BYTES)):
                raise ConnectionError
            self._buffer += data
        taken = bytes(self._buffer[:count])
        del self._buffer[:count]
        return taken

    async def next(self) -> tuple[int, bytes]:
        """Raises OSError at the end."""
        kind, length = FRAME.unpack(await self._take(FRAME.size))
        return kind, await self._take(length)


async def shell(connection: Connection, sandbox: Sandbox) -> None:
    await connection.switch_protocols()
    frames, typing_over = _Frames(connection), Flag()
    try:
        request = loads((await frames.next())[1], "action", "environment", "secrets")
    except OSError:
        raise Disconnected from None
    program, master = await open_terminal(
        sandbox, request, (request["action"]["rows"], request["action"]["columns"])
    )
    loop.spawn(_type(frames, master, typing_over))
    try:
        await _show(connection, master, program, typing_over)
    finally:
        frames.over.set()
        await Wait(typing_over)
        # As when a terminal's window is closed: what was started with nohup lives on.
        os.close(master)
        await Wait(program.exited, deadline=monotonic() + 2)
        program.child.signal(_signal.SIGKILL)
    raise Disconnected


async def _type(frames: _Frames, master: int, over: Flag) -> None:
    try:
        with Suppress(OSError):
            while True:
                kind, payload = await frames.next()
                if kind == SHELL_DATA:
                    await launching.feed(master, payload, frames.over)
                else:
                    resize(master, **loads(payload))
    finally:
        over.set()


async def _show(connection: Connection, master: int, program: Program, left: Flag) -> None:
    reads_after_exit = 32
    while not left.is_set and reads_after_exit:
        await Wait(left, program.exited, read=(master,))
        reads_after_exit -= program.exited.is_set
        try:
            data = os.read(master, READ_BYTES)
        except BlockingIOError:
            if program.exited.is_set:
                break
            continue
        except OSError:  # Nothing has the terminal open any more.
            break
        await connection.send(FRAME.pack(SHELL_DATA, len(data)), data)
    await Wait(left, program.exited)
    await connection.send(FRAME.pack(SHELL_EXIT, 1), bytes([program.child.exit_code & 255]))
