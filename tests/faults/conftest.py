import pytest

from tests.faults.launcher import RelayedService
from tests.faults.store_traps import install


@pytest.fixture(scope="package")
def _shared():
    with RelayedService(install, sweep_interval=1) as service:
        yield service


@pytest.fixture
def service(_shared):
    """Behind an engine relay, with traps in its store. A test may restart it, with other settings too."""
    settings = dict(_shared.settings)
    yield _shared
    _shared.relay.policy = lambda request: None
    if _shared.settings != settings or _shared.patch is not install or _shared.process.poll() is not None:
        _shared.settings, _shared.patch = settings, install
        _shared.restart()


@pytest.fixture
def engine(service):
    with service.engine() as engine:
        yield engine


@pytest.fixture
def conversation(client):
    with client.conversation(delete=True) as conversation:
        yield conversation
