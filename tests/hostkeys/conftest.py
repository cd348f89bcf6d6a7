import paramiko
import pytest

from rvtee.known_hosts import user_files
from rvtee.weaving import loom
from rvtee.weaving.harden import host_keys
from rvtee.weaving.watch import host_identity


@pytest.fixture(autouse=True)
def _woven():
    already = hasattr(paramiko.HostKeys.load, "__wrapped__")
    unweave = loom.weave([] if already else [*host_identity.ADVICE, *host_keys.ADVICE])
    yield
    unweave()


@pytest.fixture(autouse=True)
def system_file(tmp_path, monkeypatch):
    """Stands in for the machine's own ssh_known_hosts."""
    path = tmp_path / "ssh_known_hosts"
    monkeypatch.setattr(user_files, "PATHS", (user_files.PATHS[0], str(path)))
    return path


@pytest.fixture
def user_file(home):
    (home / ".ssh").mkdir()
    return home / ".ssh" / "known_hosts"
