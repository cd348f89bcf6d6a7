"""Every algorithm against an independent peer, and the checks on a server's values."""

import itertools

import pytest

from pysecube import Refused, Status
from tests.pysecube.peer import (
    AEADS,
    BLOCK_CIPHERS,
    CHACHA,
    GCM,
    GEX,
    HYBRID,
    KEXES,
    MACS,
    PRIMES,
    SUITES,
    X25519,
    Peer,
    answer,
    group,
    kexinit,
    keyed,
    mpint,
)

P = PRIMES["group14"]
DH = "diffie-hellman-group14-sha256"


def status_of(call, *arguments, **options):
    with pytest.raises(Refused) as refused:
        call(*arguments, **options)
    return refused.value.status


def test_hello_names_the_algorithms_and_limits(device, build):
    info = device.info
    assert sorted(info.kex) == sorted(set(KEXES) - build.lacks)
    assert sorted(info.ciphers) == sorted({*AEADS, *BLOCK_CIPHERS} - build.lacks)
    assert sorted(info.macs) == sorted(set(MACS) - build.lacks)
    assert (info.version, info.max_packet, info.derivation_ok) == (1, build.max_packet, True)


def test_what_is_not_offered_is_refused(device, build):
    for name in [*sorted(build.lacks), "unknown"]:
        peer = Peer(device.connect())
        assert status_of(peer.connection.kex_start, name) is Status.UNSUPPORTED_ALGORITHM
        suite = ("aes128-ctr", name) if name in MACS else (name, "hmac-sha2-256")
        assert (
            status_of(peer.connection.kex_finish, **peer.begin(suite=suite)) is Status.UNSUPPORTED_ALGORITHM
        )


@pytest.mark.parametrize("kex", KEXES)
def test_each_exchange_agrees_with_the_peer(device, kex):
    peer = Peer(device.connect())
    result = peer.exchange(kex, (CHACHA, None), ("aes256-ctr", "hmac-sha2-512"))
    assert result == (peer.exchange_hash, peer.exchange_hash, True, True)
    peer.converse()


def test_exchanges_that_overlap_keep_their_own_secrets(device):
    """They borrow from one pool, to which a finish, a close and a refusal each give back."""
    first, closed, refused, last = peers = [Peer(device.connect()) for _ in range(4)]
    begun = {peer: peer.begin() for peer in (closed, first, refused)}
    closed.connection.close()
    begun[last] = last.begin()
    begun[refused]["server_public"] = bytes(32)
    assert status_of(refused.connection.kex_finish, **begun[refused]) is Status.BAD_PEER_VALUE
    for peer in (last, first, last, first):
        assert peer.connection.kex_finish(**begun[peer]).exchange_hash == peer.exchange_hash
        peer.newkeys_out()
        peer.newkeys_in()
        peer.converse()
        begun[peer] = peer.begin()
    for peer in peers:
        peer.connection.close()


@pytest.mark.parametrize(("cipher", "mac"), SUITES)
def test_each_cipher_and_mac_carries_every_alignment(device, build, cipher, mac):
    sizes = [*range(1, 34), 32768] if build.fast_link else [*range(1, 17), 300]
    keyed(device, cipher, mac).converse([bytes([size % 256]) * size for size in sizes])


def test_secrets_with_a_leading_zero_or_a_top_bit_are_encoded_as_mpints(device, monkeypatch):
    peer = Peer(device.connect())
    for size in (31, 32, 33):

        def answer_of_that_size(kex, client_public, size=size):
            tries = (answer(kex, client_public) for _ in itertools.count())
            return next(each for each in tries if len(mpint(int.from_bytes(each[1], "big"))) == size)

        monkeypatch.setattr("tests.pysecube.peer.answer", answer_of_that_size)
        assert peer.exchange().exchange_hash == peer.exchange_hash
        assert len(peer.secret) == 4 + size


@pytest.mark.parametrize(
    ("kex", "suite"),
    [
        ("ecdh-sha2-nistp521", ("aes128-cbc", "hmac-md5")),
        ("ecdh-sha2-nistp256", ("aes192-ctr", "hmac-sha2-512")),
    ],
)
def test_a_rekey_keeps_the_session_id_and_changes_the_keys(device, kex, suite):
    peer = Peer(device.connect())
    first = peer.exchange(kex)
    second = peer.exchange(X25519, suite)
    assert second.session_id == first.exchange_hash != second.exchange_hash
    peer.converse()
    assert peer.connection.seal([b"x"]).frames.keys == 2


@pytest.mark.parametrize("offers", [(True, True), (True, False), (False, True), (False, False)])
def test_the_first_kexinits_alone_decide_strict_kex(device, offers):
    peer, strict = Peer(device.connect()), all(offers)
    assert peer.exchange(suite=(CHACHA, None), strict=offers).strict is strict
    assert peer.exchange(suite=(CHACHA, None), strict=(not strict, not strict)).strict is strict
    expected = (0,) if strict else (2,)
    assert peer.connection.seal([b"x"]).frames.sequences == expected
    assert peer.connection.open(peer.write([b"x"])).frames.sequences == expected


def test_a_longer_name_does_not_turn_strict_kex_on(device):
    peer = Peer(device.connect())
    arguments = peer.begin() | {"server_kexinit": kexinit("kex-strict-s-v00@openssh.com.evil")}
    assert not peer.connection.kex_finish(**arguments).strict


