"""`rvtee check` on what a real connection to sshd leaves behind."""

import pytest

import rvtee
from tests.support.checker import numbers, report
from tests.support.tools import wait_until


@pytest.mark.parametrize(("device", "harden", "violated"), [("soft", "1", []), ("none", "0", [17])])
def test_a_real_trace_leaves_no_property_in_doubt(sshd, tmp_path, monkeypatch, device, harden, violated):
    for name, value in {"DEVICE": device, "HARDEN": harden, "MODE": "record", "TRACE_DIR": tmp_path}.items():
        monkeypatch.setenv(f"RVTEE_{name}", str(value))
    rvtee.install()
    with sshd.connect() as client:
        transport = client.get_transport()
        transport.cancel_port_forward("127.0.0.1", transport.request_port_forward("127.0.0.1", 0))
        transport.renegotiate_keys()
        assert len(client.exec_command("head -c 5000000 /dev/zero")[1].read()) == 5_000_000
    [trace] = wait_until(lambda: [each for each in report(tmp_path)["traces"] if each["complete"]])
    assert (numbers(trace), numbers(trace, "inconclusive")) == (violated, [])
    assert {18, 19, 21, 22, 24, 26, 32} <= set(numbers(trace, "held"))
