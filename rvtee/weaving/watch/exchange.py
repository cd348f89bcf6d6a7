"""The events of a key exchange that its messages alone do not show."""

import functools
import hashlib
from typing import TYPE_CHECKING, Any

from paramiko import Message, RSAKey

from rvtee.properties import events
from rvtee.weaving.loom import Proceed, advise
from rvtee.weaving.negotiation import HYBRID, macs_in_use

if TYPE_CHECKING:
    from rvtee.weaving.connection import Connection


def _short(value: bytes) -> str:
    # Logins sign the session id, so a trace gets only enough to compare.
    return hashlib.sha256(value).hexdigest()[:16]


class ExchangeWatch:
    def __init__(self, connection: "Connection") -> None:
        self._connection = connection
        self._transport = transport = connection.transport
        self._secret_in_python = False
        advise(transport, "_parse_kex_init", self._parse_kex_init)
        advise(transport, "_set_K_H", self._set_secret)
        advise(transport, "_verify_key", self._verify_key)
        advise(transport, "_activate_inbound", self._activate_inbound)

    def _parse_kex_init(self, proceed: Proceed, message: Message) -> None:
        proceed(message)
        transport = self._transport
        mac_out, mac_in = macs_in_use(transport)
        self._connection.check(
            events.Agreement(
                kex=self._connection.negotiation.name,
                host_key=transport.host_key_type,
                cipher_out=transport.local_cipher,
                cipher_in=transport.remote_cipher,
                mac_out=mac_out,
                mac_in=mac_in,
                compression_out=transport.local_compression,
                compression_in=transport.remote_compression,
                strict=bool(transport.agreed_on_strict_kex),
            )
        )

    def _set_secret(self, proceed: Proceed, secret: object, exchange_hash: bytes) -> None:
        proceed(secret, exchange_hash)
        self._secret_in_python = secret is not None
        values = self._connection.negotiation
        self._connection.check(
            events.Exchange(
                hash=_short(exchange_hash),
                session_id=_short(self._transport.session_id),
                public_valid=values.public_valid,
                generator_valid=values.generator_valid,
                group_bits=values.group_bits,
                min_bits=values.min_bits,
                max_bits=values.max_bits,
            )
        )
        if packetizer := self._connection.device_packetizer:
            self._connection.check(
                events.Derivation(matches=packetizer.device.info.derivation_ok, in_device=True)
            )

    def _observed_key(self, key_class: Any, *args: Any, **kwargs: Any) -> Any:
        key = key_class(*args, **kwargs)

        def verify(proceed: Proceed, data: bytes, signature: Message) -> Any:
            del key.verify_ssh_sig
            algorithm = Message(signature.get_remainder()).get_binary()
            valid = proceed(data, signature)
            self._signature_checked(key, data, algorithm, bool(valid))
            return valid

        advise(key, "verify_ssh_sig", verify)
        return key

    def _verify_key(self, proceed: Proceed, *args: Any) -> None:
        transport = self._transport
        table = transport._key_info
        name = transport.host_key_type
        transport._key_info = {**table, name: functools.partial(self._observed_key, table[name])}
        try:
            proceed(*args)
        finally:
            transport._key_info = table

    def _signature_checked(self, key: Any, data: bytes, algorithm: bytes, valid: bool) -> None:
        self._connection.check(
            events.Signature(
                valid=valid,
                hash=_short(data),
                algorithm=algorithm[:64].decode(errors="replace"),
                host_key=key.fingerprint,
                rsa_bits=key.get_bits() if isinstance(key, RSAKey) else None,
            )
        )

    def _activate_inbound(self, proceed: Proceed) -> None:
        proceed()
        # Python cannot wipe an int or a bytes object, whatever becomes of the reference.
        wiped = False if self._secret_in_python else getattr(self._transport.kex_engine, "wiped", None)
        self._connection.check(
            events.KexSecrets(
                wiped=wiped,
                in_python=self._secret_in_python,
                post_quantum_in_python=self._connection.negotiation.name == HYBRID,
            )
        )
