"""A download by curl in a sandbox, through the proxy, beside one by curl on this machine.

python -m benchmarks.proxy    (from the root; needs Docker, and curl here and in SANDBOX_TEST_IMAGE)
"""

import multiprocessing
import secrets
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median

from orchestrator import ConversationHandle
from tests.support.images import IMAGE
from tests.support.observations import ok
from tests.support.origins import Origin
from tests.support.projects import trusting
from tests.support.service import Service

SIZE = 512 << 20
CURL = "curl -fsS -o /dev/null -w %{speed_download}"


def serve_origins(folder: str, pipe: Connection) -> None:
    with Origin(folder) as tls, Origin(folder, tls=False) as plain:
        pipe.send((tls.port, plain.port, tls.ca_file, trusting(tls)))
        pipe.recv()


@contextmanager
def origins() -> Iterator[tuple[int, int, Path, dict[str, str]]]:
    """In a process of their own, so that they do not take turns with this one."""
    ours, theirs = multiprocessing.Pipe()
    with tempfile.TemporaryDirectory() as folder:
        process = multiprocessing.get_context("spawn").Process(target=serve_origins, args=(folder, theirs))
        process.start()
        try:
            yield ours.recv()
        finally:
            process.kill()
            process.join()


def compare(title: str, box: ConversationHandle, origin: str, roots: Path) -> None:
    url = f"{origin}/bytes/{SIZE}"
    here = [*CURL.split(), "--noproxy", "*", "--cacert", str(roots), url]
    turns = [(subprocess.check_output(here), ok(box.run(f"{CURL} {url}")).stdout) for _ in range(5)]
    direct, proxied = (median(float(speed) / 1e6 for speed in speeds) for speeds in zip(*turns, strict=True))
    print(f"{title:24}{proxied:6.0f} MB/s, direct {direct:6.0f}: ratio {proxied / direct:.2f}")


def main() -> None:
    with (
        origins() as (tls, plain, roots, env),
        Service(image=IMAGE, env=env) as service,
        service.client() as client,
    ):
        client.profiles.put("listed", network={"allow": [f"localhost:{tls}", f"localhost:{plain}"]})
        client.secrets.put("TOKEN", secrets.token_urlsafe(30), hosts=[f"localhost:{tls}"])
        client.profiles.put("bound", secrets=["TOKEN"])
        listed, bound = client.create(profile="listed"), client.create(profile="bound")
        compare("HTTPS", listed, f"https://localhost:{tls}", roots)
        compare("HTTP", listed, f"http://localhost:{plain}", roots)
        compare("HTTPS to a bound host", bound, f"https://localhost:{tls}", roots)
        service.log_file.unlink()  # Or closing prints it.


if __name__ == "__main__":
    main()
