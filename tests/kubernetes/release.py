"""The chart, installed in a namespace of its own."""

import base64
import json
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support import cluster
from tests.support.images import IMAGE

CHART = Path(__file__).parents[2] / "charts" / "sandbox-orchestrator"
NAME = "sandbox-orchestrator"


class Release:
    def __init__(self, namespace, values):
        self.namespace, self.sandboxes = namespace, f"{namespace}-{NAME}"
        self.values = {"sandboxes": {"image": IMAGE}} | values

    def helm(self, verb, *arguments):
        return cluster.helm(verb, NAME, "-n", self.namespace, *arguments)

    def kubectl(self, *arguments):
        return cluster.kubectl("-n", self.namespace, *arguments)

    def apply(self, verb, **changes):
        """`verb` is install or upgrade. Returns once only the new replicas serve."""
        self.values |= changes
        with tempfile.NamedTemporaryFile("w") as values:
            json.dump(self.values, values)
            values.flush()
            self.helm(verb, CHART, "--values", values.name)
        self.kubectl("rollout", "status", f"deployment/{NAME}", "--timeout=150s")

    @property
    def url(self):
        return f"http://{cluster.get('-n', self.namespace, 'service', NAME)['spec']['clusterIP']}:8750"

    @property
    def keys(self):
        data = cluster.get("-n", self.namespace, "secret", f"{NAME}-keys")["data"]
        return {name: base64.b64decode(value).decode() for name, value in data.items()}

    def replicas(self):
        found = cluster.get("-n", self.namespace, "pods", "-l", "app.kubernetes.io/component=service")
        return [pod for pod in (found or {}).get("items", []) if "deletionTimestamp" not in pod["metadata"]]


@contextmanager
def installed(**values):
    with cluster.namespace() as namespace:
        release = Release(namespace, values)
        try:
            release.apply("install")
            yield release
        except BaseException:
            print(cluster.kubectl("-n", namespace, "logs", "--tail=40", f"deployment/{NAME}", check=False))
            raise
        finally:
            cluster.helm("uninstall", NAME, "-n", namespace, "--no-hooks", check=False)
            cluster.remove_namespace(release.sandboxes)
