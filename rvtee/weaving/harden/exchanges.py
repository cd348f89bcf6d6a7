"""When a key exchange starts, how long it may take, and who may sign it."""

import threading
import time
from typing import TYPE_CHECKING, Any

from paramiko import SSHException

from rvtee.properties import messages as numbers
from rvtee.weaving.errors import HandshakeTimeout, PeerFault
from rvtee.weaving.harden.outbox import POLL_SECONDS, Outbox
from rvtee.weaving.loom import Proceed, advise, substitute
from rvtee.weaving.messages import StrictMessage, excerpt

if TYPE_CHECKING:
    from rvtee.weaving.connection import Connection

REKEY_PROPERTY = 18
# Half of that property's limit, so that an exchange ends in time.
_REKEY_PACKETS = 1 << 27
_SLOW_LINK_PATIENCE = 20
_LONGEST_DATA_FIELDS = 12


class Exchanges:
    def __init__(self, connection: "Connection", outbox: Outbox) -> None:
        self.running = False
        self._started_at = self._progress_at = 0.0
        self._connection = connection
        self._outbox = outbox
        self._transport = transport = connection.transport
        self._starting = threading.RLock()
        self._finished = threading.Condition()
        self._started = self._completed = 0
        self._due_at = float("inf")
        self._host_key: bytes | None = None
        outbox.check_deadline = self.check_deadline
        advise(transport, "_send_kex_init", self._start)
        advise(transport, "_verify_key", self._verify_key)
        advise(transport, "_activate_outbound", self._activate_outbound)
        advise(transport, "_activate_inbound", self._activate_inbound)
        substitute(transport, "renegotiate_keys", self._renegotiate)

    def heard(self, msg: int, message: Any, handled: bool, now: float) -> None:
        """What a server could repeat for ever does not put an exchange's deadline off."""
        if msg == numbers.CHANNEL_WINDOW_ADJUST:
            # Our KEXINIT may be behind an upload on a slow link.
            progress = now - self._started_at < _SLOW_LINK_PATIENCE * self._transport.clear_to_send_timeout
        elif msg in (numbers.CHANNEL_DATA, numbers.CHANNEL_EXTENDED_DATA):
            # The window bounds this, as it does not grow during an exchange.
            progress = len(message.asbytes()) > _LONGEST_DATA_FIELDS
        else:
            progress = numbers.KEXINIT <= msg < numbers.USERAUTH_REQUEST
        if progress and handled:
            self._progress_at = now

    def upkeep(self, now: float) -> None:
        """The reader calls this after each message and on each tick."""
        if self.running:
            self.check_deadline()
            return
        transport = self._transport
        packetizer = transport.packetizer
        # Before the login sshd answers a KEXINIT with UNIMPLEMENTED.
        if transport.authenticated and (
            now >= self._due_at
            or packetizer.need_rekey()
            or packetizer._Packetizer__sent_bytes + packetizer._Packetizer__received_bytes
            >= min(self._connection.settings.rekey_bytes, packetizer.REKEY_BYTES)
            or packetizer._Packetizer__sent_packets + packetizer._Packetizer__received_packets
            >= _REKEY_PACKETS
        ):
            transport._send_kex_init()

    def check_deadline(self) -> None:
        transport = self._transport
        patience = (
            transport.clear_to_send_timeout if transport.initial_kex_done else transport.handshake_timeout
        )
        if self.running and time.monotonic() - self._progress_at > patience:
            kind = PeerFault if transport.initial_kex_done else HandshakeTimeout
            raise kind(f"Key-exchange timed out: the server did not go on within {patience} seconds")

    def join(self) -> None:
        """The server's KEXINIT has come. Ours must be on the wire before the two are compared."""
        self._transport._send_kex_init()
        self._outbox.send_at_once()

    def finish(self) -> None:
        if REKEY_PROPERTY not in self._connection.recorder.waived:
            self._due_at = time.monotonic() + self._connection.settings.rekey_seconds
        self._outbox.release()
        with self._finished:
            self._completed += 1
            self.running = False
            self._finished.notify_all()

    def _start(self, proceed: Proceed) -> None:
        # The reader and a caller may both decide on an exchange.
        with self._starting:
            if not self.running:
                self._started_at = self._progress_at = time.monotonic()
                self.running = True
                self._started += 1
                proceed()

    # Paramiko can turn compression on at a rekey, but not off.
    def _activate_outbound(self, proceed: Proceed) -> None:
        proceed()
        if self._transport.local_compression == "none":
            self._transport.packetizer.set_outbound_compressor(None)

    def _activate_inbound(self, proceed: Proceed) -> None:
        proceed()
        if self._transport.remote_compression == "none":
            self._transport.packetizer.set_inbound_compressor(None)

    def _renegotiate(self) -> None:
        transport = self._transport
        wanted = self._started + 1
        while self._completed < wanted:
            if not transport.active:
                raise transport.get_exception() or SSHException("Negotiation failed.")
            with self._starting:
                if self._started < wanted:
                    transport._send_kex_init()
            with self._finished:
                if self.running:
                    self._finished.wait(POLL_SECONDS)

    def _verify_key(self, proceed: Proceed, host_key: bytes, signature: bytes) -> Any:
        if self._host_key not in (None, host_key):
            raise PeerFault("The server's host key changed during a rekey")
        agreed = self._transport.host_key_type.removesuffix("-cert-v01@openssh.com")
        fields = StrictMessage(signature)
        try:
            used, _ = fields.get_text(), fields.get_binary()
        except PeerFault:
            raise PeerFault(f"Signature verification ({agreed}) failed: the signature is truncated") from None
        if fields.get_remainder():
            raise PeerFault(f"Signature verification ({agreed}) failed: bytes follow the signature")
        # The one certificate name that does not fix the hash.
        if used != agreed and self._transport.host_key_type != "ssh-rsa-cert-v01@openssh.com":
            raise PeerFault(
                f"Signature verification ({agreed}) failed: the server signed with {excerpt(used)}"
            )
        self._host_key = host_key
        try:
            return proceed(host_key, signature)
        except ValueError as error:
            raise PeerFault(f"The server's host key or signature is malformed: {error}") from error
