"""A server on loopback that answers posts with a function."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def receiver(answer):
    """Yields its URL. `answer(request)` gives the reply, or raises for a 500."""

    class Handler(BaseHTTPRequestHandler):
        json = property(lambda self: json.loads(self.body))

        def do_POST(self):
            self.body = self.rfile.read(int(self.headers["Content-Length"]))
            try:
                status, reply = 200, json.dumps(answer(self)).encode()
            except Exception:
                status, reply = 500, b""
            with suppress(OSError):
                self.send_response(status)
                self.send_header("Content-Length", str(len(reply)))
                self.end_headers()
                self.wfile.write(reply)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
