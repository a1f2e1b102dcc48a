import os
import secrets
from contextlib import ExitStack
from functools import cache

import pytest
from hypothesis import settings

from tests.support.backends import BACKENDS
from tests.support.service import Service

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


@pytest.fixture(scope="session")
def services():
    """Gives the running service with these settings. Tests share it, so they use names of their own."""
    with ExitStack() as stack:
        yield cache(lambda **options: stack.enter_context(Service(**options)))


@pytest.fixture(scope="session")
def service(services):
    return services(backend="docker")


@pytest.fixture(scope="session", params=BACKENDS)
def each_service(request, services):
    return services(**request.param)


@pytest.fixture
def client(service):
    with service.client() as client:
        yield client


@pytest.fixture
def each_client(each_service):
    with each_service.client() as client:
        yield client


@pytest.fixture
def conversation(each_client):
    """A new one, on each backend."""
    with each_client.conversation(delete=True) as conversation:
        yield conversation


@pytest.fixture
def name():
    return f"t_{secrets.token_hex(5)}"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("SANDBOX_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = (
            "failed",
            f"skipped, and SANDBOX_TEST_NO_SKIPS is set: {report.longrepr}",
        )
    return report
