"""Masking speed on varied output, and a download through the proxy beside a direct one.

python -m benchmarks.masking    (from the repository's root; the downloads need curl)
"""

import asyncio
import base64
import json
import multiprocessing
import os
import random
import socket
import string
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median

import uvloop

from orchestrator.egress.authority import Authority
from orchestrator.egress.proxy import Proxy
from orchestrator.egress.rules import Binding, Rules
from orchestrator.secrets.masking import Masker
from tests.support.origins import Origin

SIZE = 8 << 20
DOWNLOAD = 512 << 20
rng = random.Random(0)


def secret(number: int) -> tuple[str, str]:
    def word(length: int, alphabet: str = string.ascii_letters + string.digits) -> str:
        return "".join(rng.choices(alphabet, k=length))

    kinds = (
        f"ghp_{word(36)}",
        f"sk-proj-{word(90)}",
        word(32, "0123456789abcdef"),
        word(20, string.ascii_letters + string.punctuation),
        f"postgres://app:{word(16)}@db.example.com/app",
    )
    return f"SECRET_{number % 50}", kinds[number % len(kinds)]


def inputs(value: str) -> dict[str, bytes]:
    def log(echo: str) -> bytes:
        records = (
            {
                "time": 1.7e9 + n,
                "url": f"https://example.com/{rng.randbytes(8).hex()}",
                "key": echo * (n % 100 == 0),
            }
            for n in range(SIZE // 80)
        )
        return "\n".join(map(json.dumps, records)).encode()

    return {
        "source code": b"".join(path.read_bytes() for path in sorted(Path(os.__file__).parent.glob("*.py"))),
        "JSON log": log(""),
        "log, 1% of lines leak": log(value),
        "seq": b"".join(b"%d\n" % n for n in range(1_000_000)),
        "base64": base64.encodebytes(rng.randbytes(SIZE)),
        "binary": rng.randbytes(SIZE),
    }


def cpu_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def stream(masker: Masker, data: bytes) -> None:
    masking = masker.stream()
    for at in range(0, len(data), 64 << 10):
        masking.feed(data[at : at + (64 << 10)])
    masking.flush()


def measure_masking(count: int, pairs: list[tuple[str, str]], samples: dict[str, bytes]) -> Masker:
    started = time.process_time()
    masker = Masker().extended(pairs[:count])
    print(f"\n{count} values: loaded in {(time.process_time() - started) * 1e3:.0f} ms of CPU")
    for name, data in samples.items():
        whole, streamed = (
            len(data) / 1e6 / median(cpu_seconds(work) for _ in range(5))
            for work in (partial(masker.mask, data), partial(stream, masker, data))
        )
        print(f"  {name:24}{whole:6.0f} MB/s whole {streamed:6.0f} MB/s in 64 KiB chunks")
    tiny = cpu_seconds(lambda: [masker.mask_text("hello, world\n") for _ in range(100_000)])
    print(f"  a short line takes {tiny * 10:.1f} µs")
    rotated, costs = masker, []
    for pair in pairs[count : count + 200]:
        started = time.process_time()
        rotated = rotated.extended([pair])
        costs.append((time.process_time() - started) * 1e3)
    print(f"  200 more rotations take {median(costs):.1f} ms each, at most {max(costs):.0f}")
    return masker


class Scope:
    def __init__(self, rules: Rules) -> None:
        self.current = rules

    async def rules(self) -> Rules:
        return self.current

    async def record(self, host: str, port: int, allowed: bool, reason: str) -> None:
        assert allowed, reason

    async def using(self, binding: Binding) -> None:
        pass


async def download(url: str, trust: Path, proxy: Proxy, rules: Rules | None) -> float:
    """MB/s as curl reports it: through the proxy, or with no rules directly."""
    command = ["curl", "-fsS", "-o", os.devnull, "-w", "%{speed_download}", "--cacert", str(trust), url]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        command += ["--noproxy", "", "-x", f"127.0.0.1:{listener.getsockname()[1]}" if rules else ""]
        curl = asyncio.create_task(asyncio.to_thread(subprocess.check_output, command))
        if rules:
            sock, _ = await asyncio.get_running_loop().sock_accept(listener)
            await proxy.serve(sock, Scope(rules))
        return float(await curl) / 1e6


def serve_origins(folder: str, pipe: Connection) -> None:
    with Origin(folder) as tls, Origin(folder, tls=False) as plain:
        pipe.send((tls.url("127.0.0.1"), plain.url("127.0.0.1"), tls.ca_file))
        pipe.recv()


@contextmanager
def origins(folder: str) -> Iterator[tuple[str, str, Path]]:
    """In a process of their own, so that they do not take turns with the proxy."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=serve_origins, args=(folder, theirs))
    process.start()
    try:
        yield ours.recv()
    finally:
        process.kill()
        process.join()


async def measure_downloads(masker: Masker, pair: tuple[str, str]) -> None:
    print(f"\ncurl, {DOWNLOAD >> 20} MiB on loopback")
    listed = Rules("benchmark", ("127.0.0.1",), (), masker)
    bound = Rules("benchmark", (), (Binding(pair[0], 1, "placeholder", pair[1], ("127.0.0.1",)),), masker)
    with tempfile.TemporaryDirectory() as folder, origins(folder) as (tls, plain, roots):
        os.environ.update(SSL_CERT_FILE=str(roots), no_proxy="*")
        authority = Authority(Authority.generate())
        trust = Path(folder, "trust.pem")
        trust.write_text(roots.read_text() + authority.certificate_pem)
        proxy = Proxy(authority, is_own=lambda address, port: False)
        cases = (("HTTPS", tls, listed), ("HTTP", plain, listed), ("HTTPS to a bound host", tls, bound))
        for name, origin, rules in cases:
            fetch = partial(download, f"{origin}/bytes/{DOWNLOAD}", trust, proxy)
            turns = [(await fetch(None), await fetch(rules)) for _ in range(3)]
            direct, proxied = map(median, zip(*turns, strict=True))
            print(f"  {name:24}{proxied:6.0f} MB/s, direct {direct:6.0f}: ratio {proxied / direct:.2f}")


if __name__ == "__main__":
    pairs = [secret(number) for number in range(9010)]
    samples = inputs(pairs[0][1])
    few = measure_masking(50, pairs, samples)
    measure_masking(50 + 8760, pairs, samples)
    uvloop.run(measure_downloads(few, pairs[0]))
