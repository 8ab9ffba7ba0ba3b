import pytest

from support.histories import Script, TrafficScript


@pytest.fixture
def script():
    return Script()


@pytest.fixture
def real():
    return TrafficScript()
