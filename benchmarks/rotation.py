"""One rotation while many live conversations make requests with the secret, through a real service.

python -m benchmarks.rotation [--conversations 100] [--backend local] [--image host]    (from the root)
"""

import argparse
import secrets
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, NamedTuple

from orchestrator import ConversationHandle
from tests.support.leaks import plant
from tests.support.origins import Origin
from tests.support.projects import trusting
from tests.support.service import Service
from tests.support.waiting import until

# On one kept-alive connection, until the origin says to stop. Each request tells when it was begun.
REQUESTER = """
import http.client, os, sys, time, urllib.parse
proxy = urllib.parse.urlsplit(os.environ["https_proxy"])
connection = http.client.HTTPSConnection(proxy.hostname, proxy.port)
connection.set_tunnel("localhost", int(sys.argv[1]))
failed, body = 0, b""
while body != b"stop" and failed < 100:
    headers = {"Authorization": os.environ["TOKEN"], "Who": sys.argv[2], "Begun": str(time.time())}
    try:
        connection.request("GET", "/rotation", headers=headers)
        reply = connection.getresponse()
        body = reply.read()
        failed += reply.status != 200
    except (OSError, http.client.HTTPException):
        failed += 1
        connection.close()
    time.sleep(float(sys.argv[3]))
print(failed)
"""


class Result(NamedTuple):
    rotation_ms: float
    before: int
    """Requests begun before the rotation returned."""
    after: int
    stale: int
    """Of those begun after it, the ones without the new value."""
    failed: int


def measure(service: Service, origin: Origin, conversations: int, requests: int) -> Result:
    """Each conversation makes at least `requests` on either side of the rotation."""
    name, old, new = f"rotation-{secrets.token_hex(4)}", plant(), plant()
    seen: list[tuple[str, float, str]] = []
    answer = b"go on"

    def note(handler: Any) -> None:
        headers = handler.headers
        seen.append((headers["Who"], float(headers["Begun"]), headers["Authorization"]))
        handler.reply(answer, status=200 if headers["Authorization"] in (old, new) else 401)

    def all_have_asked(since: float) -> bool:
        time.sleep(0.1)
        counts = Counter(who for who, begun, _ in list(seen) if begun > since)
        return len(counts) == conversations and min(counts.values()) >= requests

    origin.routes["/rotation"] = note
    with service.client() as client, ExitStack() as cleanup, ThreadPoolExecutor(8) as threads:

        def begin(number: int) -> ConversationHandle:
            conversation = cleanup.enter_context(client.conversation(profile=name, delete=True))
            conversation.write("requester.py", REQUESTER)
            command = f"python3 requester.py {origin.port} {number} {conversations / 400}"
            conversation.submit({"kind": "run", "id": "requests", "command": command, "timeout": 3600})
            return conversation

        client.secrets.put(name, old, hosts=[f"localhost:{origin.port}"])
        client.profiles.put(name, secrets={"TOKEN": name})
        live = list(threads.map(begin, range(conversations)))
        until(lambda: all_have_asked(0), 120)
        began = time.time()
        client.secrets.put(name, new)
        returned = time.time()
        until(lambda: all_have_asked(returned), 120)
        answer = b"stop"
        failed = sum(int(conversation.observe("requests").stdout) for conversation in live)
    after = [value for _, begun, value in seen if begun > returned]
    stale = sum(value != new for value in after)
    return Result(round((returned - began) * 1e3, 1), len(seen) - len(after), len(after), stale, failed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conversations", type=int, default=100)
    parser.add_argument("--backend", default="local")
    parser.add_argument("--image", default="host")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Origin(folder) as origin:
        env = trusting(origin)
        with Service(backend=options.backend, image=options.image, env=env) as service:
            result = measure(service, origin, options.conversations, requests=20)
            service.log_file.unlink()  # Or closing prints it.
    print(f"{options.conversations} conversations on {options.backend}: {result}")
    sys.exit(bool(result.stale or result.failed))
