import pytest

from tests.support.leaks import plant


@pytest.fixture
def value():
    return plant()
