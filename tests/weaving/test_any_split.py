"""However the network splits the stream, the program gets the same messages."""

import itertools
import random
import socket

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.evidence import violated
from tests.support.scripted import ScriptedServer

OUTPUT = random.Random(0).randbytes(70_000)


class InPlace(socket.socket):
    def recv_into(self, buffer):
        return super().recv_into(buffer[: next(self.sizes)])

    def send(self, data):
        return super().send(data[: next(self.sizes)])


class ByCopy(socket.socket):
    def recv(self, size):
        return super().recv(min(size, next(self.sizes)))


@pytest.mark.parametrize("kind", [InPlace, ByCopy])
@pytest.mark.parametrize("cipher", ["aes128-gcm@openssh.com", "aes128-ctr", "chacha20-poly1305@openssh.com"])
@settings(
    derandomize=True, database=None, deadline=None, max_examples=6, suppress_health_check=list(HealthCheck)
)
@given(sizes=st.lists(st.integers(1, 40) | st.integers(1, 40_000), min_size=1))
def test_any_split_of_the_stream(tmp_path_factory, kind, cipher, sizes):
    def script(peer):
        peer.start()
        peer.skip("begin")
        peer.rekey()
        peer.finish(OUTPUT)

    with ScriptedServer(tmp_path_factory.mktemp("server"), script, cipher=cipher) as server, kind() as sock:
        sock.sizes = itertools.cycle([*sizes, 500])
        sock.connect((server.host, server.port))
        with server.connect(sock=sock) as client:
            assert client.exec_command("anything")[1].read() == OUTPUT
    assert not violated(client)
