"""python -m benchmarks [PART...]    (from the repository's root, on the engine's own machine; needs uv)"""

import argparse
import os
import platform
import re
import signal
import sys
import time
import traceback
from pathlib import Path

from benchmarks import chart, compare, costs, features, probes, report, scale
from benchmarks.arena import Arena
from benchmarks.results import ENGINE, PEERS, Results
from orchestrator.config import DEFAULT_IMAGE

PARTS = {
    part.__name__: part
    for part in (
        compare.lifecycle,
        compare.warm,
        compare.calls,
        costs.costs,
        scale.large,
        scale.log,
        scale.hooks,
        features.features,
        compare.burst,
        scale.live,
    )
}


def parse() -> argparse.Namespace:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "sandbox-orchestrator-benchmark")
    parts = "\n".join(f"  {name:12}{part.__doc__}" for name, part in PARTS.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=f"parts, all by default:\n{parts}\n  {'report':12}Only prints what is saved.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART")
    add("--image", default=DEFAULT_IMAGE, help="the base image of all, which the engine must have")
    add("--quick", action="store_true", help="few turns and small sizes, as a rehearsal")
    add("--without", action="append", default=[], choices=(ENGINE, *PEERS), help="leave a contestant out")
    add("--openhands-python", default="3.12", metavar="PYTHON", help="a version or a path, for uv")
    add("--cache", type=Path, default=cache, help="where the peers are installed")
    add("--results", type=Path, default=cache / "results.json", help="every sample; parts add to it")
    add("--chart", type=Path, default=cache / "benchmarks.svg")
    options = parser.parse_args()
    if unknown := set(options.parts) - {*PARTS, "report"}:
        parser.error(f"there is no part {', '.join(unknown)}. Choose from {', '.join(PARTS)}, report")
    options.cache = options.cache.absolute()
    return options


def describe_machine(image: str) -> dict[str, str]:
    info = probes.engine().info()
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "machine": f"{info['NCPU']} CPUs ({model[1] if model else platform.machine()}), "
        f"{info['MemTotal'] / 2**30:.0f} GiB, Linux {platform.release()}",
        "engine": f"Docker {info['ServerVersion']}, {info['Driver']}, cgroup v{info['CgroupVersion']}",
        "image": image,
        "Python": platform.python_version(),
    }


def run(names: list[str], options: argparse.Namespace, results: Results) -> list[str]:
    """The parts that failed. The others go on."""
    if not probes.engine().images(options.image):
        sys.exit(f"The engine has no image {options.image}. Pull it, or name another with --image.")
    results.facts |= describe_machine(options.image)
    failed = []
    with Arena(options, results) as arena:
        for name in names:
            busy, began = probes.busy_share(), time.monotonic()
            try:
                PARTS[name](arena)
                outcome = f"{time.monotonic() - began:.0f} s{', quick' * options.quick}"
            except Exception:
                traceback.print_exc()
                failed.append(name)
                outcome = "FAILED"
            results.facts[f"part {name}"] = f"{outcome}; the machine was {busy:.0%} busy before it"
            print(f"{name}: {results.facts[f'part {name}']}", file=sys.stderr)
            results.save()
    return failed


def main() -> None:
    options = parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it cleans up.
    results = Results(options.results)
    names = [name for name in options.parts or PARTS if name != "report"]
    failed = run(names, options, results) if names else []
    print(report.render(results))
    options.chart.parent.mkdir(parents=True, exist_ok=True)
    options.chart.write_text(chart.draw(results))
    print(f"\nSamples: {options.results}\nChart: {options.chart}", file=sys.stderr)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


main()
