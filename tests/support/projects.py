"""A small project in a git repository, and a web server to run in a sandbox."""

import subprocess

import httpx

_HTTP = httpx.Client(trust_env=False, timeout=60, limits=httpx.Limits(max_keepalive_connections=0))
FILES = {
    "shop.py": "def total(prices):\n    result = sum(prices) + 1\n    return result\n",
    "test_shop.py": (
        "import unittest\n\nimport demo\nimport shop\n\n\nclass Totals(unittest.TestCase):\n"
        "    def test_total(self):\n        self.assertEqual(shop.total([1, 2]), 3)\n"
    ),
    "app.py": """import http.server, shop
class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<h1>Total: %d</h1>" % shop.total([20, 22]))
server = http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Page)
print("listening", flush=True)
server.serve_forever()
""",
    ".gitignore": "__pycache__\n",
}

# Echoes a request as JSON, or WebSocket frames of up to 125 bytes, or on the next port a TCP stream.
ECHO = """
import base64, hashlib, http.server, json, os, socketserver, threading
class Web(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        if self.path == "/away":
            return self.answer(302, {"Location": "http://localhost:8000/home", "Content-Length": 0,
                                     "Set-Cookie": "a=1; Domain=localhost; Path=/"})
        if key := self.headers["Sec-WebSocket-Key"]:
            return self.frames(key)
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        reply = {"path": self.path, "headers": dict(self.headers), "size": len(body)}
        reply["token"] = os.getenv("TOKEN")
        self.answer(200, {"Content-Length": len(data := json.dumps(reply).encode())})
        self.wfile.write(data)
    do_POST = do_GET
    def answer(self, status, headers):
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
    def frames(self, key):
        key += "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest())
        self.answer(101, {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Protocol": "hmr",
                          "Sec-WebSocket-Accept": accept.decode()})
        self.close_connection = True
        while head := self.rfile.read(6):
            data = bytes(byte ^ head[2 + n % 4] for n, byte in enumerate(self.rfile.read(head[1] & 127)))
            self.wfile.write(bytes([head[0], len(data)]) + data)
            if head[0] & 15 == 8:
                break
class Stream(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(self.rfile.read())
web = http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Web)
threading.Thread(target=socketserver.ThreadingTCPServer(("127.0.0.1", 8001), Stream).serve_forever).start()
print("listening", flush=True)
web.serve_forever()
"""


def start_echo(conversation):
    conversation.write("/tmp/echo.py", ECHO)
    started = conversation.process_start("echo", "python3 /tmp/echo.py", until="listening")
    assert started.status == "ok", started


def fetch(service, url, path="", method="GET", headers=None, **options):
    """Asks this service for a preview's URL, since not every resolver knows *.localhost."""
    headers = {"Host": httpx.URL(url).netloc.decode(), **(headers or {})}
    return _HTTP.request(method, f"{service.url}/{path}", headers=headers, **options)


def publish(origin):
    """Gives the origin's repo.git a `main` with FILES, and a `next` with one more. Returns main's commit."""
    work = origin.folder / "work"
    work.mkdir()
    for name, text in FILES.items():
        (work / name).write_text(text)
    script = """git init -qb main; git add -A; git commit -qm first; git tag v1; git rev-parse HEAD
    git checkout -qb next; touch newer; git add -A; git commit -qm second
    git push -q "$1" main next v1 next:refs/pull/1/head"""
    script = f'git() {{ command git -c user.name=Test -c user.email=test@example.com "$@"; }}\n{script}'
    command = ["sh", "-ec", script, "sh", origin.repositories() / "repo.git"]
    return subprocess.check_output(command, cwd=work, text=True).strip()


def trusting(origin):
    """The variables of a service that trusts the origin, and reaches it directly."""
    return {"SSL_CERT_FILE": str(origin.ca_file), "no_proxy": "*", "NO_PROXY": "*"}
