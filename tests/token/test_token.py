"""pysecube.Token against the model."""

import fcntl
import hashlib
import hmac
import os
import random
import threading
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from pysecube import DeviceFailure, Token, TokenRefused
from tests.support.programs import run_program
from tests.support.token import stock
from tests.support.token.sectors import frame, respond, unframe
from tests.support.token.stock import ADMIN_PIN, PIN

KEY, IV = bytes(range(32)), b"\xff" * 16
DATA = random.Random(1).randbytes(40_000)


@pytest.fixture
def token(volume):
    with Token(volume.path) as token:
        token.login(PIN)
        token.add_key(10, KEY)
        yield token


@pytest.mark.parametrize("checked", [False, True])
def test_results_agree_with_the_hosts_on_both_sides_of_each_limit(volume, model, checked):
    with Token(volume.path, checked=checked) as token:
        token.login(PIN)
        token.add_key(10, bytearray(KEY))
        for size in (0, 1, 416, 417, 7519, 7520, 7521, 15040, 40_000):
            assert token.sha256(DATA[:size]) == hashlib.sha256(DATA[:size]).digest()
            assert token.hmac_sha256(10, memoryview(DATA)[:size]) == hmac.digest(KEY, DATA[:size], "sha256")
        for name, iv, mode in (
            ("ctr", IV, modes.CTR(IV)),
            ("cbc", IV, modes.CBC(IV)),
            ("ecb", b"", modes.ECB()),
        ):
            sealed = Cipher(algorithms.AES(KEY), mode).encryptor().update(DATA)
            with token.aes(10, name, iv) as cipher:
                assert cipher.update(DATA[:7520]) + cipher.update(b"") + cipher.update(DATA[7520:]) == sealed
            with token.aes(10, name, iv, decrypt=True) as cipher:
                assert cipher.update(sealed) == DATA
        assert not model.contexts
    assert model.level is None
    assert model.keys == {10: KEY}


def test_keys_are_listed_across_pages_made_and_deleted(token, model):
    model.keys |= dict.fromkeys(range(100, 1500), bytes(16))
    token.generate_key(11, 24)
    token.delete_key(100)
    assert token.keys() == {10: 32, 11: 24} | dict.fromkeys(range(101, 1500), 16)
    with pytest.raises(TokenRefused, match="id is taken") as refusal:
        token.add_key(10, bytes(32))
    assert refusal.value.status == 200
    assert model.keys[10] == KEY


def test_only_the_admin_sets_a_pin(token):
    with pytest.raises(TokenRefused, match="as admin"):
        token.set_pin(b"new")
    token.login(ADMIN_PIN, admin=True)
    token.set_pin(b"new")
    with pytest.raises(TokenRefused, match="wrong PIN"):
        token.login(PIN)
    token.login(b"new")
    assert token.keys() == {10: 32}


def test_misuse_is_refused_and_the_token_goes_on(token):
    stale = token.aes(10, "ctr", IV)
    token.login(PIN)
    with token.aes(10, "ctr", IV) as fresh:
        for error, misuse in (
            (ValueError, lambda: stale.update(bytes(16))),
            (ValueError, lambda: fresh.update(bytes(15))),
            (ValueError, lambda: token.aes(10, "ctr")),
            (ValueError, lambda: token.aes(10, "gcm", IV)),
            (ValueError, lambda: token.delete_key(2**32 + 10)),
            (ValueError, lambda: token.initialise(b"x" * 33)),
            (TypeError, lambda: token.login("text")),
            (TypeError, lambda: token.add_key(11, 32)),
            (TypeError, lambda: token.delete_key(b"10")),
            (TokenRefused, lambda: token.add_key(11, bytes(100_000))),
            (TokenRefused, lambda: token.hmac_sha256(11, b"")),
            (TokenRefused, lambda: token._link.fetch("exchange", 4, 0, b"")),
        ):
            with pytest.raises(error):
                misuse()
        stale.close()
        assert len(fresh.update(bytes(16))) == 16
    token.close()
    with pytest.raises(DeviceFailure, match="closed"):
        token.keys()


