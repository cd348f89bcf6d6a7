"""Turns what a connection does into events. It reads each message for itself, and never a command or data."""

import functools
import hashlib
import hmac
from collections.abc import Callable, Sequence
from contextlib import suppress
from struct import Struct
from typing import TypeVar

from pysecube import Frames
from rvtee.evidence.exchange_values import HYBRID, ExchangeValues, derive, key_lengths
from rvtee.monitors.fact import Fact
from rvtee.openssh.known_hosts.keys import fingerprint, plain_key
from rvtee.openssh.wire import Malformed, Reader
from rvtee.properties import events
from rvtee.properties import messages as numbers
from rvtee.properties.events import Packets, Receive, Send
from rvtee.session.interfaces import Agreement, Bytes

_LONGEST_LINE = 255
_LONGEST_NAME = 64  # RFC 4251 section 6
_KEXINIT_COOKIE_BYTES = 16
_OFFER_LISTS = len(events.Offer.__struct_fields__) - 1
# Message number and recipient channel. The length of the data, or the window that is added, follows.
_ADDRESS, _HEADER = 5, 9
_read_header = Struct(">xII").unpack_from
_IN_RUNS = (numbers.CHANNEL_WINDOW_ADJUST, numbers.CHANNEL_DATA)
_BULK = (numbers.CHANNEL_WINDOW_ADJUST, numbers.CHANNEL_DATA, numbers.CHANNEL_EXTENDED_DATA)
_WITH_LOGIN_FIELDS = (numbers.USERAUTH_REQUEST, numbers.USERAUTH_FAILURE)
# These change no state, so the first after each other command stands for all that follow it.
_BATCH_COMMANDS = ("SEAL", "OPEN")

_Event = TypeVar("_Event", bound=Packets)


def digest(value: bytes) -> str:
    """Logins sign the session id, so a trace gets only enough of a hash to compare."""
    return hashlib.sha256(value).hexdigest()[:16]


def _framed(kind: type[_Event], payloads: Sequence[Bytes], frames: Frames, start: int) -> _Event:
    keys, tag_size, sequences, lengths, paddings, _ = frames
    msg, count = payloads[0][0], len(payloads)
    if count == 1:
        length = lengths[start]
        shape = (length, paddings[start])
        return kind(msg, 1, sequences[start], None, 4 + length + tag_size, keys, (shape,), len(payloads[0]))
    stop = start + count
    lengths, sizes = lengths[start:stop], list(map(len, payloads))
    size = sum(lengths) + count * (4 + tag_size)
    shapes = tuple(set(zip(lengths, paddings[start:stop])))  # noqa: B905 (one table's columns)
    event = kind(msg, count, sequences[start], sequences[stop - 1], size, keys, shapes, max(sizes))
    event.channel = int.from_bytes(payloads[0][1:_ADDRESS], "big")
    if msg == numbers.CHANNEL_DATA:
        event.amount = sum(sizes) - count * _HEADER
    else:
        event.amount = sum([amount for _, amount in map(_read_header, payloads)])
    return event


def _name(fields: Reader) -> str:
    return fields.string()[:_LONGEST_NAME].decode(errors="replace")


def _name_lists(after_cookie: bytes) -> tuple[tuple[str, ...], ...]:
    fields, lists = Reader(after_cookie), []
    with suppress(Malformed):
        for _ in range(_OFFER_LISTS):
            lists.append(tuple(fields.name_list()))
    return tuple(lists)


# A fleet has few different offers, and the monitors of each connection keep theirs.
_usual_name_lists = functools.lru_cache(maxsize=8)(_name_lists)


def _offer(outbound: bool, payload: Bytes) -> events.Offer:
    read = _usual_name_lists if len(payload) <= numbers.USUAL_KEXINIT_BYTES else _name_lists
    return events.Offer(outbound, *read(bytes(payload[1 + _KEXINIT_COOKIE_BYTES :])))


def _login(fields: Reader) -> events.Login:
    """It stops before any password."""
    login = events.Login("", "")
    with suppress(ValueError):
        login.user = fields.string()[:_LONGEST_LINE].decode(errors="replace")
        _service, login.method = fields.string(), _name(fields)
        if login.method.startswith("publickey"):
            _signed, _algorithm, key = fields.boolean(), fields.string(), fields.string()
            login.key = fingerprint(plain_key(key))
    return login


def _read_fields(packet: Packets, fields: Reader) -> None:
    msg = packet.msg
    if numbers.CHANNEL_OPEN < msg <= numbers.CHANNEL_FAILURE:
        packet.channel = fields.uint32()
        if msg == numbers.CHANNEL_OPEN_CONFIRMATION:
            packet.sender, packet.amount = fields.uint32(), fields.uint32()
        elif msg == numbers.CHANNEL_REQUEST:
            packet.name = _name(fields)
        elif msg in _BULK:
            if msg == numbers.CHANNEL_EXTENDED_DATA:
                fields.uint32()
            packet.amount = fields.uint32()
    elif msg == numbers.USERAUTH_REQUEST:
        _user, _service, packet.name = fields.string(), fields.string(), _name(fields)
    elif msg == numbers.USERAUTH_FAILURE and isinstance(packet, Receive):
        _methods, packet.partial = fields.string(), fields.boolean()
    elif msg == numbers.GLOBAL_REQUEST:
        packet.name, packet.want_reply = _name(fields), fields.boolean()
        if packet.name in ("tcpip-forward", "cancel-tcpip-forward"):
            fields.string()
            packet.port = fields.uint32()
    elif msg == numbers.REQUEST_SUCCESS:
        packet.port = fields.uint32() if fields.remaining == 4 else None
    elif msg == numbers.CHANNEL_OPEN:
        packet.name, packet.sender, packet.amount = _name(fields), fields.uint32(), fields.uint32()
        if packet.name == "forwarded-tcpip":
            fields.uint32()
            fields.string()
            packet.port = fields.uint32()


