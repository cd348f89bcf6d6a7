"""Packet events from the framing that the device reports. A run of one channel's data is a single event."""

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
    count = stop - start
    if count == 1:
        length = frames.lengths[start]
        last_seq, size, shapes = None, length, {(length, frames.paddings[start])}
    else:
        lengths = frames.lengths[start:stop]
        last_seq, size = frames.sequences[stop - 1], sum(lengths)
        shapes = set(zip(lengths, frames.paddings[start:stop]))  # noqa: B905 (one table's columns)
    size += count * (4 + frames.tag_size)
    return kind(msg, count, frames.sequences[start], last_seq, size, frames.keys, tuple(shapes), largest)


class DevicePackets:
    def __init__(self, packetizer: "DevicePacketizer", wire: WireWatch) -> None:
        self._packetizer = packetizer
        self._wire = wire
        packetizer.on_sealed = self._sealed
        advise(packetizer, "read_message", self._read_message)

    def _sealed(self, payloads: Sequence[bytes], frames: Frames) -> None:
        start = 0
        while start < len(payloads):
            payload = payloads[start]
            stop = start + 1
            if payload[0] != MSG_CHANNEL_DATA or len(payload) < DATA_HEADER.size:
                self._wire.packet(_framed(Send, payload[0], frames, start, stop, len(payload)), payload[1:])
            else:
                prefix = payload[:_MESSAGE_AND_CHANNEL]
                while stop < len(payloads) and payloads[stop].startswith(prefix):
                    stop += 1
                sizes = list(map(len, payloads[start:stop]))
                event = _framed(Send, MSG_CHANNEL_DATA, frames, start, stop, max(sizes))
                event.channel = DATA_HEADER.unpack_from(payload)[1]
                event.amount = sum(sizes) - DATA_HEADER.size * len(sizes)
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
