from contextlib import AsyncExitStack

import pytest

from tests.backends.rigs import KubernetesRig
from tests.support import cluster


@pytest.fixture
async def open_rig(tmp_path):
    """Opens a backend with these settings."""
    async with AsyncExitStack() as stack:

        async def open_one(**settings):
            rig = await KubernetesRig(tmp_path, **settings).open()
            stack.push_async_callback(rig.close)
            return rig

        yield open_one


@pytest.fixture
async def rig(open_rig):
    return await open_rig()


@pytest.fixture
def namespace():
    """Ask for it before `open_rig`, so that it outlasts the backend."""
    with cluster.namespace() as name:
        yield name
