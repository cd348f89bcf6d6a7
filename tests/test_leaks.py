import asyncio
import base64
import contextlib
import datetime
import random
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import given, settings
from hypothesis import strategies as st

import rvtee
from rvtee.evidence.leaks.fingerprints import Fingerprints
from tests.support import evidence
from tests.support.evidence import output, violated
from tests.support.programs import run_rvtee
from tests.support.tools import wait_until

SECRET = random.Random(0).randbytes(100_000)
ENCODINGS = [
    ("raw", bytes),
    ("hex", lambda data: data.hex().encode()),
    ("hex", base64.b16encode),
    ("base64", base64.b64encode),
    ("base64", base64.urlsafe_b64encode),
    ("base64", base64.encodebytes),
]
quick = settings(derandomize=True, database=None, deadline=None)


def remembered(data, cuts=(), **options):
    prints, carried = Fingerprints(**options), b""
    edges = [0, *sorted(cuts), len(data)]
    for start, end in zip(edges, edges[1:], strict=False):  # noqa: RUF007
        carried = prints.remember(carried + data[start:end], "owner")
        assert len(carried) < 48
    return prints


@quick
@given(
    st.sampled_from(ENCODINGS),
    st.integers(0, 1000 - 64),
    st.lists(st.integers(0, 1000)),
    st.binary(max_size=5),
    st.sampled_from([b"", b"a", b"ab", b"abc", b"?x="]),
)
def test_64_bytes_are_found_at_any_offset_however_they_arrived(encoding, start, cuts, inside, outside):
    name, encode = encoding
    sent = outside + encode(inside + SECRET[start : start + 64] + inside) + outside
    assert remembered(SECRET[:1000], cuts).find(sent) == {"owner": name}


@quick
@given(st.integers(0, 900), st.binary(max_size=300))
def test_47_bytes_and_anything_else_are_not(start, noise):
    assert (
        remembered(SECRET[:1000]).find(noise + b"\0" + SECRET[start : start + 47][1:] + b"\0" + noise) == {}
    )


def test_window_is_kept_and_bounded():
    prints = remembered(SECRET, range(0, len(SECRET), 1000), window=10_000)
    assert prints.find(SECRET[-10_000:][:64])
    assert not prints.find(SECRET[:-22_000])


@pytest.mark.parametrize(("name", "encode"), ENCODINGS)
def test_64_bytes_are_found_anywhere_in_a_long_send(name, encode):
    prints, noise = remembered(SECRET), random.Random(1).randbytes(3000)
    assert prints.find(encode(noise)) == {}
    for at in (*range(20), *range(1500, 1520), *range(2981, 3001)):
        leak = SECRET[7 * at :][:64]
        assert prints.find(encode(noise[:at] + leak + noise[at:])) == {"owner": name}


def test_a_lone_piece_is_found_at_each_offset_of_the_first_blocks():
    piece, noise = SECRET[:48], random.Random(1).randbytes(600)
    prints = remembered(piece)
    for at in range(len(noise)):
        assert prints.find(noise[:at] + piece)
        assert prints.find(noise[:at] + piece + noise)
        assert not prints.find(noise[:at] + piece[:-1])


def test_a_piece_that_differs_in_any_one_byte_is_not_found():
    piece = SECRET[:48]
    prints = remembered(piece)
    assert prints.find(piece)
    for at in range(48):
        assert not prints.find(piece[:at] + bytes([piece[at] ^ 1]) + piece[at + 1 :])


def test_what_arrives_between_searches_is_found_with_its_owner():
    prints = remembered(SECRET[:1000])
    assert prints.find(SECRET[:2000]) == {"owner": "raw"}
    prints.remember(SECRET[1000:2000], "other")
    assert prints.find(SECRET[:2000]) == {"owner": "raw", "other": "raw"}


def test_threads_miss_nothing_of_their_own():
    prints = Fingerprints()

    def take_turns(owner):
        for start in range(owner * 25_000, (owner + 1) * 25_000, 500):
            prints.remember(SECRET[start : start + 500], owner)
            assert prints.find(SECRET[start + 7 : start + 71]) == {owner: "raw"}

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(take_turns, range(4)))


class Sink:
    def __init__(self, context=None):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = self.listener.getsockname()
        self.received = b""
        threading.Thread(target=self._take, args=(context,), daemon=True).start()

    def _take(self, context):
        with contextlib.suppress(OSError), self.listener:
            sock = self.listener.accept()[0]
            with context.wrap_socket(sock, server_side=True) if context else sock as sock:
                while data := sock.recv(1 << 16):
                    self.received += data


@pytest.fixture
def fetch(sshd, tmp_path):
    """Returns an open client that has received these bytes."""
    rvtee.configure(leak_allow=[])
    with contextlib.ExitStack() as stack:

        def fetch(data=SECRET, redirection=""):
            (tmp_path / "file").write_bytes(data)
            client = stack.enter_context(sshd.connect())
            _, stdout, stderr = client.exec_command(f"cat {tmp_path}/file {redirection}")
            assert stdout.read() + stderr.read() == data
            return client

        yield fetch
    rvtee.uninstall()
    assert "send" not in vars(socket.socket)
    rvtee.install()


