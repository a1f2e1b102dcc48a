from contextlib import ExitStack

import pytest

from orchestrator.backends.bundle import build
from tests.action_executor.harness import in_bubblewrap, in_docker
from tests.support.images import has_bubblewrap


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    return build(tmp_path_factory.mktemp("bundles")).path


@pytest.fixture
def boot(bundle, tmp_path):
    """Starts an executor in bubblewrap, with more options for it. It is not yet activated."""
    if not has_bubblewrap():
        pytest.skip("bubblewrap does not work here")
    with ExitStack() as stack:
        yield lambda *options: stack.enter_context(in_bubblewrap(bundle, tmp_path, *options))


@pytest.fixture
def container(bundle, tmp_path):
    """Starts and activates an executor in an image, with more options for `docker run`."""
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(in_docker(bundle, tmp_path, *arguments)).activate()


@pytest.fixture
def executor(boot):
    return boot().activate()
