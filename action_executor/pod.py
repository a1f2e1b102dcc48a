"""What the containers of a Kubernetes pod run. A failure's last words become the pod's status."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import os
import sys
import time

from action_executor import loop, sockets, system
from action_executor.protocol import (
    BUNDLE_DIR,
    POD_CLAIM_DIR,
    POD_NOT_ISOLATED,
    POD_STAGE_DIR,
    POD_WRONG_VOLUME,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

PORT, FRAMED_PORT = 8751, 8752
# On the claim, out of the sandbox's sight. It is written last, so it also says that the rest is whole.
_IDENTITY = f"{POD_CLAIM_DIR}/id"
_POPULATED = "populated"
_NOT_HOMES = ("/", "/bin", "/sbin", "/usr", "/usr/bin", "/usr/sbin", "/etc", "/tmp", "/dev")
_PIECE = 256 << 10
_QUIET_SECONDS = 0.5
_POLICY_PATIENCE = 10


def _fail(code: int, message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(code)


def _write(path: str, content: bytes = b"") -> None:
    with open(path, "wb") as file:
        file.write(content)


def prepare(workspace_id: str, *, new: bool) -> None:
    """The init container. It makes what the sandbox mounts, which the kubelet would make as root."""
    from action_executor.copying import install

    found = system.read_file(_IDENTITY).decode(errors="replace")
    if found != workspace_id and (found or not new):
        _fail(POD_WRONG_VOLUME, f"its volume holds {f'workspace {found}' if found else 'no workspace'}")
    install(POD_STAGE_DIR)
    if found:
        return _write(f"{POD_STAGE_DIR}/{_POPULATED}")
    for folder in (f"{POD_CLAIM_DIR}/workdir", f"{POD_CLAIM_DIR}/home"):
        if os.path.isdir(folder):
            _remove(folder)
        os.mkdir(folder)
        os.chmod(folder, 0o755)
    for name in ("passwd", "group"):
        _write(f"{POD_CLAIM_DIR}/{name}")


def _remove(folder: str) -> None:
    """What an interrupted `populate` left."""
    os.chmod(folder, 0o700)
    for entry in os.scandir(folder):
        (_remove if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.path)
    os.rmdir(folder)


def populate(workspace_id: str, workdir: str, home: str, workdir_on_claim: str, home_on_claim: str) -> None:
    """Runs beside a workspace's first sandbox, in its image, where no mount hides what the image has."""
    if os.path.exists(f"{BUNDLE_DIR}/{_POPULATED}"):
        return
    image_home = os.path.normpath(os.environ.get("HOME") or "/")
    image_home = home if image_home in _NOT_HOMES else image_home
    # The outer folder first: `seed` leaves alone one that has something.
    for dest, source in sorted([(workdir_on_claim, workdir), (home_on_claim, image_home)]):
        os.makedirs(dest := f"{POD_CLAIM_DIR}/{dest}", exist_ok=True)
        if os.path.isdir(source):
            from action_executor.copying import seed

            seed(source, dest)
        elif os.path.exists(source):
            _fail(1, f"In this image {source} is a file, so it cannot be the workdir or HOME.")
    uid, gid = b"%d" % os.getuid(), b"%d" % os.getgid()
    _name("passwd", uid, [gid, b"", os.fsencode(home), b"/bin/sh"], ours=(3, 5))
    _name("group", gid, [b""], ours=())
    _write(_IDENTITY, workspace_id.encode())
    _write(f"{BUNDLE_DIR}/{_POPULATED}")


def _name(table: str, number: bytes, rest: list[bytes], ours: tuple[int, ...]) -> None:
    """Copies a table of /etc, with a row for `number`. In the image's own row, the fields `ours` are set."""
    rows = [line.split(b":") for line in system.read_file(f"/etc/{table}").splitlines()]
    taken = any(row[0] == b"sandbox" for row in rows)
    new = [b"sandbox" + number * taken, b"x", number, *rest]
    if row := next((row for row in rows if len(row) == len(new) and row[2] == number), None):
        for field in ours:
            row[field] = new[field]
    else:
        rows.append(new)
    _write(f"{POD_CLAIM_DIR}/{table}", b"".join(b":".join(row) + b"\n" for row in rows))


