"""`make matrix` runs this on each supported Python, with nothing installed but rvtee and pytest."""

import io
import os
import sys

from tests.support import evidence
from tests.support.programs import PRELUDE, run_program, run_rvtee


def test_a_connection_works_with_its_keys_in_the_device(sshd, tmp_path):
    data, copy = os.urandom(2_000_000), io.BytesIO()
    with sshd.connect() as client, client.open_sftp() as sftp:
        sftp.putfo(io.BytesIO(data), str(tmp_path / "file"))
        client.get_transport().renegotiate_keys()
        sftp.getfo(str(tmp_path / "file"), copy)
        assert evidence.output(client, "echo hi") == b"hi\n"
    assert copy.getvalue() == data
    assert not evidence.violated(client)
    evidence.assert_keys_in_device()


def test_a_forked_child_connects_and_leaves_a_whole_trace(sshd):
    source = """
        import rvtee
        parent = connect()
        if os.fork() == 0:
            os._exit(int(output(connect(), "echo 7")))
        print(os.waitstatus_to_exitcode(os.wait()[1]), output(parent, "echo alive"))
    """
    assert run_program(source, sshd).stdout.split() == ["7", "alive"]
    assert [evidence.replayed(path).complete for path in evidence.traces()] == [True, True]


def test_rvtee_run_protects_a_program_and_rvtee_check_reads_its_trace(sshd):
    result = run_rvtee("run", "--", sys.executable, "-P", "-c", PRELUDE + "connect()", server=sshd)
    assert "1 connection to 1 host, 0 violations" in result.stderr
    evidence.assert_keys_in_device()
    run_rvtee("check", str(evidence.only_trace()))