class Watch:
    """`state(fact, bulk)` records an event, and raises if the connection must not go on."""

    def __init__(
        self,
        state: Callable[[Fact, bool], object],
        host_key: Callable[[], events.HostKey],
        prime_of: Callable[[str], int | None],
    ) -> None:
        # Each is told of every payload that is sent (True) or accepted (False).
        self.taps: list[Callable[[bool, Sequence[Bytes]], None]] = []
        self.derivation_ok: bool | None = None  # the self-test of the device, if that has the keys
        self._state = state
        self._host_key: Callable[[], events.HostKey] | None = host_key
        self._prime_of = prime_of
        self._agreement: Agreement | None = None
        self._values = ExchangeValues()
        self._batch_commands: tuple[str, ...] = ()

    def identified(self, outbound: bool, line: str) -> None:
        self._state(events.Identification(outbound=outbound, line=line[:_LONGEST_LINE]), False)

    def sent(self, payloads: Sequence[bytes], frames: Frames) -> None:
        start, end = 0, len(payloads)
        while start < end:
            stop = start + 1
            if stop < end and payloads[start][0] == numbers.CHANNEL_DATA:
                address = payloads[start][:_ADDRESS]
                while stop < end and payloads[stop].startswith(address):
                    stop += 1
            run = payloads[start:stop]
            self.packets(_framed(Send, run, frames, start), run)
            start = stop

    def received(self, payloads: Sequence[Bytes], frames: Frames, start: int) -> None:
        event = _framed(Receive, payloads, frames, start)
        event.verified = 0 not in frames.verified[start : start + len(payloads)]
        self.packets(event, payloads)

    def packets(self, event: Packets, payloads: Sequence[Bytes]) -> None:
        """Completes an event from its message, and states it."""
        msg, outbound, first = event.msg, type(event) is Send, payloads[0]
        if msg < numbers.GLOBAL_REQUEST:
            self._precede(msg, outbound, first)
        if msg in _IN_RUNS and len(first) >= _HEADER:
            if event.count == 1:
                event.channel, event.amount = _read_header(first)
        elif msg >= numbers.GLOBAL_REQUEST or msg in _WITH_LOGIN_FIELDS:
            try:  # noqa: SIM105 (this is a hot path)
                _read_fields(event, Reader(bytes(first[:_LONGEST_NAME] if msg in _BULK else first), 1))
            except Malformed:
                pass  # What a short message lacks stays unknown.
        self._state(event, msg in _BULK)
        for tap in self.taps:
            tap(outbound, payloads)

    def _precede(self, msg: int, outbound: bool, payload: Bytes) -> None:
        """States what belongs before the event of a message of the exchange or the login."""
        if msg == numbers.KEXINIT:
            self._state(_offer(outbound, payload), False)
        elif msg in numbers.KEX_METHOD:
            self._values.inspect(outbound, msg, Reader(bytes(payload), 1))
        elif outbound and msg in (numbers.SERVICE_REQUEST, numbers.USERAUTH_REQUEST):
            if fact := self.host_key():
                self._state(fact, False)
            if msg == numbers.USERAUTH_REQUEST:
                self._state(_login(Reader(bytes(payload), 1)), False)

    def host_key(self) -> events.HostKey | None:
        """The event is stated once, so only the first to ask gets it."""
        standing, self._host_key = self._host_key, None
        return standing() if standing else None

    def command(self, name: str) -> events.DeviceCommand | None:
        """The event for a command to the device, unless an earlier one stands for it."""
        if name in self._batch_commands:
            return None
        self._batch_commands = (*self._batch_commands, name) if name in _BATCH_COMMANDS else ()
        return events.DeviceCommand(command=name)

    def agreed(self, agreement: Agreement) -> None:
        self._agreement = agreement
        self._values = ExchangeValues(agreement.kex, self._prime_of(agreement.kex))
        self._state(events.Agreement(*agreement), False)

    def exchanged(self, exchange_hash: bytes, session_id: bytes) -> None:
        seen = self._values
        judged = (seen.public_valid, seen.generator_valid, seen.group_bits, seen.min_bits, seen.max_bits)
        self._state(events.Exchange(digest(exchange_hash), digest(session_id), *judged), False)
        if self.derivation_ok is not None:
            self._state(events.Derivation(matches=self.derivation_ok, in_device=True), False)

    def derived(self, letter: str, key: bytes, secret: int | bytes, h: bytes, session_id: bytes) -> None:
        """Compares a key that was derived in Python with a derivation of its own."""
        assert self._agreement is not None
        agreed, (part, inbound) = self._agreement, divmod("ABCDEF".index(letter), 2)
        names = (agreed.cipher_in, agreed.mac_in) if inbound else (agreed.cipher_out, agreed.mac_out)
        size = key_lengths(*names)[part] or len(key)
        if expected := derive(agreed.kex, secret, h, letter, session_id, size):
            self._state(events.Derivation(matches=hmac.compare_digest(key, expected), letter=letter), False)

    def keyed(self, wiped: bool | None, mlkem_in_device: bool) -> None:
        # Python cannot wipe an int or a bytes object, whatever becomes of the reference.
        in_python = self.derivation_ok is None
        mlkem_in_python = self._values.kex == HYBRID and not mlkem_in_device
        self._state(events.KexSecrets(wiped and not in_python, in_python, mlkem_in_python), False)

    def refused(self, error: Exception, packet: bool) -> None:
        self._state(events.Refusal(reason=str(error)[:200], packet=packet), False)

    def resumed(self, seconds: float) -> None:
        self._state(events.Resumed(round(seconds, 3)), False)
