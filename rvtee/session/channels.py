"""The channels as the wire has seen them, and their flow control (RFC 4254 section 5).

No data leaves past the server's window: it is held, with the EOF that follows it, until the window opens.
Requests and replies do not wait for that, since the server may be waiting for them.
Nothing leaves after our CLOSE. Data is taken up to a tenth past our window, as in OpenSSH.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf
from struct import Struct

from rvtee.openssh.wire import Reader
from rvtee.properties import messages as numbers
from rvtee.session.errors import Fault
from rvtee.session.interfaces import Bytes, Outgoing
from rvtee.session.window import NEAR_SECONDS, Growth

_STREAM_BYTES = 1 << 21
_SPARE = 1 << 19
_LARGEST_WINDOW = (1 << 32) - 1
# Servers disagree on whether their packet limit counts the headers, so an ordinary one gets this much room.
_HEADER_ROOM = 64
_ORDINARY_PACKET = 1 << 12
# Message number, recipient channel, and the length of the data or the window that is added.
_HEADER = Struct(">BII")
_EXTENDED_HEADER = Struct(">BIII")
_DATA = (numbers.CHANNEL_DATA, numbers.CHANNEL_EXTENDED_DATA)
_IN_THE_STREAM = (*_DATA, numbers.CHANNEL_EOF)
_ANSWERS_TO_OPEN = (numbers.CHANNEL_OPEN_CONFIRMATION, numbers.CHANNEL_OPEN_FAILURE)
_ANSWERS_TO_REQUEST = (numbers.CHANNEL_SUCCESS, numbers.CHANNEL_FAILURE)
_ON_AN_OPEN_CHANNEL = range(numbers.CHANNEL_WINDOW_ADJUST, numbers.CHANNEL_FAILURE + 1)
# OpenSSH passes over these when it knows no such channel.
_HARMLESS = (numbers.CHANNEL_WINDOW_ADJUST, numbers.CHANNEL_REQUEST, *_ANSWERS_TO_REQUEST)


@dataclass(slots=True, eq=False)
class _Channel:
    ours: int = -1
    theirs: int | None = None  # until the server confirms
    window: int = 0  # our window's size at the opening
    room: int = 0  # the data that may still come
    arrived: int = 0
    consumed: int = 0
    opened_at: float = -inf
    their_window: int = 0
    largest_data: int = 0
    replies_due: int = 0
    got_eof: bool = False
    closing: bool = False  # Our CLOSE is in the queue, or has left.
    sent_close: bool = False
    held: list[Outgoing] = field(default_factory=list)


class Channels:
    """Takes its work from `queue`, and puts what was held back at its front."""

    __slots__ = ("_by_ours", "_by_theirs", "_highest", "_largest_data", "_queue", "round_trip")

    def __init__(self, queue: deque[Outgoing], largest_data: int) -> None:
        self.round_trip = inf  # the shortest that was seen
        self._queue = queue
        self._largest_data = largest_data
        self._by_ours: dict[int, _Channel] = {}  # until the server's CLOSE
        self._by_theirs: dict[int, _Channel] = {}  # until our CLOSE
        self._highest = -1

    def __bool__(self) -> bool:
        return bool(self._by_ours)

    @property
    def have_all_closed(self) -> bool:
        return self._highest >= 0 and not self._by_ours

    @property
    def are_near(self) -> bool:
        return self.round_trip < NEAR_SECONDS

    def enqueue(self, item: Outgoing) -> None:
        """Drops a message that would follow our CLOSE: by its turn, the number may be another channel's."""
        payload = item.payload
        if item.channel is None and len(payload) > 4 and payload[0] in _ON_AN_OPEN_CHANNEL:
            channel = self._by_theirs.get(int.from_bytes(payload[1:5], "big"))
            if channel is None or channel.closing:
                item = Outgoing(receipt=item.receipt)
            elif payload[0] == numbers.CHANNEL_CLOSE:
                channel.closing = True
        self._queue.append(item)

    def consumed(self, ours: int, count: int, growth: Growth | None, now: float) -> int:
        """Gives this much of the window back. Returns how much should be read before the next time.

        A window changes its size only with `growth`.
        """
        channel = self._by_ours.get(ours)
        if channel is None or channel.theirs is None or channel.closing:
            return _LARGEST_WINDOW
        channel.consumed += count
        window = channel.window
        if growth is not None:
            count += growth.follow(window, count, channel.arrived, self.round_trip, now)
            window += growth.added
        if count:
            self._queue.append(Outgoing(_HEADER.pack(numbers.CHANNEL_WINDOW_ADJUST, channel.theirs, count)))
        is_near_stream = channel.consumed >= _STREAM_BYTES and self.are_near
        return window // (4 if is_near_stream else 10)

    def may_defer(self, ours: int) -> bool:
        """Whether an adjustment loses nothing by waiting for input, as the server has room to spare."""
        channel = self._by_ours.get(ours)
        return self.are_near and channel is not None and channel.room > channel.window // 3 >= _SPARE

    def is_held_up(self, ours: int) -> bool:
        channel = self._by_ours.get(ours)
        return channel is not None and bool(channel.held)

    def cut(self, item: Outgoing, batch: list[bytes], most: int) -> bool:
        """Adds packets for up to `most` bytes of a channel's data. False if the rest must wait."""
        channel = self._by_ours.get(-1 if item.channel is None else item.channel)
        if channel is None or channel.theirs is None or channel.sent_close:
            return True
        size, data = channel.largest_data, memoryview(item.payload)
        count = 0 if channel.held else min(len(data), channel.their_window, most)
        channel.their_window -= count
        for start in range(0, count, size):
            part = data[start : min(start + size, count)]
            if item.stream:
                header = _EXTENDED_HEADER.pack(_DATA[1], channel.theirs, item.stream, len(part))
            else:
                header = _HEADER.pack(_DATA[0], channel.theirs, len(part))
            batch.append(header + part)
        if count == len(data) and not channel.held:
            return True
        item.payload = data[count:]
        if channel.held or not channel.their_window:
            channel.held.append(item)
        else:
            self._queue.appendleft(item)
        return False

    def pass_on(self, item: Outgoing, batch: list[bytes], now: float) -> bool:
        """Adds a message about a channel, unless that is closed. False if it must wait."""
        payload = bytes(item.payload)
        msg, fields = payload[0], Reader(payload, 1)
        if msg == numbers.CHANNEL_OPEN:
            fields.string()
            self._open(_Channel(opened_at=now), fields.uint32(), fields.uint32())
        elif (channel := self._by_theirs.get(theirs := fields.uint32())) is None:
            return True
        elif msg == numbers.CHANNEL_OPEN_CONFIRMATION:
            self._open(channel, fields.uint32(), fields.uint32())
        elif msg == numbers.CHANNEL_WINDOW_ADJUST:
            channel.room += fields.uint32()
        elif msg in (numbers.CHANNEL_CLOSE, numbers.CHANNEL_OPEN_FAILURE):
            del self._by_theirs[theirs]
            self._shrink()
            channel.sent_close = True
            # The window may never open, and closing must not wait for that. Only receipts are left.
            self._queue.extendleft(Outgoing(receipt=each.receipt) for each in channel.held)
            channel.held = []
        elif channel.held and msg in _IN_THE_STREAM:
            channel.held.append(item)
            return False
        elif msg == numbers.CHANNEL_REQUEST:
            fields.string()
            channel.replies_due += fields.boolean()
        elif msg in _DATA:  # framed by the program, which then keeps to the window itself
            header = _HEADER if msg == numbers.CHANNEL_DATA else _EXTENDED_HEADER
            channel.their_window = max(0, channel.their_window - (len(payload) - header.size))
        batch.append(payload)
        return True

    def _open(self, channel: _Channel, ours: int, window: int) -> None:
        channel.ours, channel.window, channel.room = ours, window, window + window // 10
        self._by_ours[ours] = channel
        self._highest = max(self._highest, ours)

    def pair(self, theirs: int, window: int, largest: int, channel: _Channel | None = None) -> None:
        """The server has opened a channel, or confirmed one of ours."""
        channel = channel or _Channel()
        if largest >= _ORDINARY_PACKET - _HEADER_ROOM or not largest:
            largest = max(largest, _ORDINARY_PACKET) - _HEADER_ROOM
        channel.theirs, channel.their_window = theirs, window
        channel.largest_data = min(largest, self._largest_data)
        self._by_theirs[theirs] = channel

    def _shrink(self) -> None:
        """An emptied dict keeps its table."""
        if not (self._by_ours or self._by_theirs):
            self._by_ours, self._by_theirs = {}, {}

    def _release(self, channel: _Channel) -> None:
        self._queue.extendleft(reversed(channel.held))
        channel.held = []

    def take_data(self, ours: int, payloads: Sequence[Bytes], parts: list[Bytes]) -> int:
        """Admits the channel's sound data packets that lead, and counts them. Others are left to `admit`."""
        before, channel = len(parts), self._by_ours.get(ours)
        if channel is not None and channel.theirs is not None and not channel.got_eof:
            room, start, read_header = channel.room, _HEADER.size, _HEADER.unpack_from
            for payload in payloads:
                size = len(payload) - start
                if not 0 <= size <= room or read_header(payload) != (numbers.CHANNEL_DATA, ours, size):
                    break
                room -= size
                parts.append(payload[start:])
            channel.arrived += channel.room - room
            channel.room = room
        return len(parts) - before

    def take_adjustments(self, ours: int, payloads: Sequence[Bytes], amounts: list[int]) -> int:
        """The same for window adjustments."""
        before, channel = len(amounts), self._by_ours.get(ours)
        if channel is not None and channel.theirs is not None:
            window = channel.their_window
            for payload in payloads:
                if len(payload) != _HEADER.size:
                    break
                msg, recipient, amount = _HEADER.unpack(payload)
                if (
                    msg != numbers.CHANNEL_WINDOW_ADJUST
                    or recipient != ours
                    or window + amount > _LARGEST_WINDOW
                ):
                    break
                window += amount
                amounts.append(amount)
            channel.their_window = window
            if channel.held:
                self._release(channel)
        return len(amounts) - before

    def admit(self, msg: int, fields: Sequence[int], now: float) -> bool:
        """Raises for a fault, and otherwise says whether the message is to be acted on."""
        ours = fields[0]
        channel = self._by_ours.get(ours)
        if channel is None or (channel.theirs is None) != (msg in _ANSWERS_TO_OPEN):
            # Paramiko's own server can let a message slip out after its CLOSE.
            is_late = channel is None and ours <= self._highest and msg not in _ANSWERS_TO_OPEN
            if is_late or msg in _HARMLESS:
                return False
            raise Fault(f"The server sent {numbers.name_of(msg)} for channel {ours}, which does not await it")
        if msg == numbers.CHANNEL_OPEN_CONFIRMATION:
            self.round_trip = min(self.round_trip, now - channel.opened_at)
            self.pair(fields[1], fields[2], fields[3], channel)
        elif msg in (numbers.CHANNEL_OPEN_FAILURE, numbers.CHANNEL_CLOSE):
            del self._by_ours[ours]
            self._shrink()
            self._release(channel)
        elif msg == numbers.CHANNEL_WINDOW_ADJUST:  # `take_adjustments` has left it.
            raise Fault(f"The server widened the window of channel {ours} past 2^32 - 1")
        elif msg == numbers.CHANNEL_EOF:
            channel.got_eof = True
        elif msg == numbers.CHANNEL_EXTENDED_DATA and channel.got_eof:
            raise Fault(f"The server sent error output after the EOF of channel {ours}")
        elif msg in _DATA:
            channel.room -= fields[-1]
            channel.arrived += fields[-1]
            if channel.room < 0:
                raise Fault(f"The server sent data past the window of channel {ours}")
            return not channel.got_eof
        elif msg in _ANSWERS_TO_REQUEST:
            # A refusal of nothing would close the channel, and so cut its output short.
            if not channel.replies_due:
                return False
            channel.replies_due -= 1
        return True
