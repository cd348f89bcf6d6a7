"""Sorts the server's messages before they count as received: handled, passed over, or refused.

Wherever the RFCs leave a choice, it is the OpenSSH client's.
"""

from typing import TYPE_CHECKING, Any

from paramiko import Message, SSHException
from paramiko.packet import NeedRekeyException
from paramiko.ssh_exception import MessageOrderError

from rvtee.properties import messages as numbers
from rvtee.weaving.errors import BadPacket, PeerFault
from rvtee.weaving.harden.channel_admission import ChannelAdmission
from rvtee.weaving.harden.layouts import read_fields
from rvtee.weaving.harden.ledger import Ledger
from rvtee.weaving.harden.outbox import Outbox
from rvtee.weaving.loom import Proceed, advise
from rvtee.weaving.messages import ChannelData, StrictMessage

if TYPE_CHECKING:
    from rvtee.weaving.connection import Connection

_ANYTIME = (numbers.IGNORE, numbers.UNIMPLEMENTED, numbers.DEBUG)
_LOGIN = range(numbers.USERAUTH_REQUEST, numbers.GLOBAL_REQUEST)
_ON_A_CHANNEL = frozenset(range(numbers.CHANNEL_OPEN_CONFIRMATION, numbers.CHANNEL_FAILURE + 1))
_REQUESTS = (numbers.SERVICE_REQUEST, numbers.USERAUTH_REQUEST, numbers.GLOBAL_REQUEST, numbers.CHANNEL_OPEN)
_MOST_EXTENSIONS = 1024
_COOKIE_BYTES = 16
_NAME_LISTS = 10
_USERAUTH = Message().add_string("ssh-userauth").asbytes()


class PassedOver(StrictMessage):
    """A message that counts as received, and has no effect."""


class NotUnderstood(StrictMessage):
    """A message that means nothing here and now, and gets UNIMPLEMENTED."""


class Admission:
    def __init__(self, connection: "Connection", ledger: Ledger, outbox: Outbox) -> None:
        self._connection = connection
        self._transport = connection.transport
        self._ledger = ledger
        self._outbox = outbox
        self._channels = ChannelAdmission(self._transport, ledger)
        self._service_accepted = False
        self._wrong_guess_follows = False
        if connection.device_packetizer is not None:
            connection.device_packetizer.windows = ledger.room
        else:
            advise(self._transport.packetizer, "read_message", self._read_with_paramiko)
        advise(self._transport.packetizer, "read_message", self._read_message)

    def _read_with_paramiko(self, proceed: Proceed) -> Any:
        try:
            return proceed()
        except (NeedRekeyException, EOFError, OSError, PeerFault):
            raise
        except Exception as error:
            if self._connection.failure is not None:
                raise
            reason = str(error) if isinstance(error, SSHException) else f"{type(error).__name__} {error}"
            refusal = BadPacket(f"Bad packet or MAC: {reason.strip()}")
            self._connection.refuse(refusal, packet=True)
            raise refusal from error

    def _read_message(self, proceed: Proceed) -> tuple[int, Message]:
        msg, message = proceed()
        is_data = message.__class__ is ChannelData and self._transport.authenticated
        if is_data and self._channels.admit_data(message.channel, len(message.data)):
            return msg, message
        body = message.asbytes()
        kind: type[StrictMessage]
        if is_data:
            kind = PassedOver
        elif msg in _ON_A_CHANNEL and self._transport.authenticated:
            # These are never out of turn after the login.
            kind = self._check_content(msg, body)
        else:
            kind = self._check_order(msg) or self._check_content(msg, body)
        # Old servers leave the name out, and a client asks for no other service.
        admitted = kind(_USERAUTH if msg == numbers.SERVICE_ACCEPT else body)
        admitted.seqno = message.seqno
        return msg, admitted

    def _check_order(self, msg: int) -> type[StrictMessage] | None:
        """`None` if the message is in its place."""
        transport = self._transport
        expected = transport._expected_packet
        if msg == numbers.DISCONNECT:
            self._outbox.disconnect()
            return None
        if self._wrong_guess_follows and msg in numbers.KEX_METHOD:
            self._wrong_guess_follows = False
            return PassedOver
        if msg in expected:
            return None
        if not transport.initial_kex_done:
            return self._check_in_first_exchange(msg)
        if msg == numbers.NEWKEYS or (msg in numbers.KEX_METHOD and expected):
            error = MessageOrderError if transport.agreed_on_strict_kex else PeerFault
            raise error(f"The server sent {numbers.name_of(msg)} out of turn")
        if msg == numbers.KEXINIT and transport.kex_engine is not None:
            raise PeerFault("The server sent a second KEXINIT, out of turn")
        if msg == 0 or not (transport.authenticated or self._may_precede_login(msg)):
            raise PeerFault(f"The server sent an unexpected {numbers.name_of(msg)}")
        # Paramiko would sign again, restart the compression or log us out.
        if transport.authenticated and (msg in _LOGIN or msg == numbers.SERVICE_ACCEPT):
            return NotUnderstood
        return None

    def _check_in_first_exchange(self, msg: int) -> type[StrictMessage] | None:
        name = numbers.name_of(msg)
        if self._transport.agreed_on_strict_kex:
            raise MessageOrderError(f"In strict-kex mode, but was sent {name}!")
        if msg in _ANYTIME:
            return None
        if 0 < msg < numbers.USERAUTH_REQUEST and msg not in numbers.ASSIGNED:
            return NotUnderstood
        raise PeerFault(f"Expecting packet from {self._transport._expected_packet!r}, got {msg} ({name})")

    def _may_precede_login(self, msg: int) -> bool:
        # A program may open a channel without logging in, and a server may let it.
        if self._ledger.room:
            return True
        if msg in _REQUESTS or msg not in numbers.ASSIGNED:
            return False
        return self._service_accepted or msg not in _LOGIN

    def _check_content(self, msg: int, body: bytes) -> type[StrictMessage]:
        fields = read_fields(msg, body)
        if msg in _ON_A_CHANNEL:
            return StrictMessage if self._channels.admit(msg, fields) else PassedOver
        if msg == numbers.KEXINIT:
            self._wrong_guess_follows = self._guesses_wrong(StrictMessage(body))
        elif msg in numbers.KEX_METHOD and msg in self._transport._expected_packet:
            self._check_exchange_values(msg, body)
        elif msg == numbers.SERVICE_ACCEPT:
            self._service_accepted = True
        elif msg == numbers.EXT_INFO and StrictMessage(body).get_int() >= _MOST_EXTENSIONS:
            return NotUnderstood
        return StrictMessage

    def _guesses_wrong(self, offer: Message) -> bool:
        """Whether a packet follows for another method than the one to be agreed (RFC 4253 section 7.1)."""
        offer.get_bytes(_COOKIE_BYTES)
        methods, host_keys, *_ = (offer.get_list() for _ in range(_NAME_LISTS))
        ours = (*self._transport.preferred_kex[:1], *self._transport.preferred_keys[:1])
        return offer.get_boolean() and (methods[0], host_keys[0]) != ours

    def _check_exchange_values(self, msg: int, body: bytes) -> None:
        if self._connection.device_packetizer is not None:
            return  # The device checks for itself.
        values = self._connection.negotiation
        values.inspect(msg, body)
        bits = values.group_bits
        if bits and values.min_bits and values.max_bits and not values.min_bits <= bits <= values.max_bits:
            raise PeerFault(f"The server's key exchange group of {bits} bits is out of the range asked for")
        if False in (values.public_valid, values.generator_valid):
            raise PeerFault("The server's key exchange value or group is invalid or out of range")
