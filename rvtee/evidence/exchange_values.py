"""Judges the values of a key exchange, with no code in common with whatever runs the exchange."""

import hashlib
import re

from cryptography.hazmat.primitives.asymmetric import ec, x25519

from rvtee.openssh.wire import Reader, strings
from rvtee.properties import messages as numbers

HYBRID = "mlkem768x25519-sha256"
_MLKEM_CIPHERTEXT_BYTES = 1088
_GEX_GROUP = 31
_CURVES = {
    "ecdh-sha2-nistp256": (ec.SECP256R1(), "sha256"),
    "ecdh-sha2-nistp384": (ec.SECP384R1(), "sha384"),
    "ecdh-sha2-nistp521": (ec.SECP521R1(), "sha512"),
}
# Any scalar takes a point of low order to zero, so a public one serves.
_X25519_PROBE = x25519.X25519PrivateKey.from_private_bytes(bytes(range(32)))
_MAC_KEY_BYTES = {"md5": 16, "sha1": 20, "sha2-256": 32, "sha2-512": 64}


class ExchangeValues:
    """What the messages of one exchange said. `prime` is that of a fixed group."""

    __slots__ = ("_prime", "generator_valid", "kex", "max_bits", "min_bits", "public_valid")

    def __init__(self, kex: str = "", prime: int | None = None) -> None:
        self.kex = kex
        self.public_valid: bool | None = None
        self.generator_valid: bool | None = None
        self.min_bits: int | None = None
        self.max_bits: int | None = None
        self._prime = prime

    @property
    def group_bits(self) -> int | None:
        return None if self._prime is None else self._prime.bit_length()

    def inspect(self, outbound: bool, msg: int, fields: Reader) -> None:
        is_group_exchange = self.kex.startswith("diffie-hellman-group-exchange-")
        try:
            if outbound:
                if is_group_exchange and msg == numbers.KEX_DH_GEX_REQUEST:
                    self.min_bits, _, self.max_bits = (fields.uint32() for _ in range(3))
            elif is_group_exchange and msg == _GEX_GROUP:
                self._prime, generator = fields.mpint(), fields.mpint()
                self.generator_valid = self._prime % 2 == 1 and 1 < generator < self._prime - 1
            elif msg == (numbers.KEX_DH_GEX_REPLY if is_group_exchange else numbers.KEXDH_REPLY):
                fields.string()
                self.public_valid = self._is_valid(fields.string())
        except ValueError:
            self.public_valid = False

    def _is_valid(self, public: bytes) -> bool | None:
        if self.kex.startswith("diffie-hellman-"):
            return 1 < int.from_bytes(public, "big", signed=True) < self._prime - 1 if self._prime else None
        if self.kex in _CURVES:
            ec.EllipticCurvePublicKey.from_encoded_point(_CURVES[self.kex][0], public)
        elif self.kex == HYBRID or self.kex.startswith("curve25519-sha256"):
            point = public[_MLKEM_CIPHERTEXT_BYTES:] if self.kex == HYBRID else public
            _X25519_PROBE.exchange(x25519.X25519PublicKey.from_public_bytes(point))
        else:
            return None
        return True


def key_lengths(cipher: str, mac: str | None) -> tuple[int | None, int | None, int | None]:
    """Of the IV, the key and the MAC key, by the algorithms' names and by nobody's tables."""
    mac_key = next((size for name, size in _MAC_KEY_BYTES.items() if f"hmac-{name}" in (mac or "")), None)
    if aes := re.match(r"aes(\d+)-(\w+)", cipher):
        return 12 if aes[2] == "gcm" else 16, int(aes[1]) // 8, mac_key
    return (8, 24, mac_key) if cipher == "3des-cbc" else (None, None, mac_key)


def derive(
    kex: str, secret: int | bytes, h: bytes, letter: str, session_id: bytes, size: int
) -> bytes | None:
    """RFC 4253 section 7.2. The hybrid's K is a string, any other an mpint. `None` for an unknown method."""
    named = re.search(r"-(sha1|sha256|sha384|sha512)\b", kex)
    if not (hash_name := _CURVES[kex][1] if kex in _CURVES else named and named[1]):
        return None
    if isinstance(secret, int):
        secret = secret.to_bytes(secret.bit_length() // 8 + 1, "big") if secret else b""
    prefix = strings(secret) + h
    key = hashlib.new(hash_name, prefix + letter.encode() + session_id).digest()
    while len(key) < size:
        key += hashlib.new(hash_name, prefix + key).digest()
    return key[:size]
