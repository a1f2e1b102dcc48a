"""python -m tests.faults --kills N --seed S"""

import argparse
import signal
import sys
import time

from tests.faults import chaos

parser = argparse.ArgumentParser(description="Kills the service again and again, and checks its promises.")
parser.add_argument("--kills", type=int, default=20)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--clients", type=int, default=6, help="conversations at a time")
options, began = parser.parse_args(), time.monotonic()


def progress(service, findings, counts):
    if counts["kills"] == 1:
        print(f"the service logs to {service.log_file}", flush=True)
    if counts["kills"] % 10 == 0:
        tally = ", ".join(f"{counts[name]} {name}" for name in ("kills", "conversations", "actions"))
        print(f"{time.monotonic() - began:5.0f} s: {tally}, {len(findings)} findings", flush=True)


interrupts = []
signal.signal(signal.SIGTERM, lambda *_: interrupts.append(True))  # It then ends early, with all its checks.
findings, counts = chaos.run(
    options.kills, options.seed, clients=options.clients, progress=progress, until=lambda _: interrupts
)
for name, count in sorted(counts.items()):
    print(f"{count:8} {name}")
for finding in findings:
    print(*finding, sep=": ")
print(f"{len(findings)} findings in {time.monotonic() - began:.0f} s, with seed {options.seed}")
sys.exit(bool(findings))
