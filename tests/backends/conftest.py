import pytest

from tests.backends.rigs import DockerRig, KubernetesRig, LocalRig
from tests.support.cluster import needs_cluster
from tests.support.images import needs_bubblewrap

RIGS = [
    pytest.param(DockerRig, id="docker"),
    pytest.param(LocalRig, id="local", marks=needs_bubblewrap),
    pytest.param(KubernetesRig, id="kubernetes", marks=needs_cluster),
]


@pytest.fixture(scope="module", params=RIGS)
async def any_rig(request, tmp_path_factory, anyio_backend):
    # Longer than the path of a Unix socket may be.
    opened = await request.param(tmp_path_factory.mktemp("state") / ("deep " * 25)).open()
    yield opened
    await opened.close()


@pytest.fixture
async def rig(any_rig):
    yield any_rig
    await any_rig.clear()
