"""Follows the keys that Paramiko derives by itself: are they right, and which exchange's are in use?"""

import hashlib
import hmac
import re
from typing import TYPE_CHECKING, Any

from paramiko import Message

from rvtee.properties import events
from rvtee.weaving.loom import Proceed, advise

if TYPE_CHECKING:
    from rvtee.weaving.connection import Connection

_CURVE_HASHES = {"nistp256": "sha256", "nistp384": "sha384", "nistp521": "sha512"}
_MAC_KEY_BYTES = {"md5": 16, "sha1": 20, "sha2-256": 32, "sha2-512": 64}
_LETTERS = {"out": "ACE", "in": "BDF"}


def _hash_name(kex: str) -> str | None:
    if kex.startswith("ecdh-sha2-"):
        return _CURVE_HASHES.get(kex.removeprefix("ecdh-sha2-"))
    found = re.search(r"-(sha1|sha256|sha384|sha512)\b", kex)
    return found[1] if found else None


def _lengths(cipher: str, mac: str) -> tuple[int | None, int | None, int | None]:
    """Of the IV, the key and the MAC key, by the algorithms' names and not by Paramiko's tables."""
    mac_key = next((size for name, size in _MAC_KEY_BYTES.items() if mac.startswith(f"hmac-{name}")), None)
    if aes := re.match(r"aes(\d+)-(\w+)", cipher):
        return 12 if aes[2] == "gcm" else 16, int(aes[1]) // 8, mac_key
    return (8, 24, mac_key) if cipher == "3des-cbc" else (None, None, mac_key)


def _derive(
    hash_name: str, secret: int | bytes, h: bytes, letter: str, session_id: bytes, size: int
) -> bytes:
    """RFC 4253 section 7.2. The hybrid's K is a string, any other an mpint."""
    if isinstance(secret, int):
        secret = secret.to_bytes(secret.bit_length() // 8 + 1) if secret else b""
    prefix = Message().add_string(secret).asbytes() + h
    key = hashlib.new(hash_name, prefix + letter.encode() + session_id).digest()
    while len(key) < size:
        key += hashlib.new(hash_name, prefix + key).digest()
    return key[:size]


class StockKeys:
    def __init__(self, connection: "Connection") -> None:
        self._connection = connection
        self._transport = transport = connection.transport
        self._exchange = 0
        self._derived: dict[str, bytes] = {}
        # For each direction, the newest engine made from an exchange's own key, with that exchange's MAC key.
        self._newest: dict[str, tuple[object, int]] = {}
        advise(transport, "_set_K_H", self._set_secret)
        advise(transport, "_compute_key", self._compute_key)
        advise(transport, "_get_engine", self._get_engine)

    def serving(self, engine: object, mac_key: bytes | None, direction: str) -> int | None:
        """The exchange whose keys these are. Any but the newest count as the one before it."""
        if engine is None:
            return 0
        if direction not in self._newest:
            return None
        newest, exchange = self._newest[direction]
        fresh = engine is newest and mac_key in (None, self._derived.get(_LETTERS[direction][2]))
        return exchange if fresh else exchange - 1

    def _set_secret(self, proceed: Proceed, *args: Any) -> None:
        self._exchange += 1
        proceed(*args)

    def _compute_key(self, proceed: Proceed, letter: str, nbytes: int) -> bytes:
        key: bytes = proceed(letter, nbytes)
        self._derived[letter] = key
        transport = self._transport
        if hash_name := _hash_name(self._connection.negotiation.name):
            if letter in _LETTERS["out"]:
                lengths = _lengths(transport.local_cipher, transport.local_mac)
            else:
                lengths = _lengths(transport.remote_cipher, transport.remote_mac)
            size = lengths["ABCDEF".index(letter) // 2] or nbytes
            expected = _derive(hash_name, transport.K, transport.H, letter, transport.session_id, size)
            self._connection.check(
                events.Derivation(matches=hmac.compare_digest(key, expected), letter=letter)
            )
        return key

    def _get_engine(
        self,
        proceed: Proceed,
        name: str,
        key: bytes,
        iv: bytes | None = None,
        operation: Any = None,
        **kwargs: Any,
    ) -> Any:
        engine = proceed(name, key, iv, operation, **kwargs)
        direction = "out" if operation is self._transport._ENCRYPT else "in"
        fresh = key == self._derived.get(_LETTERS[direction][1])
        self._newest[direction] = (engine if fresh else None, self._exchange)
        return engine