def test_a_shifted_key_computes_nothing_for_the_caller(token, model):
    model.shifted = True
    for use in (lambda: token.hmac_sha256(10, b""), lambda: token.aes(10, "ecb")):
        with pytest.raises(DeviceFailure, match="shifted key"):
            use()
    assert model.keys == {10: KEY}


def test_a_folder_without_a_token_is_left_as_it_was(tmp_path):
    for folder in (tmp_path, tmp_path / "absent"):
        with pytest.raises(DeviceFailure, match=r"no SEcube token answers|plug the token in"):
            Token(folder)
    assert not os.listdir(tmp_path)


def test_a_link_in_the_magic_files_place_is_not_followed(tmp_path):
    (tmp_path / "precious").write_text("kept")
    (tmp_path / ".se3magic").symlink_to("precious")
    with pytest.raises(DeviceFailure, match="cannot open"):
        Token(tmp_path)
    assert (tmp_path / "precious").read_text() == "kept"


def test_the_lock_keeps_out_the_vendors_tools(token, volume):
    with open(volume.path / ".se3magic", "r+b") as file, pytest.raises(BlockingIOError):
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_a_forked_child_neither_uses_nor_keeps_the_token(volume):
    source = """
        from pysecube import DeviceFailure, Token
        token = Token(os.environ["MOUNT"])
        token.login(os.environb[b"TEST_PIN"])
        (heard, tell), (released, hold) = os.pipe(), os.pipe()
        if os.fork() == 0:
            os.close(hold)
            try:
                token.keys()
            except DeviceFailure as failure:
                os.write(tell, str(failure).encode())
            os._exit(len(os.read(released, 1)))
        os.close(tell)
        print(os.read(heard, 200), token.keys())
        token.close()
        Token(os.environ["MOUNT"]).close()
    """
    assert "forked from' {}" in run_program(source, MOUNT=volume.path, TEST_PIN=PIN.decode()).stdout


def test_a_silent_token_is_given_up_and_its_late_answer_is_not_taken_for_the_next(volume, model):
    wake = threading.Event()
    volume.answer = lambda request: wake.wait() and respond(model, request)
    with Token(volume.path, timeout=0.1) as token:
        for _ in range(2):
            with pytest.raises(DeviceFailure, match="does not answer; unplug it"):
                token.login(PIN)
    with Token(volume.path) as token:
        threading.Timer(0.1, wake.set).start()
        token.login(PIN)
        assert token.keys() == {}


@pytest.mark.parametrize(
    "spoil",
    [
        lambda token, message: frame(1, 0, token ^ 1, message),
        lambda token, message: frame(1, 0, token, message[:-1] + bytes([message[-1] ^ 1])),
        lambda token, message: frame(1, 0, token, message[:48]),
        lambda token, message: [frame(1, 0, token, message)[0], bytes(512)],
        lambda token, message: [b"\1\0\0\0\xff\xff" + frame(1, 0, token, message)[0][6:]],
    ],
    ids=["stale", "flipped bit", "short", "continuation", "length"],
)
def test_a_spoilt_answer_is_never_taken(volume, model, spoil):
    model.keys = dict.fromkeys(range(1, 101), KEY)
    with Token(volume.path, checked=True) as token:
        token.login(PIN)
        volume.answer = lambda request: spoil(*unframe(respond(model, request))[2:])
        with pytest.raises(DeviceFailure, match=r"corrupt|garbled"):
            token.keys()


def test_the_old_dialect_is_named_before_any_key_is_touched(volume):
    old = volume.handler = stock.OldToken(user_pin=PIN)
    with Token(volume.path) as token, pytest.raises(DeviceFailure, match=r"old dialect of SDK 1\.5\.0"):
        token.login(PIN)
    assert [command for command, _ in old.log] == [stock.CHALLENGE, stock.LOGIN, 10, 9, stock.LOGOUT]


def test_the_manuals_example_runs(volume, model):
    manual = (Path(__file__).parents[2] / "docs/token.md").read_text()
    names = {"mount": volume.path, "pin": PIN}
    exec(manual.split("```python")[1].split("```")[0], names)
    assert names["tag"] == hmac.digest(model.flash[0], b"a message", "sha256")
    assert not model.keys
