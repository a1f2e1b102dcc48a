"""The backends that every feature is tested on, each with the settings of its service."""

import pytest

from tests.support import cluster
from tests.support.images import needs_bubblewrap

BACKENDS = [
    pytest.param({"backend": "docker"}, id="docker"),
    pytest.param({"backend": "local", "image": "host"}, id="local", marks=needs_bubblewrap),
    pytest.param({"backend": "kubernetes", **cluster.SETTINGS}, id="kubernetes", marks=cluster.needs_cluster),
]
