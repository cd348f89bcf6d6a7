"""Under CBC without EtM the server cannot tell a bad length from a bad MAC (CVE-2008-5161)."""

import select
import threading

import paramiko
import pytest

import rvtee  # noqa: F401
from tests.support.scripted import FIRST_HALF, Msg, ScriptedServer
from tests.support.scripted.catalogue import framing


def closes_within(peer, seconds):
    watch = select.poll()
    watch.register(peer.sock, select.POLLRDHUP)
    return bool(watch.poll(seconds * 1000))


@pytest.mark.parametrize(
    "damage", [framing.huge_length, framing.zero_length, framing.misaligned, framing.flipped_mac]
)
def test_the_caller_hears_at_once_and_the_server_only_after_256_kib(tmp_path, damage):
    client_is_done = threading.Event()
    closed = []

    def script(peer):
        peer.until("finish")
        packet = damage(peer)
        peer.write(packet)
        assert client_is_done.wait(20)
        peer.write(bytes(framing.PACKET_LIMIT - len(packet) - 1))
        closed.append(closes_within(peer, 0.2))
        peer.write(b"\0")
        closed.append(closes_within(peer, 20))
        peer.fall_silent()

    with ScriptedServer(tmp_path, script, cipher="aes128-cbc") as server:
        with server.connect() as client:
            output = client.exec_command("anything", timeout=20)[1]
            assert output.read(len(FIRST_HALF)) == FIRST_HALF
            with pytest.raises(paramiko.SSHException, match=r"length|MAC"):
                output.read()
        client_is_done.set()
        assert Msg.DISCONNECT not in server.finished().numbers
    assert closed == [False, True]
