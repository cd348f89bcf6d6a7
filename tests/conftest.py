import pytest

from tests.support.fixtures import *  # noqa: F403


@pytest.fixture(autouse=True)
def _fresh_rvtee(monkeypatch):
    """Each test starts from the default settings, with no warning given yet."""
    monkeypatch.setattr("rvtee.settings._configured", {})
    monkeypatch.setattr("rvtee.evidence._told", set())
