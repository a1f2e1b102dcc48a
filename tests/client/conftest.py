import pytest

from orchestrator import Client
from tests.client.relay import Relay
from tests.support.images import IMAGE


@pytest.fixture(scope="module")
def shared(service):
    """One conversation for a module's tests, which keep to files of their own."""
    with Client(service.url, service.api_key) as client, client.conversation(image=IMAGE, delete=True) as c:
        yield c


@pytest.fixture
def relay(service):
    with Relay(service.url, prefix="/behind/ingress") as relay:
        yield relay


@pytest.fixture
def relayed(service, relay):
    with Client(relay.url, service.api_key) as client:
        yield client
