"""`rvtee device serve`, and its systemd unit."""

import signal
import stat
import subprocess
from pathlib import Path

import psutil
import pytest

import rvtee
from tests.support.device_service import attach_as, public_socket_path, running, service
from tests.support.evidence import output, violated
from tests.support.programs import RVTEE, run_rvtee
from tests.support.tools import need
from tests.support.users import ALICE, BOB

UNIT = Path(__file__).parents[2] / "docs/examples/rvtee-device.service"


@pytest.fixture
def path():
    with public_socket_path() as place:
        yield place


def test_the_command_becomes_the_device_and_carries_a_real_connection(sshd, path, tmp_path):
    options = ["--socket", path, "--state-dir", tmp_path]
    with running([*RVTEE, "device", "serve", *options], path) as process:
        program, *arguments = psutil.Process(process.pid).cmdline()
        assert (Path(program).name, arguments[-2:]) == ("rvtee-device", ["--state-dir", str(tmp_path)])
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        rvtee.configure(device=f"unix:{path}")
        with sshd.connect() as client:
            client.get_transport().renegotiate_keys()
            assert output(client, "echo hi") == b"hi\n"
            assert not violated(client)
            reading = client.exec_command("cat")[1]
            process.send_signal(signal.SIGTERM)
            assert process.wait() == 0
            with pytest.raises(rvtee.DeviceError):
                reading.read()
    with pytest.raises(rvtee.DeviceError, match="rvtee device serve"):
        sshd.connect()
    with service(path), sshd.connect() as client:
        assert output(client, "echo again") == b"again\n"


def test_only_the_users_named_are_served(path):
    with running([*RVTEE, "device", "serve", "--socket", path, "--allow-user", str(ALICE)], path):
        assert attach_as(ALICE, path) == "16\n"
        assert "this user is not allowed" in attach_as(BOB, path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--socket", "socket", "--allow-user", "no such user"], "there is no user"),
        (["--socket", "socket", *(f"--allow-user={ALICE + n}" for n in range(64))], "at most 64"),
    ],
)
def test_bad_users_are_named(options, message, tmp_path):
    assert message in run_rvtee("device", "serve", *options, status=2, cwd=tmp_path).stderr


def test_systemd_accepts_the_example_unit(tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/opt/rvtee/bin/rvtee", need("true")))
    result = subprocess.run([need("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert UNIT.name not in result.stderr
