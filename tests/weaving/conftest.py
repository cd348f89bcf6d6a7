import pytest

from tests.weaving.sabotage import Stage


@pytest.fixture
def stage(sshd, monkeypatch):
    stage = Stage(sshd, monkeypatch)
    yield stage
    stage.client.close()
    stage.sock.close()
