"""Servers on loopback for sandboxes to reach: an echo, downloads, WebSocket, git, pip and npm.

    with Origin(tmp_path, token="the-value") as origin:   # origin.ca_file is for the service's SSL_CERT_FILE
        script = client_scripts(origin.url(), "TOKEN")["git"]

/echo       the request's headers, and its body's size and SHA-256, as JSON
/bytes/N    N bytes of BLOCK, repeated
/ws         a WebSocket that sends the Authorization header in two fragments, then echoes
/private, /git/repo.git, /simple/ (pip), /npm/     401 unless Authorization has one of `tokens`
`routes[path] = function(handler)` adds more.
"""

import base64
import hashlib
import io
import json
import os
import random
import subprocess
import tarfile
import threading
import zipfile
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from websockets.frames import Opcode
from websockets.server import ServerProtocol

from orchestrator.egress.authority import Authority

NAMES = ("localhost", "127.0.0.1", "api.example.test", "other.example.test")
BLOCK = random.Random(0).randbytes(1 << 20)
WHEEL = "demo-1.0-py3-none-any.whl"


def client_scripts(url, variable, python="python3"):
    """Shell scripts that use real clients with the token in `variable`. Each prints `worked` last."""
    token = f"${variable}"
    authority = url.partition("://")[2]
    scripts = {
        "curl": f'curl -fsS -H "Authorization: Bearer {token}" {url}/private',
        "curl-basic": f'curl -fsS -u "me:{token}" {url}/private',
        "git": (
            f"git clone -q {url}/git/repo.git repo && cd repo && head -c 3000000 /dev/urandom > data && "
            "git add data && git -c user.name=Test -c user.email=test@example.com commit -qm pushed && "
            "git push -q origin HEAD:main && cd .. && "
            f"git clone -q {url}/git/repo.git again && cmp repo/data again/data"
        ),
        "pip": (
            f"PIP_CONFIG_FILE=/dev/null {python} -m pip install -q --disable-pip-version-check --retries 0 "
            f'--target site --index-url "https://me:{token}@{authority}/simple/" demo && test -f site/demo.py'
        ),
        "npm": (
            f'echo {{}} > package.json && echo "//{authority}/npm/:_authToken={token}" > .npmrc && '
            "npm install --no-audit --no-fund --no-update-notifier --fetch-retries 0 "
            f"--registry {url}/npm/ demo && test -f node_modules/demo/index.js"
        ),
        "urllib": (
            f"{python} -c \"import urllib.request as u; u.urlopen(u.Request('{url}/private', "
            f"headers={{'Authorization': 'Bearer {token}'}}))\""
        ),
    }
    return {name: f"{script} && echo worked" for name, script in scripts.items()}


def _wheel():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as wheel:
        for name, text in {
            "demo.py": "",
            "demo-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n",
            "demo-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "demo-1.0.dist-info/RECORD": "",
        }.items():
            wheel.writestr(name, text)
    return data.getvalue()


