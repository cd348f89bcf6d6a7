"""Faulty servers that only a Paramiko program can meet, so that the OpenSSH client is no oracle."""

import threading

import paramiko
import pytest

import rvtee
from tests.support.scripted import OUTPUT, Msg, ScriptedServer
from tests.support.scripted.catalogue import CASES
from tests.support.scripted.peer import PASSWORD
from tests.support.tools import wait_until

HYBRID = "mlkem768x25519-sha256"
CIPHERTEXT = bytes(1088)
SERVICE_REQUESTING = {"transport_factory": paramiko.ServiceRequestingTransport}


@pytest.mark.skipif(HYBRID not in paramiko.Transport._preferred_kex, reason="Paramiko has ML-KEM from 5.1")
@pytest.mark.parametrize(
    "value",
    [b"", CIPHERTEXT, CIPHERTEXT + b"\x09" * 33, CIPHERTEXT + bytes(32)],
    ids=["empty", "no X25519 half", "too long", "X25519 half of low order"],
)
def test_a_bad_hybrid_value_is_refused(tmp_path, value):
    def script(peer):
        peer.skip("reply")
        peer.expect(Msg.KEX_INIT)
        peer.send(Msg.KEX_REPLY, peer.host_key.blob, value, peer.host_key.sign(b"", "ssh-ed25519"))
        peer.fall_silent()

    with ScriptedServer(tmp_path, script, kex=HYBRID) as server:
        with pytest.raises(paramiko.SSHException, match="key exchange value"):
            server.connect()
        assert server.finished().numbers == [Msg.KEXINIT, Msg.KEX_INIT, Msg.DISCONNECT]


@pytest.mark.parametrize("name", ["a close before SERVICE_ACCEPT", "silence before SERVICE_ACCEPT"])
def test_a_service_requesting_transport_does_not_wait_for_ever(tmp_path, name):
    with (
        ScriptedServer(tmp_path, CASES[name].script) as server,
        pytest.raises(paramiko.SSHException, match=CASES[name].cause),
    ):
        server.connect(auth_timeout=20 if "close" in name else 0.3, **SERVICE_REQUESTING)


@pytest.mark.parametrize("settings", [{}, {"harden": False}, {"harden": False, "device": "none"}], ids=str)
def test_a_service_requesting_transport_takes_an_answer_that_beats_it(tmp_path, settings):
    rvtee.configure(**settings)

    class Dawdling(paramiko.ServiceRequestingTransport):
        """The server's verdict is handled before the request's sender goes on."""

        def start_client(self, *args, **kwargs):
            super().start_client(*args, **kwargs)
            send = self._send_message

            def send_then_dawdle(message):
                send(message)
                if message.asbytes()[0] == Msg.USERAUTH_REQUEST:
                    wait_until(lambda: self.authenticated)

            self._send_message = send_then_dawdle

    with (
        ScriptedServer(tmp_path) as server,
        server.connect(transport_factory=Dawdling, auth_timeout=5) as client,
    ):
        assert client.exec_command("anything")[1].read() == OUTPUT


def test_a_service_requesting_transport_takes_a_late_acceptance_and_its_banner(tmp_path):
    gave_up = threading.Event()

    def script(peer):
        peer.until("service")
        gave_up.wait(30)
        peer.skip("service")
        peer.service()
        peer.send(Msg.USERAUTH_BANNER, "welcome", "")

    with (
        ScriptedServer(tmp_path, script) as server,
        paramiko.ServiceRequestingTransport((server.host, server.port)) as transport,
    ):
        transport.start_client()
        transport.auth_timeout = 0.05
        with pytest.raises(paramiko.AuthenticationException, match="timeout"):
            transport.auth_password("me", PASSWORD)
        gave_up.set()
        wait_until(lambda: transport.get_banner() == b"welcome")
        transport.auth_timeout = 30
        transport.auth_password("me", PASSWORD)
        assert transport.is_authenticated()


def test_output_survives_a_fault_that_beats_the_caller_of_exec(tmp_path, monkeypatch):
    def script(peer):
        peer.until("begin")
        peer.output(OUTPUT)
        peer.send(Msg.DISCONNECT, 11, "going down", "")
        peer.cut()

    with ScriptedServer(tmp_path, script) as server, server.connect() as client:
        transport = client.get_transport()
        channel = transport.open_session()
        send = transport._send_user_message

        def send_then_dawdle(message):
            send(message)
            if threading.current_thread() is not transport:
                wait_until(lambda: not transport.active)

        monkeypatch.setattr(transport, "_send_user_message", send_then_dawdle)
        channel.exec_command("anything")
        output = channel.makefile("rb")
        assert output.read(len(OUTPUT)) == OUTPUT
        with pytest.raises(paramiko.SSHException, match="going down"):
            output.read()