BAD_VALUES = {
    "x25519 zero": (X25519, lambda good: bytes(32)),
    "x25519 of low order": (X25519, lambda good: b"\x01" + bytes(31)),
    "x25519 short": (X25519, lambda good: good[:-1]),
    "x25519 long": (X25519, lambda good: good + b"\0"),
    "hybrid zero": (HYBRID, lambda good: good[:-32] + bytes(32)),
    "hybrid without ciphertext": (HYBRID, lambda good: good[-32:]),
    "p256 off the curve": ("ecdh-sha2-nistp256", lambda good: good[:-1] + bytes([good[-1] ^ 1])),
    "p384 off the curve": ("ecdh-sha2-nistp384", lambda good: good[:-1] + bytes([good[-1] ^ 1])),
    "p521 at the origin": ("ecdh-sha2-nistp521", lambda good: b"\x04" + bytes(132)),
    "infinity": ("ecdh-sha2-nistp256", lambda good: b"\0"),
    "compressed": ("ecdh-sha2-nistp256", lambda good: b"\x02" + good[1:33]),
    "hybrid point form": ("ecdh-sha2-nistp256", lambda good: bytes([6 + good[-1] % 2]) + good[1:]),
    "f = 0": (DH, lambda good: b""),
    "f = 1": (DH, lambda good: mpint(1)),
    "f = 2^100": (DH, lambda good: mpint(2**100)),
    "f = p - 1": (DH, lambda good: mpint(P - 1)),
    "f = p": (GEX, lambda good: mpint(P)),
    "f > p": (GEX, lambda good: mpint(P * 256 + 15)),
    "f < 0": (DH, lambda good: mpint(-12345)),
}


@pytest.mark.parametrize(("kex", "spoil"), BAD_VALUES.values(), ids=BAD_VALUES)
def test_a_bad_server_value_uses_up_the_exchange(device, kex, spoil):
    peer = Peer(device.connect())
    good = peer.begin(kex)
    bad = good | {"server_public": spoil(good["server_public"])}
    assert status_of(peer.connection.kex_finish, **bad) is Status.BAD_PEER_VALUE
    assert status_of(peer.connection.kex_finish, **good) is Status.WRONG_STATE
    assert peer.read(peer.connection.seal([b"\x01bye"]).wire) == [b"\x01bye"]


@pytest.mark.uses(DH)
def test_the_largest_value_in_range_is_accepted(device):
    peer = Peer(device.connect())
    assert peer.connection.kex_finish(**peer.begin(DH) | {"server_public": mpint(P - 2)}).wiped


@pytest.mark.uses(DH)
def test_needless_zeros_before_f_are_left_out_of_the_hash(device):
    peer = Peer(device.connect())
    arguments = peer.begin(DH)
    arguments["server_public"] = bytes(3) + arguments["server_public"]
    assert peer.connection.kex_finish(**arguments).exchange_hash == peer.exchange_hash


BAD_GROUPS = {
    "smaller than asked": group(PRIMES["group1"]),
    "larger than asked": group(PRIMES["group16"], sizes=(2048, 2048, 4095)),
    "tiny, though asked": group(2**521 - 1, sizes=(512, 512, 8192)),
    "huge, though asked": group(2**8200 + 1, sizes=(2048, 2048, 16384)),
    "empty": group(0),
    "even": group(P + 1),
    "negative": group(-P),
    "g = 0": group(generator=0),
    "g = 1": group(generator=1),
    "g = p - 1": group(generator=P - 1),
    "g > p": group(generator=P * 256),
    "g < 0": group(generator=-2),
}


@pytest.mark.parametrize("offered", BAD_GROUPS.values(), ids=BAD_GROUPS)
@pytest.mark.uses(GEX)
def test_a_bad_group_is_refused(device, offered):
    assert status_of(device.connect().kex_start, GEX, offered) is Status.BAD_PEER_VALUE


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"cipher_in": "none"}, Status.UNSUPPORTED_ALGORITHM),
        ({"cipher_out": "aes128-ctr", "mac_out": None}, Status.UNSUPPORTED_ALGORITHM),
        ({"cipher_out": "aes128-ctr", "mac_out": "none"}, Status.UNSUPPORTED_ALGORITHM),
        ({"cipher_in": GCM, "mac_in": "hmac-sha1"}, Status.UNSUPPORTED_ALGORITHM),
        ({"pq_secret": b""}, Status.WRONG_LENGTH),
        ({"pq_public": b"short"}, Status.WRONG_LENGTH),
        ({"client_kexinit": b""}, Status.WRONG_LENGTH),
        ({"server_kexinit": b"\x14" + bytes(16) + b"\xff" * 4}, Status.BAD_PEER_VALUE),
    ],
)
def test_a_bad_transcript_or_suite_is_refused(device, change, status):
    peer = Peer(device.connect())
    assert status_of(peer.connection.kex_finish, **peer.begin(HYBRID) | change) is status


@pytest.mark.parametrize(("kex", "wrong_group"), [(GEX, None), (X25519, group())])
def test_a_refused_start_can_be_tried_again(device, kex, wrong_group):
    peer = Peer(device.connect())
    with pytest.raises(Refused, match="KEX_START: it does not offer"):
        peer.connection.kex_start("sntrup761x25519-sha512")
    assert status_of(peer.connection.kex_start, kex, wrong_group) is Status.WRONG_LENGTH
    peer.exchange(kex)
    peer.converse()
