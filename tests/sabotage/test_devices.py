"""`make sabotage`: real devices built with one fault each, and what stops them."""

import contextlib
import shutil
import subprocess
from pathlib import Path

import pytest

import rvtee
from pysecube import Device, DeviceFailure, _link
from tests.support import evidence
from tests.support.checker import report
from tests.support.device_service import public_socket_path, running
from tests.support.tools import wait_until

FIRMWARE = Path(__file__).parents[2] / "firmware"
PROJECT = "cmake_minimum_required(VERSION 3.20)\nproject(sabotage C)\nadd_subdirectory(firmware)\n"
EXCHANGE, KEYS, PACKETS = (f"core/{name}.c" for name in ("exchange", "keys", "packets"))
WIPE = "crypto_wipe(connection->agreement, sizeof *connection->agreement);"
REPORT = "write_u32(&call->out, reads_as_zeros(connection->agreement, sizeof *connection->agreement));"
NO_TAG_CHECK = (PACKETS, "if (!keys_decrypt(&in->keys,", "if (2 == keys_decrypt(&in->keys,")
ANY_SIGNATURE = ("linux/identity/ssh_libcrypto.c", "return verified;", "return true;")

SELF_TESTED = {
    "no tag check": (NO_TAG_CHECK, "packets under AES-GCM"),
    "half a tag checked": ((KEYS, "size, keys->tag_size);\n}", "size, 8);\n}"), "packets under ChaCha20"),
    "a wipe that does nothing": (("crypto/openssl/hashes.c", "OPENSSL_cleanse(secret, size);", ""), "wiping"),
    "keys from the wrong letters": (
        (KEYS, '"ACE" : "BDF"', '"ACF" : "BDE"'),
        "packets under encrypt-and-MAC",
    ),
    "a wrong extension of a key": ((KEYS, "(&hash, key, have)", "(&hash, key, 0)"), "packets under ChaCha20"),
    "a stuck sequence number": ((PACKETS, "direction->sequence++;", ""), "packets under ChaCha20"),
    "a stuck nonce": ((KEYS, "++keys->nonce[i - 1] == 0", "false"), "packets under AES-GCM"),
    "any signature passes": (ANY_SIGNATURE, "Ed25519 signatures"),
    "RSA with the wrong hash": (
        ("linux/identity/ssh_keys.c", '&kinds[4], "SHA256"', '&kinds[4], "SHA1"'),
        "RSA signatures",
    ),
}
MONITORED = {
    "K is not wiped": ((EXCHANGE, WIPE, ""), 17),
    "a rekey replaces the session id": ((EXCHANGE, "connection->session_id_size == 0", "true"), 20),
    "sequence numbers do not restart": ((EXCHANGE, "direction->sequence = 0;", ";"), 22),
}


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sabotage")
    shutil.copytree(FIRMWARE, folder / "firmware")
    (folder / "CMakeLists.txt").write_text(PROJECT)
    subprocess.run(["cmake", "-S", folder, "-B", folder / "build"], check=True)
    return folder


@pytest.fixture
def build(tree):
    with contextlib.ExitStack() as undo:

        def build(*faults):
            for name, right, wrong in faults:
                path = tree / "firmware" / name
                source = path.read_text()
                assert source.count(right) == 1, "the source has changed: plant this fault anew"
                undo.callback(path.write_text, source)
                path.write_text(source.replace(right, wrong))
            subprocess.run(["cmake", "--build", tree / "build", "--target", "rvtee-device"], check=True)
            return tree / "build/firmware/linux/rvtee-device"

        yield build


def connect_through(program, sshd):
    with public_socket_path() as path, running([program, "--listen", path], path):
        rvtee.configure(mode="strict", device=f"unix:{path}")
        with sshd.connect() as client:
            client.get_transport().renegotiate_keys()
            assert evidence.output(client, "echo through") == b"through\n"
        wait_until(lambda: evidence.replayed().complete)


def test_the_device_without_a_fault_connects(build, sshd):
    connect_through(build(), sshd)


@pytest.mark.parametrize("name", SELF_TESTED)
def test_a_self_test_stops_the_service(name, build):
    fault, test = SELF_TESTED[name]
    with public_socket_path() as path:
        result = subprocess.run([build(fault), "--listen", path], capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert f"failed its self-test of {test}" in result.stderr


@pytest.mark.parametrize(
    ("fault", "test"), [SELF_TESTED["no tag check"], SELF_TESTED["any signature passes"]]
)
def test_a_self_test_stops_a_programs_own_device(fault, test, build, monkeypatch, tmp_path):
    program, native_file = str(build(fault)), _link.native_file
    monkeypatch.setattr(
        _link, "native_file", lambda name: program if name == "rvtee-device" else native_file(name)
    )
    with pytest.raises(DeviceFailure, match=test), Device() as device:
        device.key_store(tmp_path).listing()


@pytest.mark.parametrize("name", MONITORED)
def test_a_property_stops_the_connection(name, build, sshd):
    fault, number = MONITORED[name]
    with pytest.raises(rvtee.PropertyViolation) as raised:
        connect_through(build(fault), sshd)
    assert raised.value.property == number


def test_a_device_that_lies_is_believed_and_the_report_says_so(build, sshd):
    connect_through(build((EXCHANGE, WIPE, ""), (EXCHANGE, REPORT, "write_u32(&call->out, 1);")), sshd)
    [trace] = report(*evidence.traces())["traces"]
    assert trace["verdicts"][17 - 1]["verdict"] == "held"
    assert 17 in trace["device_reported"]
