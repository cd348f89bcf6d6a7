import pytest

from tests.support.seals import write_key


@pytest.fixture
def state(home):
    return home / ".local/state/rvtee"


@pytest.fixture
def folder(state):
    return state / "traces"


@pytest.fixture
def key(home):
    return write_key(home / "device.pub")
