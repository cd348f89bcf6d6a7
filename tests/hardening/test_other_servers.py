"""The defaults reach each common server."""

import os

import paramiko
import pytest

import rvtee
from tests.support.async_server import AsyncServer
from tests.support.other_servers import Dropbear, TinySsh
from tests.support.sshd import Sshd

SERVERS = {
    "openssh": Sshd,
    "dropbear": lambda _: Dropbear(),
    "tinyssh": lambda _: TinySsh(),
    "asyncssh": AsyncServer,
}


@pytest.mark.parametrize("name", SERVERS)
def test_connects_transfers_and_rekeys(name, tmp_path):
    data = os.urandom(3_000_000)
    with SERVERS[name](tmp_path) as server, server.connect() as client:
        stdin, stdout, _ = client.exec_command(f"cat > {tmp_path}/copy; cat {tmp_path}/copy; exit 7")
        stdin.write(data[:1_000_000])
        client.get_transport().renegotiate_keys()
        stdin.write(data[1_000_000:])
        stdin.close()
        assert stdout.read() == data
        assert stdout.channel.recv_exit_status() == 7
    errors = [each for each in rvtee.verdicts(client) if each.verdict == "violated" and each.level == "error"]
    assert errors == []


def test_stock_paramiko_cannot_reach_tinyssh():
    rvtee.configure(device="none", harden=False)
    with TinySsh() as server, pytest.raises(paramiko.IncompatiblePeer):
        server.connect()
