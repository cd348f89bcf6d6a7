import subprocess
import sys

from tests.support.programs import PRELUDE, environment_for

USERS_TESTS = """
import paramiko

def test_careful():
    connect().close()

def test_careless():
    client = paramiko.SSHClient()
    client.set_missing_host_key_policy(paramiko.AutoAddPolicy)
    client.connect(**LOGIN)

def test_after_the_careless_one():
    pass

def test_unpatched():
    assert "rvtee" not in sys.modules
"""


def outcomes(tmp_path, sshd, *options, **variables):
    (tmp_path / "test_users.py").write_text(PRELUDE + USERS_TESTS)
    command = [sys.executable, "-m", "pytest", "-rf", *options]
    environment = environment_for(sshd, **variables)
    report = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
    return [
        line.split("::")[1].split()[0] for line in report.splitlines() if line.startswith("FAILED")
    ], report


def test_fails_only_the_test_whose_connection_violates(tmp_path, sshd):
    failed, report = outcomes(tmp_path, sshd, "-p", "rvtee.testing")
    assert failed == ["test_careless", "test_unpatched"]
    assert "property 1 (host-key-known)" in report


def test_honours_waivers(tmp_path, sshd):
    (tmp_path / "config.toml").write_text('[[waive]]\nproperty = 1\nhost = "*"\nreason = "throwaway hosts"')
    failed, _ = outcomes(tmp_path, sshd, "-p", "rvtee.testing", RVTEE_CONFIG=tmp_path / "config.toml")
    assert failed == ["test_unpatched"]


def test_loads_only_when_asked_for(tmp_path, sshd):
    assert "4 passed" in outcomes(tmp_path, sshd)[1]
