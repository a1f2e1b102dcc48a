"""Create to first result on a cluster, against a bare pod with a claim and an init container.

eval "$(.ci/cluster up)"; python -m benchmarks.kubernetes_start [--rounds N] [--live N]
"""

import argparse
import random
import secrets
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kubernetes import client, config, stream, watch

from orchestrator import Client
from tests.kubernetes.release import installed
from tests.support import cluster
from tests.support.images import IMAGE
from tests.support.service import Service


class Bare:
    def __init__(self, namespace):
        self._namespace = namespace
        # `stream` patches the client that it is given.
        self._api, self._exec = (
            client.CoreV1Api(config.new_client_from_config(cluster.KUBECONFIG)) for _ in "12"
        )

    def once(self):
        name, api, began = f"bare-{secrets.token_hex(4)}", self._api, time.monotonic()
        claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "20Gi"}}}
        container = {
            "image": IMAGE,
            "imagePullPolicy": "IfNotPresent",
            "volumeMounts": [{"name": "workspace", "mountPath": "/workspace"}],
        }
        spec = {
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "initContainers": [container | {"name": "init", "command": ["true"]}],
            "containers": [container | {"name": "main", "command": ["sleep", "600"]}],
            "volumes": [{"name": "workspace", "persistentVolumeClaim": {"claimName": name}}],
        }
        api.create_namespaced_persistent_volume_claim(
            self._namespace, {"metadata": {"name": name}, "spec": claim}
        )
        api.create_namespaced_pod(self._namespace, {"metadata": {"name": name}, "spec": spec})
        events = watch.Watch().stream(
            api.list_namespaced_pod, self._namespace, field_selector=f"metadata.name={name}"
        )
        next(event for event in events if event["object"].status.phase == "Running")
        said = stream.stream(
            self._exec.connect_get_namespaced_pod_exec,
            name,
            self._namespace,
            command=["echo", "hi"],
            stdout=True,
        )
        started = time.monotonic()
        assert said == "hi\n", said
        api.delete_namespaced_pod(name, self._namespace)
        next(event for event in events if event["type"] == "DELETED")
        ended = time.monotonic()
        api.delete_namespaced_persistent_volume_claim(name, self._namespace)
        return started - began, ended - started


def ours(service):
    began = time.monotonic()
    with service.conversation(delete=True) as conversation:
        assert conversation.run("echo hi").stdout == "hi\n"
        started = time.monotonic()
        assert conversation.cancel().teardown.verified
        return started - began, time.monotonic() - started


def proportional_memory(pids):
    lines = (line for pid in pids for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines())
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024


def footprint(release, service, count):
    """Needs the node to be this machine."""
    replica = cluster.pod_processes(b"sandboxctl\0serve")[release.replicas()[0]["metadata"]["uid"]]
    before = proportional_memory(replica)
    service.profiles.put("small", kubernetes={"requests": {"cpu": "1m"}})
    began = time.monotonic()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: service.create(profile="small").run("true"), range(count)))
    print(f"{count} conversations, 8 at a time: {count / (time.monotonic() - began):.2f} a second")
    began = time.monotonic()
    assert not service.verify().differences
    print(f"listing them all: {(time.monotonic() - began) * 1000:.0f} ms")
    print(f"the service: {before:.0f} MiB before, {proportional_memory(replica):.0f} MiB with them")
    pods, processes = cluster.get("pods", "-n", release.sandboxes)["items"], cluster.pod_processes()
    memory = proportional_memory(pid for pod in pods for pid in processes[pod["metadata"]["uid"]])
    print(f"the processes of an idle pod: {memory / count:.1f} MiB")
    listing = cluster.kubectl("get", "--raw", f"/api/v1/namespaces/{release.sandboxes}/pods")
    print(f"a pod as JSON: {len(listing) / count / 1024:.1f} KiB")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--live", type=int, default=0, help="then measure this many conversations at once")
    options = parser.parse_args()
    with (
        cluster.namespace("baseline") as namespace,
        installed() as release,
        Client(release.url, api_key=release.keys["api-key"]) as inside,
        Service(backend="kubernetes", **cluster.SETTINGS) as laptop,
        laptop.client() as outside,
    ):
        contestants = {
            "bare pod": Bare(namespace).once,
            "the chart": lambda: ours(inside),
            "from outside": lambda: ours(outside),
        }
        times, rng = {name: [] for name in contestants}, random.Random(1)
        for _ in range(options.rounds + 1):
            for name, once in contestants.items():
                time.sleep(rng.random())  # The kubelet works by the second, and must favour none.
                times[name].append(once())
        bare = statistics.median(start for start, _ in times["bare pod"][1:])
        print(f"{'':14}first result: median (range), ratio; teardown")
        for name, found in times.items():
            starts, ends = zip(*found[1:], strict=True)
            median = statistics.median(starts)
            spread = f"{min(starts):.2f} to {max(starts):.2f}"
            print(f"{name:14}{median:.2f} s ({spread}), {median / bare:.2f}; {statistics.median(ends):.2f} s")
        if options.live:
            footprint(release, inside, options.live)


if __name__ == "__main__":
    main()
