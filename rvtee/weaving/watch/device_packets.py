"""Packet events from the framing that the device reports. A run of packets is a single event."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from paramiko.common import MSG_CHANNEL_DATA

from pysecube import Frames
from rvtee.properties.events import Packets, Receive, Send
from rvtee.weaving.loom import Proceed, advise
from rvtee.weaving.messages import DATA_HEADER, ChannelData
from rvtee.weaving.watch.wire import WireWatch

if TYPE_CHECKING:
    from rvtee.weaving.delegate.packetizer import DevicePacketizer

_Event = TypeVar("_Event", bound=Packets)
_MESSAGE_AND_CHANNEL = 5


def _framed(kind: type[_Event], msg: int, frames: Frames, start: int, stop: int, largest: int) -> _Event:
    keys, tag_size, sequences, lengths, paddings, _ = frames
    count = stop - start
    if count == 1:
        length = lengths[start]
        shape = (length, paddings[start])
        return kind(msg, 1, sequences[start], None, 4 + length + tag_size, keys, (shape,), largest)
    lengths = lengths[start:stop]
    size = sum(lengths) + count * (4 + tag_size)
    shapes = tuple(set(zip(lengths, paddings[start:stop])))  # noqa: B905 (one table's columns)
    return kind(msg, count, sequences[start], sequences[stop - 1], size, keys, shapes, largest)


class DevicePackets:
    def __init__(self, packetizer: "DevicePacketizer", wire: WireWatch) -> None:
        self._packetizer = packetizer
        self._wire = wire
        packetizer.on_sealed = self._sealed
        advise(packetizer, "read_message", self._read_message)

    def _sealed(self, payloads: Sequence[bytes], frames: Frames) -> None:
        start, end = 0, len(payloads)
        while start < end:
            payload = payloads[start]
            stop = start + 1
            if payload[0] != MSG_CHANNEL_DATA or len(payload) < DATA_HEADER.size:
                self._wire.packet(_framed(Send, payload[0], frames, start, stop, len(payload)), payload[1:])
            else:
                largest = total = len(payload)
                if stop < end:
                    prefix = payload[:_MESSAGE_AND_CHANNEL]
                    while stop < end and payloads[stop].startswith(prefix):
                        stop += 1
                    sizes = list(map(len, payloads[start:stop]))
                    largest, total = max(sizes), sum(sizes)
                event = _framed(Send, MSG_CHANNEL_DATA, frames, start, stop, largest)
                event.channel = DATA_HEADER.unpack_from(payload)[1]
                event.amount = total - DATA_HEADER.size * (stop - start)
                self._wire.check(event, True)
            start = stop

    def _read_message(self, proceed: Proceed) -> tuple[int, Any]:
        msg, message = proceed()
        frames, start, stop, largest = self._packetizer.delivered
        event = _framed(Receive, msg, frames, start, stop, largest)
        event.verified = 0 not in frames.verified[start:stop]
        if message.__class__ is ChannelData:
            event.channel, event.amount = message.channel, len(message.data)
            self._wire.check(event, True)
        else:
            self._wire.packet(event, message.asbytes())
        return msg, message
