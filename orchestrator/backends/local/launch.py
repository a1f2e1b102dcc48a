"""Starts a sandbox's processes so that they outlive ours, and ends them."""

import json
import os
import select
import signal
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

from action_executor.protocol import BUNDLE_DIR
from orchestrator.backends import accounts, bundle, host, processes, sockets
from orchestrator.backends.base import SandboxSpec
from orchestrator.backends.local import cgroups
from orchestrator.backends.local.command import GATE, Bind, Bubblewrap, rlimits
from orchestrator.backends.local.folders import Record, SandboxFolder, WorkspaceFolder, account_of
from orchestrator.errors import EngineUnavailable, SandboxFailed


def launch(
    spec: SandboxSpec,
    record: Record,
    folder: SandboxFolder,
    workspace: WorkspaceFolder,
    bundle_path: Path,
    bubblewrap: Bubblewrap,
    limiter: cgroups.Cgroups,
    timeout: float,
) -> None:
    """Blocks until the executor is about to run. Its socket takes connections from the start."""
    account, workdir = account_of(spec), accounts.clean(spec.workdir)
    binds = [
        Bind(bundle_path, BUNDLE_DIR),
        Bind(folder.files / "tmp", "/tmp", True),
        Bind(folder.files / "var-tmp", "/var/tmp", True),
        *(Bind(file, f"/etc/{file.name}") for file in folder.etc.iterdir()),
        *([] if accounts.within(account.home, workdir) else [Bind(workspace.home, account.home, True)]),
        Bind(workspace.workdir, workdir, True),
        *(Bind(mount.source, accounts.clean(mount.target), mount.writable) for mount in spec.mounts),
    ]
    environment = host.ENVIRONMENT | {"HOME": account.home, "USER": account.name, "LOGNAME": account.name}
    with ExitStack() as ours, ExitStack() as theirs:
        listener = theirs.enter_context(sockets.listen(folder.socket))
        status, log = (theirs.enter_context(path.open("wb")) for path in (folder.status, folder.log))
        gate_out, gate_in = os.pipe()
        info_out, info_in = os.pipe()
        ready_out, ready_in = os.pipe()
        for descriptor in (gate_in, info_out, ready_out):
            ours.callback(os.close, descriptor)
        for descriptor in (gate_out, info_in, ready_in):
            theirs.callback(os.close, descriptor)
        options = ["--uid", str(account.uid), "--gid", str(account.gid), "--chdir", workdir]
        options += ["--info-fd", str(info_in), "--json-status-fd", str(status.fileno())]
        serve = ["serve", "--token-sha256", spec.token_sha256, "--listen", f"fd:{listener.fileno()}"]
        program = [*rlimits(spec.limits, set(limiter.parents)), *GATE, *bundle.LAUNCH, *serve]
        # In a session of its own, and no child of ours: neither Ctrl-C nor our death reaches it.
        subprocess.run(
            ["setsid", "--fork", *bubblewrap.command(binds, options, program, spec.limits.memory // 2)],
            stdin=gate_out,
            stdout=ready_in,
            stderr=log,
            pass_fds=(listener.fileno(), status.fileno(), info_in),
            cwd="/",
            env=environment,
            umask=0o022,
            start_new_session=True,
        )
        theirs.close()
        # The gate speaks once the mounts are made; by then bwrap has written the pid.
        pid = json.loads(_read(info_out, timeout))["child-pid"] if _read(ready_out, timeout) else None
        if not (process := pid and processes.identify(pid)):
            raise SandboxFailed(f"The sandbox cannot start: {folder.log.read_text(errors='replace').strip()}")
        record.process, record.bundle, record.stopped = process, bundle_path.name, False
        record.cgroups = limiter.folders(spec.name)
        folder.save(record)
        limiter.confine(spec.name, processes.pid_of(process), spec.limits)
        os.write(gate_in, b"\n")


def _read(descriptor: int, timeout: float) -> bytes:
    if not _becomes_readable(descriptor, timeout):
        raise EngineUnavailable(f"bubblewrap did not start the sandbox within {timeout:g} s.")
    return os.read(descriptor, 4096)


def _becomes_readable(descriptor: int, timeout: float) -> bool:
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(timeout * 1000))


def open_process(process: str) -> int | None:
    """A descriptor that is readable once it has ended, or None if it has."""
    with suppress(ProcessLookupError, FileNotFoundError):
        handle = os.pidfd_open(processes.pid_of(process))
        if processes.is_alive(process):
            return handle
        os.close(handle)
    return None


def kill(process: str, timeout: float) -> None:
    """Blocks until it has ended, or for `timeout`."""
    if (handle := open_process(process)) is not None:
        try:
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(handle, signal.SIGKILL)
            _becomes_readable(handle, timeout)
        finally:
            os.close(handle)
