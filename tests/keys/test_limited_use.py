"""What the device signs with a key of purpose ssh, and each nearby request that it refuses."""

import os

import paramiko
import pytest

from pysecube import Device, Status
from pysecube.keys import Binding, Policy, Purpose, Scheme
from tests.pysecube.peer import Peer, string
from tests.support.keys import PIN, login_request, pkcs8, refused
from tests.support.sshd import keygen

ED25519 = "ssh-ed25519"


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    return [paramiko.Ed25519Key(filename=str(keygen(folder / name))) for name in ("good", "other")]


def vouch(host, session_id, algorithm=None):
    return Binding(host.asbytes(), session_id, host.sign_ssh_data(session_id, algorithm).asbytes())


def exchange(device, host):
    peer = Peer(device.connect())
    return peer, vouch(host, peer.exchange(host_key=host.asbytes()).session_id)


def log_in(store, key, binding, peer=None, **changes):
    request = login_request(binding.session_id, key, **changes)
    signature = store.log_in(key.name, request, binding, peer and peer.connection)
    public = paramiko.PKey.from_type_string(key.kind, key.public_key)
    assert public.verify_ssh_sig(request, paramiko.Message(signature))


@pytest.fixture
def key(store):
    return store.generate("key", ED25519, Policy())


def test_each_type_signs_both_methods_also_after_a_rekey(device, store, hosts, private):
    for name, value in private.items():
        key = store.import_key(name, pkcs8(value), Policy())
        peer, binding = exchange(device, hosts[0])
        log_in(store, key, binding, peer)
        peer.exchange()
        log_in(store, key, binding, peer, host_key=binding.host_key)
    with refused(Status.UNSUPPORTED_ALGORITHM):
        log_in(store, store.key("rsa"), binding, peer, algorithm=string(b"ssh-rsa"))


def test_nothing_but_a_login_with_this_key_is_signed(device, store, hosts, key):
    peer, binding = exchange(device, hosts[0])
    good = login_request(binding.session_id, key)
    changes = {
        "message": b"\x33",
        "service": string(b"ssh-userauth"),
        "method": string(b"hostbased"),
        "signed": b"\0",
        "blob": string(hosts[1].asbytes()),
        "tail": b"\0",
    }
    near = [login_request(binding.session_id, key, **{field: value}) for field, value in changes.items()]
    for request in (b"SSHSIG" + os.urandom(90), *near, *(good[:size] for size in range(len(good)))):
        with refused(Status.NOT_A_LOGIN):
            store.log_in("key", request, binding, peer.connection)
    with refused(Status.UNSUPPORTED_ALGORITHM):
        log_in(store, key, binding, peer, algorithm=string(b"rsa-sha2-256"))
    log_in(store, key, binding, peer)


def test_purposes_do_not_mix(device, store, hosts, key):
    peer, binding = exchange(device, hosts[0])
    with refused(Status.WRONG_PURPOSE):
        store.sign("key", Scheme.ED25519, b"anything")
    with refused(Status.WRONG_PURPOSE):
        log_in(store, store.generate("signer", ED25519, Policy(Purpose.SIGN)), binding, peer)


@pytest.mark.parametrize(("first", "second"), [(Purpose.SSH, Purpose.SIGN), (Purpose.SIGN, Purpose.SSH)])
def test_one_key_cannot_be_imported_for_both_purposes(store, private, first, second):
    kept = store.import_key("one", pkcs8(private["ed25519"]), Policy(first))
    with refused(Status.WRONG_PURPOSE):
        store.import_key("two", pkcs8(private["ed25519"]), Policy(second))
    assert store.listing() == [kept]


def test_made_binding_serves_only_its_own_live_connection(device, store, state, hosts, key):
    (peer, binding), (second, second_binding) = exchange(device, hosts[0]), exchange(device, hosts[0])
    with refused(Status.WRONG_SESSION):
        log_in(store, key, second_binding, peer)
    with refused(Status.WRONG_SESSION):
        log_in(store, key, binding, peer, session=string(second_binding.session_id))
    with refused(Status.WRONG_SESSION):
        log_in(store, key, binding, peer, host_key=hosts[1].asbytes())
    with refused(Status.WRONG_STATE):
        log_in(store, key, binding, Peer(device.connect()))
    with Device() as other:
        other.key_store(state).unlock(PIN)
        with refused(Status.BAD_HANDLE):
            log_in(other.key_store(state), key, binding, peer)
    peer.connection.close()
    with refused(Status.BAD_HANDLE):
        log_in(store, key, binding, peer)
    with refused(Status.PRESENTED_NOT_ALLOWED):
        log_in(store, key, binding)
    assert second.connection.open(bytes(64)).fault
    with refused(Status.WRONG_STATE):
        log_in(store, key, second_binding, second)


def test_replayed_transcript_gets_no_signature(device, store, hosts, key):
    peer = Peer(device.connect())
    transcript = peer.begin(host_key=hosts[0].asbytes())
    recorded = vouch(hosts[0], peer.connection.kex_finish(**transcript).session_id)
    log_in(store, key, recorded, peer)
    replay = Peer(device.connect())
    replay.begin()
    fresh_id = replay.connection.kex_finish(**transcript).session_id
    with refused(Status.WRONG_SESSION):
        log_in(store, key, recorded, replay)
    with refused(Status.BAD_HOST_SIGNATURE):
        log_in(store, key, recorded._replace(session_id=fresh_id), replay)


@pytest.mark.parametrize("made", [True, False], ids=["made", "presented"])
def test_tied_key_logs_in_to_its_hosts_alone_and_only_so_often(device, store, hosts, made):
    key = store.generate(
        "tied", ED25519, Policy(Purpose.SSH, ("SHA256:" + "A" * 43, hosts[0].fingerprint), True)
    )
    peer, binding = exchange(device, hosts[1])
    with refused(Status.HOST_NOT_ALLOWED):
        log_in(store, key, binding, peer if made else None)
    if made:
        with refused(Status.WRONG_SESSION):
            log_in(store, key, vouch(hosts[0], binding.session_id), peer)
    peer, binding = exchange(device, hosts[0])
    for _ in range(8):
        log_in(store, key, binding, peer if made else None)
    for made_on in (peer, None):
        with refused(Status.LOGINS_EXHAUSTED):
            log_in(store, key, binding, made_on)


def test_key_for_made_bindings_alone_is_bounded_too(device, store, hosts, key):
    peer, binding = exchange(device, hosts[0])
    for _ in range(8):
        log_in(store, key, binding, peer)
    with refused(Status.LOGINS_EXHAUSTED):
        log_in(store, key, binding, peer)


def test_host_signature_of_each_type_is_really_verified(store, hosts):
    curves = [(paramiko.ECDSAKey.generate(bits=bits), None) for bits in (256, 384, 521)]
    large = paramiko.RSAKey.generate(2048)
    for host, algorithm in [(hosts[0], None), *curves, (large, "rsa-sha2-256"), (large, "rsa-sha2-512")]:
        binding = vouch(host, os.urandom(32), algorithm)
        store.check_host(binding)
        flipped = binding.signature[:-1] + bytes([binding.signature[-1] ^ 1])
        for change in ({"session_id": bytes(32)}, {"signature": flipped}, {"host_key": hosts[1].asbytes()}):
            with refused(Status.BAD_HOST_SIGNATURE):
                store.check_host(binding._replace(**change))