def hold(targets: list[str]) -> None:
    """Returns once the network is closed and the workspace is whole. Until then no shell has started."""
    _signal.pthread_sigmask(_signal.SIG_BLOCK, [_signal.SIGTERM])
    os.register_at_fork(
        after_in_child=lambda: _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [_signal.SIGTERM])
    )
    terminations = system.signal_file(_signal.SIGTERM)
    if targets:
        _await_isolation([(host, int(port)) for host, _, port in (one.rpartition(":") for one in targets)])
    while not os.path.exists(f"{BUNDLE_DIR}/{_POPULATED}"):
        time.sleep(0.01)
    loop.spawn(_obey_the_kubelet(terminations))
    loop.spawn(_accept_forwarded(sockets.bind(_socket.AF_INET, ("127.0.0.1", FRAMED_PORT))))


async def _obey_the_kubelet(terminations: int) -> None:
    """It waits for seconds before it kills. Only a signal from outside the sandbox has no sender's pid."""
    while True:
        await loop.Wait(read=(terminations,))
        if not any(os.read(terminations, 128)[8:16]):  # ssi_code and ssi_pid
            os._exit(128 + _signal.SIGTERM)


def _await_isolation(targets: list[tuple[str, int]]) -> None:
    """The targets listen, so only a connection counts: some network plugins enforce by refusing."""
    began = reached_at = time.monotonic()
    attempts: list[tuple[_socket.socket, str]] = []
    while time.monotonic() - reached_at < _QUIET_SECONDS:
        for host, port in targets:
            family = _socket.AF_INET6 if ":" in host else _socket.AF_INET
            try:
                _socket.inet_pton(family, host)
            except OSError:
                _fail(1, f"The canary {host} is not a numeric address. Set kubernetes_canary to one.")
            sock = _socket.socket(family, _socket.SOCK_STREAM | _socket.SOCK_NONBLOCK)
            sock.connect_ex((host, port))
            attempts.append((sock, f"{host}:{port}"))
        time.sleep(0.1)
        if reached := {name for sock, name in attempts if _is_connected(sock)}:
            reached_at = time.monotonic()
            if reached_at - began > _POLICY_PATIENCE:
                _fail(
                    POD_NOT_ISOLATED,
                    f"after {_POLICY_PATIENCE} s it still reached {', '.join(sorted(reached))}",
                )
            while attempts:
                attempts.pop()[0].close()
    for sock, _ in attempts:
        sock.close()


def _is_connected(sock: _socket.socket) -> bool:
    with system.Suppress(OSError):
        return bool(sock.getpeername())
    return False


async def _accept_forwarded(listener: _socket.socket) -> None:
    """A port-forward cannot be half closed. So each piece follows its length, and a length of 0 ends them."""
    while True:
        await loop.Wait(read=(listener.fileno(),))
        try:
            if outer := sockets.accept(listener):
                loop.spawn(_unframe(outer))
        except OSError:  # Out of descriptors or memory, for now.
            await loop.sleep(0.05)


async def _receive(sock: _socket.socket, most: int) -> bytes:
    await loop.Wait(read=(sock.fileno(),))
    return sock.recv(min(most, _PIECE))


async def _send(sock: _socket.socket, data: bytes) -> None:
    while data:
        try:
            data = data[sock.send(data) :]
        except BlockingIOError:
            await loop.Wait(write=(sock.fileno(),))


async def _unframe(outer: _socket.socket) -> None:
    try:
        inner = await sockets.connect("127.0.0.1", PORT, 10)
    except OSError:
        return outer.close()
    loop.spawn(_frame(inner, outer, framed := loop.Flag()))
    header, left = b"", 0
    with system.Suppress(OSError):
        while data := await _receive(outer, left or 4 - len(header)):
            if left:
                left -= len(data)
                await _send(inner, data)
            elif len(header := header + data) == 4:
                header, left = b"", int.from_bytes(header, "big")
                if not left:
                    inner.shutdown(_socket.SHUT_WR)
    with system.Suppress(OSError):
        inner.shutdown(_socket.SHUT_RDWR)
    await loop.Wait(framed)
    inner.close()
    outer.close()


async def _frame(inner: _socket.socket, outer: _socket.socket, finished: loop.Flag) -> None:
    with system.Suppress(OSError):
        try:
            while data := await _receive(inner, _PIECE):
                await _send(outer, len(data).to_bytes(4, "big") + data)
        finally:
            await _send(outer, bytes(4))
    finished.set()
