"""The first key exchange: RFC 4253 sections 7 and 8, RFC 4419, 5656, 8268, 8332 and 8731, and strict KEX."""

from tests.support.scripted import Msg, Raw, encode, modp, mpint
from tests.support.scripted.catalogue.case import (
    LOOSE,
    TRUNCATED,
    UNEXPECTED,
    Group,
    bends,
    host_key,
    ordinary,
    replaces,
    sends_before,
)
from tests.support.scripted.ciphers import CHACHA
from tests.support.scripted.exchange import GROUP_EXCHANGE

cases = Group("The first key exchange")
survives, refuses = cases.survives, cases.refuses
ECDH = {"kex": "ecdh-sha2-nistp256"}
GROUP14 = {"kex": "diffie-hellman-group14-sha256"}
GEX = {"kex": GROUP_EXCHANGE}
BAD_VALUE = "public|value|point|range"
BAD_GROUP = "group|prime|modulus|generator|range"

survives("an ordinary session", ordinary)
survives("no strict KEX", ordinary, server=LOOSE)
for kex in ["curve25519-sha256", "ecdh-sha2-nistp256", "ecdh-sha2-nistp521", GROUP14["kex"], GROUP_EXCHANGE]:
    survives(f"only {kex}", ordinary, server={"kex": kex})
survives("an RSA host key", ordinary, key=("rsa",))
survives(
    "an RSA host key with only rsa-sha2-256", ordinary, key=("rsa",), server={"host_key": "rsa-sha2-256"}
)
survives("an ECDSA host key", ordinary, key=("ecdsa",))
survives("an RSA host key of 1,024 bits", ordinary, key=("rsa", 1024), stock_violates=(25,), warns=(25,))
survives("only ChaCha20-Poly1305", ordinary, server={"cipher": CHACHA})
survives("ChaCha20-Poly1305 without strict KEX", ordinary, server={"cipher": CHACHA, **LOOSE}, warns=(23,))
survives(
    "CBC with EtM, without strict KEX",
    ordinary,
    server={"cipher": "aes128-cbc", "mac": "hmac-sha2-256-etm@openssh.com", **LOOSE},
    stock_violates=(23, 25),
    warns=(23, 25),
)
survives(
    "only GCM and umac",
    ordinary,
    server={"cipher": "aes256-gcm@openssh.com", "mac": "umac-128-etm@openssh.com"},
)
survives(
    "CBC and GCM on offer",
    ordinary,
    server={"cipher": "aes128-cbc,aes128-gcm@openssh.com"},
    stock_violates=(25,),
)
survives(
    "other algorithms in each direction",
    ordinary,
    server={
        "cipher": "aes128-gcm@openssh.com",
        "cipher_to_client": "aes256-ctr",
        "mac_to_client": "hmac-sha2-512",
    },
)
survives("unknown names on offer", ordinary, server={"cipher": "rot13@example.com,aes128-ctr"})
survives("a name on offer that is not UTF-8", bends("offer", cipher="caf\udce9@example.com,aes128-ctr"))


@survives("a wrong guess, with its packet", server={"kex": "guess@example.com,curve25519-sha256@libssh.org"})
def wrong_guess(peer):
    peer.offer(guess=True)
    peer.send(Msg.KEX_INIT, b"for a method that was not agreed")


for what, changes in {
    "key exchange": {"kex": "unknown@example.com"},
    "host key type": {"host_key": "unknown@example.com"},
    "cipher": {"cipher": "none"},
    "MAC": {"mac": "none"},
    "compression": {"compression": "unknown@example.com"},
}.items():

    @refuses(f"no {what} in common", "no acceptable", server=changes)
    def nothing_in_common(peer):
        peer.offer()
        peer.fall_silent()


refuses("a truncated KEXINIT", TRUNCATED, replaces("offer", Msg.KEXINIT, Raw(bytes(16)), 500, Raw(b"curve")))

DEBUG = (Msg.DEBUG, False, "hello", "")
for step, where in {"offer": "before KEXINIT", "reply": "after KEXINIT", "newkeys": "before NEWKEYS"}.items():
    survives(f"IGNORE {where}", sends_before(step, Msg.IGNORE, ""), server=LOOSE)
    refuses(f"IGNORE {where}, under strict KEX", "strict", sends_before(step, Msg.IGNORE, ""))
survives("DEBUG in the exchange", sends_before("reply", *DEBUG), server=LOOSE)
refuses("DEBUG in the exchange, under strict KEX", "strict", sends_before("reply", *DEBUG))
survives("UNIMPLEMENTED in the exchange", sends_before("reply", Msg.UNIMPLEMENTED, 0), server=LOOSE)
refuses(
    "UNIMPLEMENTED in the exchange, under strict KEX", "strict", sends_before("reply", Msg.UNIMPLEMENTED, 0)
)
survives("message 15 in the exchange", sends_before("reply", 15), server=LOOSE)
refuses("message 15 in the exchange, under strict KEX", "strict", sends_before("reply", 15))
refuses(
    "a second KEXINIT, under strict KEX",
    f"strict|{UNEXPECTED}",
    lambda peer: (peer.offer(), peer.send_offer()),
)
refuses("NEWKEYS in place of the reply", f"strict|{UNEXPECTED}", replaces("reply", Msg.NEWKEYS))
refuses(
    "USERAUTH_SUCCESS before the keys, under strict KEX",
    f"strict|{UNEXPECTED}",
    sends_before("newkeys", Msg.USERAUTH_SUCCESS),
)
refuses(
    "USERAUTH_SUCCESS before the keys",
    UNEXPECTED,
    sends_before("newkeys", Msg.USERAUTH_SUCCESS),
    server=LOOSE,
)


