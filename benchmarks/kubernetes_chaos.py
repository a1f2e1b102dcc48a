"""Two replicas of the chart on PostgreSQL, under load, while the cluster's parts fail one by one.

    eval "$(.ci/cluster up)"; python -m benchmarks.kubernetes_chaos [--rounds N] [--seed S]

It stops the API server and the kubelet, so nothing else may be using the cluster. It needs root.
"""

import argparse
import asyncio
import os
import random
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from orchestrator import Client
from tests.faults.checker import Checker
from tests.faults.workload import PATIENCE, drive
from tests.kubernetes.cluster_view import ClusterView
from tests.kubernetes.release import NAME, installed
from tests.support import cluster
from tests.support.waiting import until

TAKEOVER_SECONDS = 10


@contextmanager
def postgres():
    """Gives its URL, and a function that crashes and restarts it."""
    programs = sorted(Path("/usr/lib/postgresql").glob("*/bin"))[-1]
    with tempfile.TemporaryDirectory() as folder:
        shutil.chown(folder, "postgres")

        def run(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user="postgres", cwd=folder, check=True, stdout=subprocess.DEVNULL)

        with socket.create_server((cluster.HOST_IP, 0)) as free:
            port = free.getsockname()[1]
        Path(folder, "password").write_text(password := secrets.token_hex(16))
        run("initdb", "--pwfile=password")
        Path(folder, "data/pg_hba.conf").write_text("host all all all scram-sha-256\n")
        options = ("-l", "log", "-o", f"-h {cluster.HOST_IP} -p {port} -k {folder}")
        run("pg_ctl", "start", *options)
        try:
            url = f"postgresql://postgres:{password}@{cluster.HOST_IP}:{port}/postgres"
            yield url, lambda: run("pg_ctl", "restart", "-m", "immediate", *options)
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


@contextmanager
def stopped(component):
    control = os.environ["SANDBOX_TEST_CLUSTER_CONTROL"]
    subprocess.run([control, "stop", component], check=True)
    try:
        yield
    finally:
        subprocess.run([control, "start", component], check=True)
        until(lambda: cluster.kubectl("get", "--raw", "/readyz", check=False) == "ok", 180)


class Faults:
    """Each takes a witness: a running conversation that the first of two replicas holds."""

    def __init__(self, release, checker, restart_database, seed):
        self._release, self._checker, self._rng = release, checker, random.Random(seed)
        self._restart_database, self._key = restart_database, release.keys["api-key"]

    def _client(self, replica):
        return Client(f"http://{replica['status']['podIP']}:8750", api_key=self._key, patience=PATIENCE)

    def _both_ready(self):
        replicas = self._release.replicas()
        states = [one for pod in replicas for one in pod["status"].get("containerStatuses", [])]
        return [one["ready"] for one in states] == [True, True] and replicas

    def inject(self, name):
        self._holder, self._other = self._rng.sample(until(self._both_ready, 180), 2)
        with self._client(self._holder) as client:
            (witness := client.create()).run("V=kept")
        with Client(self._release.url, api_key=self._key, patience=PATIENCE) as client:
            witness = client.attach(witness.id)
            print(f"{name}: {getattr(self, name)(witness) or 'done'}", flush=True)
            if witness.refresh().state != "cancelled" and (seen := witness.run("echo $V")).stdout != "kept\n":
                self._checker.report("lost", witness.id, f"its shell did not outlast {name}: {seen}")
            witness.delete()
        self._checker.counts[name] += 1

    def _signal_holder(self, number):
        for pid in cluster.pod_processes(b"sandboxctl\0serve")[self._holder["metadata"]["uid"]]:
            os.kill(pid, number)

    def _takeover(self, witness, fault):
        with self._client(self._other) as client:
            conversation = client.attach(witness.id)
            fault()
            began = time.monotonic()
            conversation.run("true")
            seconds = time.monotonic() - began
        if seconds > TAKEOVER_SECONDS:
            self._checker.report("slow", witness.id, f"the takeover took {seconds:.1f} s")
        return f"the other replica ran an action after {seconds:.1f} s"

    def delete_replica(self, witness):
        def delete():
            self._release.kubectl("delete", "pod", self._holder["metadata"]["name"], "--wait=false")
            until(lambda: not _listens(self._holder))

        return self._takeover(witness, delete)

    def kill_replica(self, witness):
        return self._takeover(witness, lambda: self._signal_holder(signal.SIGKILL))

    def freeze_replica(self, witness):
        try:
            return self._takeover(witness, lambda: self._signal_holder(signal.SIGSTOP))
        finally:
            time.sleep(3)
            self._signal_holder(signal.SIGCONT)

    def rolling_upgrade(self, witness):
        self._release.apply("upgrade", podAnnotations={"example.com/round": witness.id})

    def restart_postgres(self, witness):
        self._restart_database()

    def strike_sandboxes(self, witness):
        engine = self._checker.engine
        others = [
            one for one in engine.sandboxes() if one.running and one.workspace_id != witness.info.workspace.id
        ]
        for sandbox, remove in zip(others, (False, True), strict=False):
            self._checker.strike(sandbox, remove)

    def stop_api_server(self, witness):
        with stopped("apiserver"):
            time.sleep(5)
            if (seen := witness.run("echo $V")).stdout != "kept\n":
                self._checker.report("error", witness.id, f"with no API server it gave {seen}")
            time.sleep(10)

    def stop_kubelet(self, witness):
        with stopped("kubelet"):
            witness.cancel(wait=False)
            where = ("-n", self._release.sandboxes)
            cluster.kubectl("delete", "pod", witness.info.sandbox.id, *where, "--force", "--wait=false")
            time.sleep(25)
            info, alive = witness.refresh(), self._checker.engine.processes(witness.info.workspace.id)
            if info.state != "cancelling" or not alive:
                self._checker.report(
                    "false_receipt", witness.id, f"it is {info.state}, with processes {alive}"
                )
        witness.cancel()
        if alive := self._checker.engine.processes(witness.info.workspace.id):
            self._checker.report("false_receipt", witness.id, f"it is cancelled, with processes {alive}")
        return f"meanwhile it said: {info.reason}"


def _listens(replica):
    with socket.socket() as sock:
        sock.settimeout(1)
        return not sock.connect_ex((replica["status"]["podIP"], 8750))


FAULTS = [name for name in vars(Faults) if name != "inject" and not name.startswith("_")]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--clients", type=int, default=4, help="conversations at a time")
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=FAULTS)
    options, began, stop = parser.parse_args(), time.monotonic(), threading.Event()

    with (
        postgres() as (database, restart_database),
        installed(replicas=2, database={"url": database}) as release,
        ClusterView(release.sandboxes) as view,
    ):
        url, key = release.url, release.keys["api-key"]
        checker = Checker(url, key, view)
        faults = Faults(release, checker, restart_database, options.seed)

        def inject_all():
            try:
                for name in options.faults * options.rounds:
                    faults.inject(name)
            finally:
                stop.set()

        async def both():
            load = drive(url, key, checker, seed=options.seed, stop=stop, clients=options.clients)
            await asyncio.gather(load, asyncio.to_thread(inject_all))

        asyncio.run(both())
        if checker.findings:
            print(release.kubectl("logs", f"deployment/{NAME}", "--all-pods", "--tail=200"))
    for name, count in sorted(checker.counts.items()):
        print(f"{count:8} {name}")
    print(f"{len(checker.findings)} findings in {time.monotonic() - began:.0f} s, with seed {options.seed}")
    sys.exit(bool(checker.findings))


if __name__ == "__main__":
    main()