def send(data):
    sink = Sink()
    with socket.create_connection(sink.address) as sock:
        sock.sendall(data)
    wait_until(lambda: sink.received == data)


@pytest.mark.parametrize(("name", "encode"), ENCODINGS)
def test_leak_in_each_encoding_is_recorded_without_its_text(fetch, caplog, name, encode):
    client = fetch()
    send(b"POST / HTTP/1.1\r\n\r\n" + encode(SECRET[32_750:32_814]))
    assert violated(client) == {37}
    assert [watch["encoding"] for watch in evidence.watches("outflow")] == [name]
    assert "127.0.0.1" in caplog.text
    assert SECRET[32_760:32_770].hex() not in caplog.text + evidence.only_trace().read_text()


@pytest.mark.parametrize("device", ["soft", "none"])
def test_error_output_leaking_a_byte_at_a_time(fetch, device):
    rvtee.configure(device=device)
    client = fetch(redirection=">&2")
    with socket.create_connection(Sink().address) as sock:
        for byte in SECRET[5:69].hex().encode():
            sock.send(bytes([byte]))
    assert 37 in violated(client)


@pytest.mark.parametrize("way", ["sendto", "sendmsg"])
def test_datagrams(fetch, way):
    client = fetch()
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.bind(("127.0.0.1", 0))
        if way == "sendto":
            sock.sendto(SECRET[:64], sock.getsockname())
        else:
            sock.sendmsg([SECRET[:30], SECRET[30:64]], [], 0, sock.getsockname())
    assert violated(client) == {37}


@pytest.fixture
def tls(tmp_path):
    key, name, now = ec.generate_private_key(ec.SECP256R1()), x509.Name([]), datetime.datetime.now()
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now)
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    both = builder.sign(key, hashes.SHA256()).public_bytes(pem)
    (tmp_path / "pem").write_bytes(both + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    server, client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    server.load_cert_chain(tmp_path / "pem")
    client.check_hostname, client.verify_mode = False, ssl.CERT_NONE
    return Sink(server).address, client


@pytest.mark.parametrize(("declared", "found"), [([], {37}), (["*.example"], set())])
@pytest.mark.parametrize("with_asyncio", [False, True])
def test_tls(fetch, tls, declared, found, with_asyncio):
    async def send_with_asyncio():
        _, writer = await asyncio.open_connection(*address, ssl=context, server_hostname="logs.example")
        writer.write(SECRET)
        await writer.drain()
        writer.transport.abort()

    address, context = tls
    rvtee.configure(leak_allow=declared)
    client = fetch()
    if with_asyncio:
        asyncio.run(send_with_asyncio())
    else:
        with context.wrap_socket(socket.create_connection(address), server_hostname="logs.example") as sock:
            sock.sendall(SECRET)
    assert violated(client) == found


def test_no_alarm_from_unrelated_traffic_or_runs_of_zeros(fetch):
    shared = bytes(5000) + b"-" * 500 + b"\r\n" * 200
    client = fetch(SECRET + shared)
    unrelated = random.Random(1).randbytes(200_000) + shared
    for _, encode in ENCODINGS:
        send(encode(unrelated))
    assert rvtee.verdicts(client)[36].verdict == "held"


@pytest.mark.parametrize(
    ("declared", "found"), [("127.0.0.1", set()), ("localhost", set()), ("127.0.0.1:1", {37})]
)
def test_declared_destination_is_exempt(fetch, declared, found):
    rvtee.configure(leak_allow=declared)
    client = fetch()
    send(SECRET)
    assert violated(client) == found


def test_strict_stops_each_leaking_send_and_closes_the_connection(fetch):
    rvtee.configure(mode="strict")
    client, sink = fetch(), Sink()
    with socket.create_connection(sink.address) as sock:
        for _ in range(2):
            with pytest.raises(rvtee.PropertyViolation):
                sock.sendall(SECRET[:64])
        sock.sendall(b"harmless")
    wait_until(lambda: sink.received == b"harmless")
    with pytest.raises(rvtee.PropertyViolation):
        output(client, "true")


def test_leak_after_the_close_gets_a_trace_of_its_own(fetch):
    client = fetch()
    client.close()
    send(SECRET[:64])
    assert violated(client) == {37}
    assert [violated(evidence.replayed(path).verdicts) for path in evidence.traces()] == [set(), {37}]
    assert "no-plaintext-leak" in run_rvtee("check", status=1).stdout


def test_off_by_default(sshd):
    with sshd.connect() as client:
        send(output(client, "seq 1000"))
    assert rvtee.verdicts(client)[36].verdict == "unexercised"
    assert "send" not in vars(socket.socket)