@survives("strict KEX named beside a later version of it")
def two_strict_markers(peer):
    peer.offer(kex="curve25519-sha256@libssh.org,kex-strict-s-v00@openssh.com,kex-strict-s", strict=False)
    peer.strict = True


refuses("an all-zero X25519 value", BAD_VALUE, bends("reply", public=bytes(32), secret=0))
refuses("an X25519 value of low order", BAD_VALUE, bends("reply", public=b"\1" + bytes(31), secret=0))
refuses("an X25519 value of 31 bytes", BAD_VALUE, bends("reply", public=b"\x09" * 31))
refuses("a point off the curve", BAD_VALUE, bends("reply", public=b"\4" + b"\1" * 64), server=ECDH)
refuses("the point at infinity", BAD_VALUE, bends("reply", public=b"\0", secret=0), server=ECDH)
for name, value, secret, violates in [
    ("0", 0, 0, ()),
    ("1", 1, 1, (26,)),
    ("p", modp(2048), 0, ()),
    ("-5", -5, 0, ()),
]:
    script = bends("reply", public=mpint(value), secret=secret)
    refuses(f"f = {name} in group 14", BAD_VALUE, script, server=GROUP14, stock_violates=violates)
refuses(
    "f = 1 in a group exchange",
    BAD_VALUE,
    bends("reply", public=mpint(1), secret=1),
    server=GEX,
    stock_violates=(26,),
)


@refuses("f = p - 1 in a group exchange", BAD_VALUE, server=GEX, stock_violates=(26,))
def minus_one(peer):
    # -2 is no square modulo p, so the client's value shows whether its exponent is even.
    p = modp(2048)
    peer.reply(group=(p, p - 2), public=mpint(p - 1), secret=lambda e: pow(e, (p - 1) // 2, p))


survives("a group of 3,072 bits", bends("reply", group=(modp(3072), 2)), server=GEX)
for bits in (1024, 1536):
    script = bends("reply", group=(modp(bits), 2))
    refuses(f"a group of {bits:,} bits", BAD_GROUP, script, server=GEX, stock_violates=(25, 26))
refuses("a group of 16,384 bits", BAD_GROUP, bends("reply", group=(2**16384 - 1, 2)), server=GEX)
refuses(
    "a generator of 1", BAD_GROUP, bends("reply", group=(modp(2048), 1)), server=GEX, stock_violates=(26,)
)
refuses("a generator of 0", BAD_GROUP, bends("reply", group=(modp(2048), 0)), server=GEX)
refuses("an even modulus", BAD_GROUP, bends("reply", group=(modp(2048) + 1, 3)), server=GEX)


@refuses("a truncated exchange reply", TRUNCATED)
def truncated_reply(peer):
    peer.skip("reply")
    peer.send(Msg.KEX_REPLY, peer.host_key.blob, 32, Raw(b"\x09" * 10))
    peer.fall_silent()


def signs(make):
    return lambda peer: peer.reply(sign=lambda digest: make(peer.host_key, digest))


SIGNATURE = "signature"
refuses("a signature over other data", SIGNATURE, signs(lambda key, _: key.sign(b"other", "ssh-ed25519")))
refuses("an empty signature", SIGNATURE, signs(lambda key, digest: b""))
refuses(
    "a signature of the wrong length", SIGNATURE, signs(lambda key, digest: encode("ssh-ed25519", b"short"))
)
refuses(
    "bytes after the signature", SIGNATURE, signs(lambda key, digest: key.sign(digest, "ssh-ed25519") + b"x")
)
for algorithm in ("rsa-sha2-256", "ssh-rsa"):
    script = signs(lambda key, digest, algorithm=algorithm: key.sign(digest, algorithm))
    refuses(f"a signature by {algorithm} after agreeing on rsa-sha2-512", SIGNATURE, script, key=("rsa",))
refuses("a truncated host key", "host key", bends("reply", blob=encode("ssh-ed25519", b"short")))


@refuses("a host key of another type than was agreed", "host key|signed with")
def other_key_type(peer):
    key = host_key("rsa")
    peer.reply(key=key, sign=lambda digest: key.sign(digest, "rsa-sha2-512"))


@refuses("a host key that known_hosts contradicts", "host key", disconnect=False)
def contradicted_key(peer):
    peer.reply(key=host_key("ed25519", 0))
