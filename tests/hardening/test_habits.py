"""What programs do with stock Paramiko, and must be able to go on doing."""

import socket
import sys
import threading
import time

import paramiko
import pytest

import rvtee
from tests.support import evidence
from tests.support.async_server import AsyncServer
from tests.support.evidence import output, violated
from tests.support.programs import run_program
from tests.support.scripted import Msg, ScriptedServer
from tests.support.tools import wait_until


@pytest.mark.parametrize(
    ("command", "step"),
    [("cat /dev/zero", "channel.recv(1 << 16)"), ("cat > /dev/null", "channel.sendall(bytes(1 << 18))")],
)
def test_connection_survives_ctrl_c_in_a_transfer(sshd, command, step):
    source = f"""
        import rvtee, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        client = connect()
        for round in range(12):
            with client.get_transport().open_session() as channel:
                channel.exec_command({command!r})
                try:
                    threading.Timer(0.01 + round / 1000, os.kill, (os.getpid(), signal.SIGINT)).start()
                    while True:
                        {step}
                except KeyboardInterrupt:
                    pass
            assert output(client, "echo clean-up") == "clean-up\\n"
    """
    run_program(source, sshd)


def test_reader_goes_on_while_nothing_can_be_written(sshd):
    class Clogged(socket.socket):
        open_for_writing = threading.Event()

        def send(self, data):
            if not self.open_for_writing.wait(0.01):
                raise TimeoutError
            return super().send(data)

    sock = Clogged()
    sock.open_for_writing.set()
    sock.connect((sshd.host, sshd.port))
    with sshd.connect(sock=sock) as client:
        # The reader answers the first channel's CLOSE, and must still read the second's output.
        first, second = (client.exec_command(f"sleep {n}; echo {n}") for n in (0.5, 0.8))
        sock.open_for_writing.clear()
        assert (first[1].read(), second[1].read()) == (b"0.5\n", b"0.8\n")
        sock.open_for_writing.set()
        assert output(client, "echo hi") == b"hi\n"
    assert not violated(client)


def test_both_directions_at_once_through_a_blocking_relay(sshd, tmp_path):
    (tmp_path / "relay.py").write_text(
        "import os, select, socket\n"
        f"sock = socket.create_connection({(sshd.host, sshd.port)})\n"
        "while True:\n"
        "    for ready in select.select([0, sock], [], [])[0]:\n"
        "        data = os.read(0, 4096) if ready == 0 else sock.recv(1 << 20)\n"
        "        assert data\n"
        "        sock.sendall(data) if ready == 0 else os.write(1, data)\n"
    )
    rvtee.configure(rekey_bytes=1 << 20)
    proxy = paramiko.ProxyCommand(f"{sys.executable} {tmp_path}/relay.py")
    with sshd.connect(sock=proxy) as client:
        stdin, stdout, _ = client.exec_command("cat", timeout=60)
        threading.Thread(target=stdin.write, args=[bytes(20 << 20)]).start()
        assert stdout.read(20 << 20) == bytes(20 << 20)
    proxy.process.communicate()


@pytest.mark.parametrize("logged_in", [False, True])
def test_chatter_does_not_put_an_exchanges_deadline_off(tmp_path, logged_in):
    def chatter(peer):
        peer.login() if logged_in else peer.greet()
        while True:
            peer.send(Msg.GLOBAL_REQUEST, b"keepalive@openssh.com", True) if logged_in else peer.send(15)
            time.sleep(0.05)

    def impatient(*args, **kwargs):
        transport = paramiko.Transport(*args, **kwargs)
        setattr(transport, "clear_to_send_timeout" if logged_in else "handshake_timeout", 0.5)
        return transport

    with ScriptedServer(tmp_path, chatter) as server, pytest.raises(paramiko.SSHException, match="timed out"):
        server.connect(transport_factory=impatient).get_transport().renegotiate_keys()


def test_probes_of_a_lost_connection_do_not_raise(sshd):
    with sshd.connect() as client:
        transport = client.get_transport()
        transport.sock.shutdown(socket.SHUT_RDWR)
        wait_until(lambda: not transport.is_active())
        transport.send_ignore()
        assert transport.global_request("anyone-there") is None


def test_subclass_overrides_run_and_reach_the_hardened_methods(sshd):
    calls = []

    def override(name):
        def method(self, *args, **kwargs):
            calls.append(name)
            return getattr(paramiko.Transport, name)(self, *args, **kwargs)

        return method

    names = ["_check_banner", "renegotiate_keys", "global_request", "_send_user_message"]
    subclass = type("Own", (paramiko.Transport,), {name: override(name) for name in names})
    with sshd.connect(transport_factory=subclass) as client:
        client.get_transport().renegotiate_keys()
        assert client.get_transport().request_port_forward("127.0.0.1", 0)
        stdin, stdout, _ = client.exec_command("head -c 2")
        stdin.channel.sendall(s="hi")
        assert stdout.read() == b"hi"
    assert set(calls) == set(names)


def test_a_callbacks_words_reach_its_caller_and_not_the_trace(tmp_path):
    class Expired(paramiko.AuthenticationException):
        def __init__(self, user, password):
            super().__init__(f"{user}: {password}")

    def handler(*_):
        raise Expired("alice", "hunter2")

    with AsyncServer(tmp_path) as server, paramiko.Transport((server.host, server.port)) as transport:
        transport.start_client()
        with pytest.raises(Expired):
            transport.auth_interactive("me", handler)
    assert "hunter2" not in evidence.only_trace().read_text()


def test_strict_mode_offers_the_same_host_key_algorithms_less_the_weak(sshd):
    disabled = {"keys": ["ssh-ed25519-cert-v01@openssh.com", "ssh-rsa", "ssh-rsa-cert-v01@openssh.com"]}
    for mode in ("enforce", "strict"):
        rvtee.configure(mode=mode)
        sshd.connect(disabled_algorithms=disabled).close()
    usual, strict = (evidence.watches("offer", path)[0]["host_keys"] for path in evidence.traces())
    assert strict == usual
