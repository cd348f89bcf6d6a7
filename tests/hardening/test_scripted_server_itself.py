"""The scripted server is only evidence if the OpenSSH client agrees with it about ordinary sessions."""

import subprocess

import pytest

from tests.support.scripted import OUTPUT, HostKey, Msg, ScriptedServer
from tests.support.scripted.ciphers import CHACHA
from tests.support.scripted.exchange import CURVES, GROUP_EXCHANGE


def run_ssh(server, *options):
    command = [*server.ssh_command(*options), "anything"]
    return subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=20)


def rekey_in_mid_output(peer):
    peer.until("finish")
    peer.rekey()


@pytest.mark.parametrize(
    "algorithms",
    [
        *({"kex": kex} for kex in [*CURVES, GROUP_EXCHANGE, "diffie-hellman-group14-sha256"]),
        {"kex": "diffie-hellman-group16-sha512"},
        {"cipher": "aes256-gcm@openssh.com"},
        {"cipher": CHACHA},
        {"cipher": CHACHA, "strict": False},
        {"cipher": "aes192-ctr", "mac": "hmac-sha2-512-etm@openssh.com"},
        {"cipher": "aes256-cbc", "mac": "hmac-sha1"},
        {"cipher": "aes256-cbc", "mac": "hmac-sha2-256-etm@openssh.com"},
        {"compression": "zlib"},
        {"compression": "zlib@openssh.com"},
    ],
    ids=lambda algorithms: " ".join(map(str, algorithms.values())),
)
def test_openssh_runs_a_command_through_a_rekey(tmp_path, algorithms):
    with ScriptedServer(tmp_path, rekey_in_mid_output, **algorithms) as server:
        result = run_ssh(server, "Ciphers=+aes256-cbc", "Compression=yes")
        assert (result.returncode, result.stdout) == (0, OUTPUT), result.stderr
        assert server.finished().exchanges == 2


@pytest.mark.parametrize("kind", ["rsa", "ecdsa"])
def test_openssh_accepts_each_host_key(tmp_path, kind):
    with ScriptedServer(tmp_path, key=HostKey(kind)) as server:
        assert run_ssh(server).stdout == OUTPUT


def test_password_login_several_commands_and_a_rekey_by_the_client(tmp_path):
    with ScriptedServer(tmp_path) as server:
        with server.connect(pkey=None, password=server.password) as client:
            assert client.exec_command("one")[1].read() == OUTPUT
            client.get_transport().renegotiate_keys()
            assert client.exec_command("two")[1].read() == OUTPUT
        peer = server.finished()
    assert (peer.command, peer.exchanges, peer.numbers.count(Msg.CHANNEL_OPEN)) == (b"two", 2, 2)


def test_a_failed_assertion_in_a_script_fails_the_test(tmp_path):
    def script(peer):
        peer.until("login")
        raise AssertionError("from the script")

    with pytest.raises(AssertionError, match="from the script"), ScriptedServer(tmp_path, script) as server:
        run_ssh(server)
