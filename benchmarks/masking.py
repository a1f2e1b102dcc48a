"""Masking speed on varied output.

python -m benchmarks.masking    (from the repository's root)
"""

import base64
import json
import os
import random
import string
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from orchestrator.secrets.masking import Masker

SIZE = 8 << 20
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


def measure_masking(count: int, pairs: list[tuple[str, str]], samples: dict[str, bytes]) -> None:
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


if __name__ == "__main__":
    pairs = [secret(number) for number in range(9010)]
    samples = inputs(pairs[0][1])
    for count in (50, 50 + 8760):
        measure_masking(count, pairs, samples)
