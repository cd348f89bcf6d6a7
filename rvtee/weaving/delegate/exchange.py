"""A key exchange engine for Paramiko that only carries public values to and from the device.

K, the classical ephemeral key and the traffic keys never exist here. The hybrid's ML-KEM secret does.
"""

from typing import TYPE_CHECKING, Any

from paramiko import Message

from pysecube import Group
from rvtee.weaving import negotiation
from rvtee.weaving.delegate.packetizer import DevicePacketizer, device_errors
from rvtee.weaving.errors import PeerFault

if TYPE_CHECKING:
    from rvtee.weaving.connection import Connection

_X25519_BYTES = 32


class DeviceExchange:
    def __init__(self, connection: "Connection", packetizer: DevicePacketizer, transport: Any) -> None:
        self.transport = transport
        self.name = connection.negotiation.name
        self.wiped: bool | None = None
        stock = connection.negotiation.stock_engine
        self.min_bits: int = getattr(stock, "min_bits", 2048)
        self.preferred_bits: int = getattr(stock, "preferred_bits", 2048)
        self.max_bits: int = getattr(stock, "max_bits", 8192)
        self._connection = connection
        self._slot = packetizer.slot
        self._awaiting_group = negotiation.is_group_exchange(self.name)
        self._mlkem_key: Any = None
        self._mlkem_public = b""

    def start_kex(self) -> None:
        if self._awaiting_group:
            request = Message().add_byte(bytes([negotiation.GEX_REQUEST]))
            for bits in (self.min_bits, self.preferred_bits, self.max_bits):
                request.add_int(bits)
            self.transport._send_message(request)
            self.transport._expect_packet(negotiation.GEX_GROUP)
        else:
            self._send_public(None, negotiation.KEX_INIT, negotiation.KEX_REPLY)

    def parse_next(self, msg: int, message: Message) -> None:
        if self._awaiting_group:
            self._awaiting_group = False
            prime, generator = message.get_binary(), message.get_binary()
            group = Group(prime, generator, self.min_bits, self.preferred_bits, self.max_bits)
            self._send_public(group, negotiation.GEX_INIT, negotiation.GEX_REPLY)
        else:
            self._finish(message.get_binary(), message.get_binary(), message.get_binary())

    def _send_public(self, group: Group | None, msg: int, reply: int) -> None:
        if self.name == negotiation.HYBRID:
            from cryptography.hazmat.primitives.asymmetric import mlkem

            self._mlkem_key = mlkem.MLKEM768PrivateKey.generate()
            self._mlkem_public = self._mlkem_key.public_key().public_bytes_raw()
        with device_errors(self._connection):
            public = self._slot.kex_start(self.name, group)
        self.transport._send_message(Message().add_byte(bytes([msg])).add_string(self._mlkem_public + public))
        self.transport._expect_packet(reply)

    def _finish(self, host_key: bytes, server_public: bytes, signature: bytes) -> None:
        transport = self.transport
        mac_out, mac_in = negotiation.macs_in_use(transport)
        with device_errors(self._connection):
            result = self._slot.kex_finish(
                client_version=transport.local_version.encode(),
                server_version=transport.remote_version.encode(),
                client_kexinit=transport.local_kex_init,
                server_kexinit=transport.remote_kex_init,
                host_key=host_key,
                server_public=server_public,
                cipher_out=transport.local_cipher,
                cipher_in=transport.remote_cipher,
                mac_out=mac_out,
                mac_in=mac_in,
                pq_public=self._mlkem_public,
                pq_secret=self._decapsulate(server_public),
            )
        self.wiped = result.wiped
        transport.session_id = result.session_id
        transport._set_K_H(None, result.exchange_hash)
        transport._verify_key(host_key, signature)
        transport._activate_outbound()

    def _decapsulate(self, server_public: bytes) -> bytes:
        key, self._mlkem_key = self._mlkem_key, None
        if key is None:
            return b""
        if len(server_public) != negotiation.MLKEM_CIPHERTEXT_BYTES + _X25519_BYTES:
            raise PeerFault(
                f"The server's key exchange value has the wrong length, {len(server_public)} bytes"
            )
        secret: bytes = key.decapsulate(server_public[: negotiation.MLKEM_CIPHERTEXT_BYTES])
        return secret
