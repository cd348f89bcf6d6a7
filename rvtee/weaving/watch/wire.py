"""States what each line and message says, from its very bytes. Commands and payloads are never read."""

from typing import TYPE_CHECKING, Any

from paramiko import Message

from rvtee.properties import events
from rvtee.properties import messages as numbers
from rvtee.weaving.loom import Proceed, advise
from rvtee.weaving.messages import TWO_NUMBERS

if TYPE_CHECKING:
    from rvtee.weaving.connection import Connection

_LONGEST_LINE = 255
_LONGEST_NAME = 64  # RFC 4251 section 6
_KEXINIT_COOKIE_BYTES = 16
_OFFER_LISTS = events.Offer.__struct_fields__[1:]
_CHANNEL_AND_AMOUNT = (numbers.CHANNEL_WINDOW_ADJUST, numbers.CHANNEL_DATA)
_BULK = (*_CHANNEL_AND_AMOUNT, numbers.CHANNEL_EXTENDED_DATA)
_CHANNEL_ALONE = (
    numbers.CHANNEL_EOF,
    numbers.CHANNEL_CLOSE,
    numbers.CHANNEL_SUCCESS,
    numbers.CHANNEL_FAILURE,
)


def _name(message: Message) -> str:
    return message.get_binary()[:_LONGEST_NAME].decode(errors="replace")


def _offer(outbound: bool, body: bytes) -> events.Offer:
    message = Message(body[_KEXINIT_COOKIE_BYTES:])
    lists = [message.get_binary().decode(errors="replace") for _ in _OFFER_LISTS]
    return events.Offer(outbound, *(tuple(names.split(",")) if names else () for names in lists))


def _read_fields(packet: events.Packets, body: bytes) -> None:
    msg = packet.msg
    message = Message(body)
    if msg == numbers.GLOBAL_REQUEST:
        packet.name, packet.want_reply = _name(message), message.get_boolean()
        if packet.name in ("tcpip-forward", "cancel-tcpip-forward"):
            message.get_binary()
            packet.port = message.get_int()
    elif msg == numbers.REQUEST_SUCCESS:
        packet.port = message.get_int() if len(body) == 4 else None
    elif msg == numbers.CHANNEL_OPEN:
        packet.name, packet.sender, packet.amount = _name(message), message.get_int(), message.get_int()
        if packet.name == "forwarded-tcpip":
            message.get_int()
            message.get_binary()
            packet.port = message.get_int()
    elif numbers.CHANNEL_OPEN < msg <= numbers.CHANNEL_FAILURE:
        packet.channel = message.get_int()
        if msg == numbers.CHANNEL_OPEN_CONFIRMATION:
            packet.sender, packet.amount = message.get_int(), message.get_int()
        elif msg == numbers.CHANNEL_REQUEST:
            packet.name = _name(message)
        elif msg in _BULK:
            if msg == numbers.CHANNEL_EXTENDED_DATA:
                message.get_int()
            packet.amount = message.get_int()


class WireWatch:
    def __init__(self, connection: "Connection") -> None:
        self.check = connection.check
        self._connection = connection
        self._host_key_stated = False
        packetizer = connection.transport.packetizer
        self._write_all = packetizer.write_all
        packetizer.write_all = self._write_identification
        advise(packetizer, "readline", self._readline)
        connection.on_host_key_refused = self._host_key_refused

    def packet(self, packet: events.Packets, body: bytes) -> None:
        """Completes an event from what follows its message number, and states it."""
        msg = packet.msg
        if msg in _CHANNEL_AND_AMOUNT and len(body) >= TWO_NUMBERS.size:
            packet.channel, packet.amount = TWO_NUMBERS.unpack_from(body)
        elif msg in _CHANNEL_ALONE and len(body) == 4:
            packet.channel = int.from_bytes(body)
        elif msg >= numbers.GLOBAL_REQUEST:
            _read_fields(packet, body)
        else:
            self._precede(msg, isinstance(packet, events.Send), body)
        self.check(packet, msg in _BULK)

    def _precede(self, msg: int, outbound: bool, body: bytes) -> None:
        """States what belongs before the event of a message of the exchange or the login."""
        if msg == numbers.KEXINIT:
            self.check(_offer(outbound, body))
        elif outbound and msg in (numbers.SERVICE_REQUEST, numbers.USERAUTH_REQUEST):
            if not self._host_key_stated:
                self._host_key_stated = True
                self.check(self._connection.identity.standing())
        elif not outbound and msg in self._connection.transport._expected_packet:
            self._connection.negotiation.inspect(msg, body)

    def _host_key_refused(self) -> None:
        if not self._host_key_stated:
            self._host_key_stated = True
            self._connection.note(self._connection.identity.standing())
        self._connection.note(events.HostKeyRefused())

    def _write_identification(self, data: bytes) -> None:
        # Only the first write can be the line, and the later ones need not pay for this.
        self._connection.transport.packetizer.write_all = self._write_all
        if data[:4].isascii() and data[:1] != b"\0":
            self._identified(True, bytes(data).rstrip(b"\r\n").decode(errors="replace"))
        self._write_all(data)

    def _readline(self, proceed: Proceed, *args: Any) -> Any:
        line = proceed(*args)
        if line.startswith("SSH-"):
            self._identified(False, line)
        return line

    def _identified(self, outbound: bool, line: str) -> None:
        self.check(events.Identification(outbound=outbound, line=line[:_LONGEST_LINE]))
