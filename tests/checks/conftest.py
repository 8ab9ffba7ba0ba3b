import pytest

from support.histories import Script


@pytest.fixture
def script():
    return Script()
