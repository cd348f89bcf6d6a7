"""A program may close its socket under a connection, or change its mode."""

import os
import random
import socket
import threading

import psutil
import pytest

import rvtee  # noqa: F401
from tests.support.evidence import violated
from tests.support.tools import wait_until

MODES = {
    "as rvtee left it": lambda sock: None,
    "a timeout": lambda sock: sock.settimeout(0.05),
    "not blocking": lambda sock: sock.setblocking(False),
    "not blocking, unknown to Python": lambda sock: os.set_blocking(sock.fileno(), False),
}


@pytest.fixture(params=MODES)
def client(request, sshd):
    with sshd.connect() as client:
        sock = client.get_transport().sock
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 17)  # So that writes find it full.
        MODES[request.param](sock)
        yield client
    assert not violated(client)


def test_data_goes_both_ways_at_once(client):
    content = random.Random(0).randbytes(6 << 20)
    channel = client.get_transport().open_session()
    channel.exec_command("cat")
    sender = threading.Thread(target=lambda: (channel.sendall(content), channel.shutdown_write()))
    sender.start()
    assert channel.makefile("rb").read() == content
    sender.join()


def test_an_idle_reader_sleeps_in_the_kernel(client):
    assert client.exec_command("echo hello")[1].read() == b"hello\n"
    reader = psutil.Process(client.get_transport().native_id)
    # One that spins is asleep only while it waits for the GIL, which this thread hardly holds.
    wait_until(lambda: all(reader.status() == psutil.STATUS_SLEEPING for _ in range(200)), seconds=10)


def test_closing_a_duplicate_of_the_socket_leaves_the_connection_open(sshd):
    with sshd.connect() as client:
        client.get_transport().sock.dup().close()
        assert client.exec_command("echo hello")[1].read() == b"hello\n"


def test_a_socket_that_the_program_closes_is_not_blamed_on_the_server(sshd):
    class Slow(socket.socket):
        def close(self):
            if threading.current_thread() is program:
                wait_until(lambda: channel.closed)  # The reader wakes a moment before the socket closes.
            super().close()

    sock, program = Slow(), threading.current_thread()
    sock.connect((sshd.host, sshd.port))
    with sshd.connect(sock=sock) as client:
        channel = client.get_transport().open_session()
        channel.exec_command("cat")
        sock.close()
        with pytest.raises(OSError, match="Bad file descriptor"):
            channel.makefile().read()
