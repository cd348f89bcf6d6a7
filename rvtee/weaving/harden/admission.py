"""Refuses what a server must not send, before the message counts as received."""

from typing import TYPE_CHECKING, Any

from paramiko import Message, SSHException
from paramiko.packet import NeedRekeyException
from paramiko.ssh_exception import MessageOrderError

from rvtee.properties import messages as numbers
from rvtee.weaving.errors import BadPacket, PeerFault
from rvtee.weaving.harden.ledger import Ledger
from rvtee.weaving.harden.outbox import Outbox
from rvtee.weaving.loom import Proceed, advise
from rvtee.weaving.messages import ChannelData, StrictMessage

if TYPE_CHECKING:
    from rvtee.weaving.connection import Connection

_LARGEST_WINDOW = (1 << 32) - 1
_ANYTIME = (numbers.IGNORE, numbers.UNIMPLEMENTED, numbers.DEBUG)
_EXCHANGE_METHOD = range(30, 50)


class Admission:
    def __init__(self, connection: "Connection", ledger: Ledger, outbox: Outbox) -> None:
        self._connection = connection
        self._transport = connection.transport
        self._ledger = ledger
        self._outbox = outbox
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
        if message.__class__ is ChannelData and self._transport.authenticated:
            self._admit_data(message.channel, len(message.data))
            return msg, message
        seqno = message.seqno
        body = message.asbytes()
        self._check_order(msg)
        if msg in _EXCHANGE_METHOD and msg in self._transport._expected_packet:
            self._check_exchange_values(msg, body)
        elif numbers.CHANNEL_OPEN < msg <= numbers.CHANNEL_FAILURE:
            self._check_channel_message(msg, StrictMessage(body))
        message = StrictMessage(body)
        message.seqno = seqno
        return msg, message

    def _check_order(self, msg: int) -> None:
        transport = self._transport
        expected = transport._expected_packet
        strict = transport.agreed_on_strict_kex
        if msg == numbers.DISCONNECT:
            self._outbox.disconnect()
            return
        if msg in expected:
            return
        name = numbers.name_of(msg)
        if not transport.initial_kex_done:
            if strict:
                raise MessageOrderError(f"In strict-kex mode, but was sent {name}!")
            if msg not in _ANYTIME:
                raise PeerFault(f"Expecting packet from {expected!r}, got {msg} ({name})")
        elif msg == numbers.NEWKEYS or (msg in _EXCHANGE_METHOD and expected):
            raise (MessageOrderError if strict else PeerFault)(f"The server sent {name} out of turn")
        elif msg == numbers.KEXINIT and transport.kex_engine is not None:
            raise PeerFault("The server sent a second KEXINIT in one key exchange")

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

    def _check_channel_message(self, msg: int, message: Message) -> None:
        ledger = self._ledger
        ours = message.get_int()
        answers_open = msg in (numbers.CHANNEL_OPEN_CONFIRMATION, numbers.CHANNEL_OPEN_FAILURE)
        if ours not in ledger.room or (ours in ledger.opening) != answers_open:
            raise PeerFault(
                f"The server sent {numbers.name_of(msg)} for channel {ours}, which does not await it"
            )
        ledger.opening.discard(ours)
        if msg == numbers.CHANNEL_OPEN_CONFIRMATION:
            ledger.pair(ours, message.get_int())
        elif msg in (numbers.CHANNEL_OPEN_FAILURE, numbers.CHANNEL_CLOSE):
            ledger.forget(ours)
        elif msg in (numbers.CHANNEL_DATA, numbers.CHANNEL_EXTENDED_DATA):
            if msg == numbers.CHANNEL_EXTENDED_DATA:
                message.get_int()
            self._admit_data(ours, len(message.get_binary()))
        elif msg == numbers.CHANNEL_WINDOW_ADJUST:
            channel = self._transport._channels.get(ours)
            if channel is not None and channel.out_window_size + message.get_int() > _LARGEST_WINDOW:
                raise PeerFault(f"The server widened the window of channel {ours} past 2^32 - 1")

    def _admit_data(self, ours: int, amount: int) -> None:
        if ours in self._ledger.opening:
            raise PeerFault(f"The server sent data for channel {ours} before confirming it")
        if not self._ledger.take(ours, amount):
            raise PeerFault(f"The server sent data past the window of channel {ours}")