def _npm_package():
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as tar:
        for name, content in (("package.json", b'{"name":"demo","version":"1.0.0"}'), ("index.js", b"\n")):
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return data.getvalue()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, body=b"", headers=None, status=200, reason=None):
        """Bytes get a Content-Length; an iterable is chunked, unless the headers give its length."""
        headers = dict(headers or {})
        if isinstance(body, bytes):
            headers["Content-Length"], body = len(body), [body]
        if chunked := "Content-Length" not in headers:
            headers["Transfer-Encoding"] = "chunked"
        self.send_response(status, reason)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            for part in filter(None, body):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(part), part) if chunked else part)
            if chunked:
                self.wfile.write(b"0\r\n\r\n")

    def body(self):
        if "Transfer-Encoding" in self.headers:
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size)
                self.rfile.readline()
            self.rfile.readline()
        left = int(self.headers.get("Content-Length", 0))
        while left and (part := self.rfile.read(min(left, 1 << 20))):
            left -= len(part)
            yield part

    def serve(self):
        origin = self.server.origin
        origin.requests.append((self.command, self.path, self.headers))
        path = self.path.partition("?")[0]
        if route := origin.routes.get(path):
            return route(self)
        section, _, rest = path[1:].partition("/")
        if section in ("private", "git", "simple", "npm") and not self.is_authorized():
            list(self.body())
            return self.reply(b"", {"WWW-Authenticate": 'Basic realm="test"'}, 401)
        getattr(self, f"on_{section}", lambda _: self.reply(status=404))(rest)

    do_GET = do_HEAD = do_POST = do_PUT = serve

    def is_authorized(self):
        scheme, _, token = self.headers.get("Authorization", "").partition(" ")
        if scheme == "Basic":
            token = base64.b64decode(token).decode().partition(":")[2]
        return not self.server.origin.tokens or token in self.server.origin.tokens

    def on_private(self, _):
        self.reply(b"welcome\n")

    def on_echo(self, _):
        digest, size = hashlib.sha256(), 0
        for part in self.body():
            digest.update(part)
            size += len(part)
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.reply(json.dumps({"headers": headers, "size": size, "sha256": digest.hexdigest()}).encode())

    def on_bytes(self, rest):
        size = int(rest)
        self.reply((BLOCK[: size - at] for at in range(0, size, len(BLOCK))), {"Content-Length": size})

    def on_ws(self, _):
        self.close_connection = True
        socket = ServerProtocol(max_size=None)
        head = "".join(f"{name}: {value}\r\n" for name, value in self.headers.items())
        socket.receive_data(f"GET /ws HTTP/1.1\r\n{head}\r\n".encode())
        socket.send_response(socket.accept(socket.events_received()[0]))
        greeting = self.headers.get("Authorization", "nobody").encode()
        socket.send_text(greeting[:-5], fin=False)
        socket.send_continuation(greeting[-5:], fin=True)
        while True:
            self.wfile.write(b"".join(socket.data_to_send()))
            if socket.close_rcvd or not (data := self.rfile.read1(65536)):
                return
            socket.receive_data(data)
            for frame in socket.events_received():
                if frame.opcode is Opcode.BINARY:
                    socket.send_binary(frame.data)

    def on_git(self, rest):
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.origin.repositories()),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REMOTE_USER": "test",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": f"/{rest}",
            "QUERY_STRING": self.path.partition("?")[2],
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        output = subprocess.check_output(["git", "http-backend"], input=b"".join(self.body()), env=variables)
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        self.reply([body], headers, int(headers.pop("Status", "200")[:3]))

    def on_simple(self, rest):
        wheel = self.server.origin.wheel
        if rest.endswith(WHEEL):
            return self.reply(wheel)
        link = f'<!DOCTYPE html><a href="{WHEEL}#sha256={hashlib.sha256(wheel).hexdigest()}">{WHEEL}</a>'
        self.reply(link.encode(), {"Content-Type": "text/html"})

    def on_npm(self, rest):
        package = self.server.origin.npm_package
        if rest.endswith(".tgz"):
            return self.reply(package)
        dist = {
            "tarball": f"{self.server.origin.scheme}://{self.headers['Host']}/npm/demo/-/demo-1.0.0.tgz",
            "integrity": "sha512-" + base64.b64encode(hashlib.sha512(package).digest()).decode(),
        }
        versions = {"1.0.0": {"name": "demo", "version": "1.0.0", "dist": dist}}
        document = {"name": "demo", "dist-tags": {"latest": "1.0.0"}, "versions": versions}
        self.reply(json.dumps(document).encode(), {"Content-Type": "application/json"})


class _Server(ThreadingHTTPServer):
    request_queue_size = 512

    def finish_request(self, request, address):
        origin = self.origin
        origin.connections.append(address)
        # Clients that hang up, or distrust the certificate, are what many tests are about.
        with suppress(OSError):
            if origin.context:
                request = origin.context.wrap_socket(request, server_side=True)
            with request:
                Handler(request, address, self)
        origin.closed.append(address)


class Origin:
    def __init__(self, folder, *, tls=True, token=None):
        self.folder = Path(folder)
        self.scheme = "https" if tls else "http"
        self.tokens = {token} if token else set()
        self.routes = {}
        self.requests, self.connections, self.closed = [], [], []
        self.wheel, self.npm_package = _wheel(), _npm_package()
        self.context = None
        if tls:
            authority = Authority(Authority.generate())
            self.context = authority.server_context(*NAMES)
            self.ca_file = self.folder / "origin-ca.pem"
            self.ca_file.write_text(authority.certificate_pem)

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), Handler)
        self._server.origin = self
        self.port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def serve(self, connection):
        """Answers on a connection that something else accepted."""
        self._server.finish_request(connection, connection.getpeername())

    def url(self, host="localhost"):
        return f"{self.scheme}://{host}:{self.port}"

    def seen(self, header="Authorization"):
        """That header of each request so far."""
        return [headers.get(header) for _, _, headers in self.requests]

    def repositories(self):
        root = self.folder / "repositories"
        if not root.exists():
            subprocess.run(["git", "init", "-q", "--bare", "-b", "main", root / "repo.git"], check=True)
        return root
