"""An executor in bubblewrap or Docker, and a plain client for it."""

import hashlib
import http.client
import json
import os
import secrets
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlencode

from action_executor import protocol
from orchestrator.backends.bundle import LAUNCH

TOKEN = "the-token"
SERVE = (*LAUNCH, "serve", "--token-sha256", hashlib.sha256(TOKEN.encode()).hexdigest(), "--listen")


def bubblewrap(bundle, *options):
    """The start of a command line that runs a program as PID 1, with the host's /usr."""
    command = ["bwrap", "--unshare-all", "--as-pid-1", "--die-with-parent", "--cap-drop", "ALL", "--clearenv"]
    command += ["--uid", "1000", "--gid", "1000", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    for path in map(Path, ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives")):
        if path.is_symlink():
            command += ["--symlink", os.readlink(path), path]
        else:
            command += ["--ro-bind-try", path, path]
    command += ["--ro-bind", bundle, protocol.BUNDLE_DIR, "--dir", "/home/user", "--dir", "/workspace"]
    return [*command, "--setenv", "PATH", "/usr/bin:/bin", "--setenv", "HOME", "/home/user", *options]


@contextmanager
def unix_listener(folder, name):
    with socket.socket(socket.AF_UNIX) as listener, ExitStack() as stack:
        fd = os.open(folder, os.O_PATH)
        stack.callback(os.close, fd)
        address = f"/proc/self/fd/{fd}/{name}"
        listener.bind(address)
        os.chmod(address, 0o777)
        listener.listen()
        yield listener, address


@contextmanager
def in_bubblewrap(bundle, folder, *options):
    with unix_listener(folder, secrets.token_hex(4)) as (listener, address):
        command = [*bubblewrap(bundle, *options), *SERVE, f"fd:{listener.fileno()}"]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as process:
            listener.close()
            try:
                with Executor(address) as executor:
                    yield executor
            finally:
                process.send_signal(signal.SIGKILL)


@contextmanager
def in_docker(bundle, folder, image, *options):
    Path(folder).chmod(0o755)
    name = secrets.token_hex(4)
    command = ["docker", "run", "-d", "--pull=never", "--network=none", "--user=1000", "--cap-drop=ALL"]
    command += ["-v", f"{bundle}:{protocol.BUNDLE_DIR}:ro", "-v", f"{folder}:/.sandbox/run:ro"]
    command += ["--tmpfs", "/workspace:exec,uid=1000", "-e", "HOME=/tmp", *options, "--entrypoint="]
    command += [image, *SERVE, f"boot:/.sandbox/run/{name}.boot"]
    with (
        unix_listener(folder, name) as (listener, address),
        unix_listener(folder, f"{name}.boot") as (boot, _),
    ):
        container = subprocess.check_output(command, text=True).strip()
        try:
            boot.settimeout(60)
            with boot.accept()[0] as booting:
                socket.send_fds(booting, [b"."], [listener.fileno()])
            listener.close()
            with Executor(address) as executor:
                yield executor
        finally:
            subprocess.run(["docker", "logs", container], check=False)
            subprocess.run(["docker", "rm", "-fv", container], check=True, stdout=subprocess.DEVNULL)


def read_frame(reply):
    kind, size = protocol.FRAME.unpack(reply.read(protocol.FRAME.size))
    return kind, reply.read(size)


def read_observation(reply):
    """The rest of an action's reply. `live` has its live frames, `raw` its texts as they were sent."""
    assert reply.status == 200, reply.read()
    live = []
    while (frame := read_frame(reply))[0] != protocol.RESULT:
        live.append((frame[0], *protocol.OFFSET.unpack_from(frame[1]), frame[1][protocol.OFFSET.size :]))
    result = json.loads(frame[1])
    raw = {name: read_frame(reply)[1] for name in result["texts"]}
    assert reply.read() == b""
    texts = {name: data.decode(errors="replace") for name, data in raw.items()}
    truncated = any(produced > head + tail for produced, head, tail in result["texts"].values())
    return result | texts | {"truncated": truncated, "live": live, "raw": raw}


class Executor(ExitStack):
    def __init__(self, address):
        super().__init__()
        self.address = address
        self.headers = {"Authorization": f"Bearer {TOKEN}", "X-Fence": "1"}
        self.connection = self.connect()

    def connect(self):
        connection = http.client.HTTPConnection("executor")
        connection.sock = self.enter_context(socket.socket(socket.AF_UNIX))
        connection.sock.settimeout(90)
        connection.sock.connect(self.address)
        return connection

    def send(self, method, url, body=None, headers=None, connection=None):
        """Sends a request, by default on a new connection, which it returns."""
        connection = connection or self.connect()
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request(method, url, body, self.headers | (headers or {}))
        return connection

    def call(self, method, url, body=None, headers=None, **query):
        """The reply's status, and its JSON or bytes."""
        url += f"?{urlencode(query)}" if query else ""
        reply = self.send(method, url, body, headers, self.connection).getresponse()
        data = reply.read()
        return reply.status, json.loads(data) if reply.getheader(
            "Content-Type"
        ) == "application/json" else data

    def activate(self, **fields):
        activation = {"workdir": "/workspace", "file_size_limit": 1 << 32, "trust": None} | fields
        status, hello = self.call("POST", "/activate", activation)
        assert status == 200, hello
        self.headers["X-Boot"] = hello["boot_id"]
        return self

    def submit(self, action, id=None, connection=None, **fields):
        action = {"kind": "run", "command": action} if isinstance(action, str) else action
        request = {"environment": {}, "secrets": {}, "margin": 0, "live": False} | fields
        request["action"] = {"timeout": 60, "max_output": 1 << 20} | action
        return self.send("POST", f"/actions/{id or secrets.token_hex(8)}", request, connection=connection)

    def act(self, action, id=None, **fields):
        return read_observation(self.submit(action, id, self.connection, **fields).getresponse())

    def out(self, command, **fields):
        """The output of a command that must succeed."""
        seen = self.act(command, **fields)
        assert (seen["status"], seen.get("exit_code")) == ("ok", 0), seen
        return seen["stdout"]
