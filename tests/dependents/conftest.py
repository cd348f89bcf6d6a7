import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import evidence
from tests.support.services import furnish_home


class Site:
    """What docs/tools.md says that its recipes expect."""

    def __init__(self, folder, home, server):
        furnish_home(home, server)
        self.server = server
        self.work, self.remote = folder / "work", folder / "remote"
        self.work.mkdir()
        self.remote.mkdir()
        self.release = os.urandom(3_000_000)
        (self.work / "release.tar").write_bytes(self.release)
        self.variables = {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "HOST": server.host,
            "PORT": server.port,
            "USER": server.user,
            "REMOTE": self.remote,
            # Ansible would otherwise use the account's real home on the server.
            "ANSIBLE_REMOTE_TMP": folder / "ansible",
            "ANSIBLE_PYTHON_INTERPRETER": sys.executable,
        }

    def shell(self, script, status=0, **variables):
        environment = {**os.environ, **{k: str(v) for k, v in (self.variables | variables).items()}}
        result = subprocess.run(
            ["bash", "-euc", script],
            cwd=self.work,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=150,
        )
        assert result.returncode == status, result.stdout + result.stderr
        assert status or "Traceback" not in result.stderr, result.stderr
        return result

    def delivered(self):
        return (self.remote / "release.tar").read_bytes() == self.release

    def fetched(self):
        return (self.work / "fetched.tar").read_bytes() == self.release

    def assert_protected(self, connections=1, warnings=()):
        """Each trace is whole, had its keys in the device, and violates just the given properties."""
        assert len(evidence.traces()) == connections
        for path in evidence.traces():
            evidence.assert_keys_in_device(path)
            replayed = evidence.replayed(path)
            assert replayed.complete
            assert evidence.violated(replayed.verdicts) == set(warnings)
            assert evidence.watches("end", path)[0]["cause"] in ("closed", "exit")


@pytest.fixture
def make_site(tmp_path, home):
    return lambda server: Site(tmp_path, home, server)


@pytest.fixture
def site(make_site, sshd):
    return make_site(sshd)
