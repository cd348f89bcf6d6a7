import shutil

import pytest

from tests.keys.conftest import authorize  # noqa: F401
from tests.support.holders import Group, fresh_names


@pytest.fixture(scope="session")
def dealt(tmp_path_factory):
    """Stopped holders of `some`, a key that needs 3 of 5, and of `all`, which needs 3 of the first 3."""
    with Group(tmp_path_factory.mktemp("dealt"), fresh_names(5)) as group:
        group.deal("some", 3, 5)
        group.deal("all", 3, 3)
    return group


@pytest.fixture
def group(dealt, tmp_path, monkeypatch):
    """A running copy of those holders. The settings are their administrator's."""
    with Group(shutil.copytree(dealt.folder, tmp_path / "group"), dealt.names) as running:
        monkeypatch.setenv("RVTEE_STATE_DIR", str(running.state))
        monkeypatch.setenv("RVTEE_THRESHOLD_CERTIFICATE", str(running.admin))
        yield running
