import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("SANDBOX_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = (
            "failed",
            f"skipped, and SANDBOX_TEST_NO_SKIPS is set: {report.longrepr}",
        )
    return report
