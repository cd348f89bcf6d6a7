"""Which exchange method is running, and whether the server's values for it are sound.

These checks share no code with the device or with Paramiko's engines, so they can judge both.
"""

from collections import ChainMap
from typing import Any

from cryptography.hazmat.primitives.asymmetric import ec, x25519
from paramiko import Message

KEX_INIT, KEX_REPLY = 30, 31
GEX_GROUP, GEX_INIT, GEX_REPLY, GEX_REQUEST = 31, 32, 33, 34
HYBRID = "mlkem768x25519-sha256"
MLKEM_CIPHERTEXT_BYTES = 1088

_CURVES = {
    "ecdh-sha2-nistp256": ec.SECP256R1(),
    "ecdh-sha2-nistp384": ec.SECP384R1(),
    "ecdh-sha2-nistp521": ec.SECP521R1(),
}
# Any scalar takes a point of low order to zero, so a public one serves.
_X25519_PROBE = x25519.X25519PrivateKey.from_private_bytes(bytes(range(32)))


def is_group_exchange(name: str) -> bool:
    return name.startswith("diffie-hellman-group-exchange-")


def is_aead(transport: Any, cipher: str) -> bool:
    return bool(transport._cipher_info.get(cipher, {}).get("is_aead"))


def macs_in_use(transport: Any) -> tuple[str | None, str | None]:
    """Outbound and inbound. Paramiko agrees on a MAC even where the cipher has its own."""
    return (
        None if is_aead(transport, transport.local_cipher) else transport.local_mac,
        None if is_aead(transport, transport.remote_cipher) else transport.remote_mac,
    )


def _integer(mpint: bytes) -> int:
    return int.from_bytes(mpint, signed=True)


class _EngineTable(ChainMap[str, Any]):
    """Paramiko keeps no record of the method that it chose, other than looking up its engine here."""

    def __init__(self, negotiation: "Negotiation", stock: Any) -> None:
        super().__init__({}, stock)
        self._negotiation = negotiation

    def __getitem__(self, name: str) -> Any:
        self._negotiation.begin(name)
        return super().__getitem__(name)


class Negotiation:
    def __init__(self, transport: Any) -> None:
        self._transport = transport
        self.begin("")
        transport._kex_info = _EngineTable(self, transport._kex_info)

    def begin(self, name: str) -> None:
        self.name = name
        self.public_valid: bool | None = None
        self.generator_valid: bool | None = None
        self.min_bits: int | None = None
        self.max_bits: int | None = None
        self._prime: int | None = None

    @property
    def group_bits(self) -> int | None:
        return self._prime.bit_length() if self._prime is not None else None

    @property
    def stock_engine(self) -> Any:
        """Paramiko's class for this method, which holds its group or the sizes to ask for."""
        return self._transport._kex_info.maps[-1].get(self.name)

    def inspect(self, msg: int, body: bytes) -> None:
        """Takes in one of the server's exchange-method messages."""
        message = Message(body)
        if is_group_exchange(self.name) and msg == GEX_GROUP:
            self._prime = _integer(message.get_binary())
            generator = _integer(message.get_binary())
            self.generator_valid = self._prime % 2 == 1 and 1 < generator < self._prime - 1
            self.min_bits = getattr(self._transport.kex_engine, "min_bits", None)
            self.max_bits = getattr(self._transport.kex_engine, "max_bits", None)
        elif msg == (GEX_REPLY if is_group_exchange(self.name) else KEX_REPLY):
            message.get_binary()
            try:
                self.public_valid = self._is_valid(message.get_binary())
            except ValueError:
                self.public_valid = False

    def _is_valid(self, public: bytes) -> bool | None:
        if self.name.startswith("diffie-hellman-"):
            self._prime = self._prime or getattr(self.stock_engine, "P", None)
            return 1 < _integer(public) < self._prime - 1 if self._prime else None
        if self.name in _CURVES:
            ec.EllipticCurvePublicKey.from_encoded_point(_CURVES[self.name], public)
        elif self.name == HYBRID or self.name.startswith("curve25519-sha256"):
            point = public[MLKEM_CIPHERTEXT_BYTES:] if self.name == HYBRID else public
            _X25519_PROBE.exchange(x25519.X25519PublicKey.from_public_bytes(point))
        else:
            return None
        return True
