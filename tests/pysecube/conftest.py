import pytest

from pysecube import Device


@pytest.fixture(scope="module")
def device():
    with Device() as started:
        yield started
