"""Reads consecutive packets of one kind and one channel as a single message, which is handled once.

`windows` has the data that each channel may still receive. A malformed packet, or data past the window,
ends the run and is then judged alone.
"""

from collections.abc import Mapping, Sequence

from paramiko import Message
from paramiko.common import MSG_CHANNEL_DATA, MSG_CHANNEL_WINDOW_ADJUST

from rvtee.weaving.messages import DATA_HEADER, LARGEST_WINDOW, TWO_NUMBERS, ChannelData

# The message, the number of its packets, and the longest payload among them.
Run = tuple[Message, int, int]

_HEADER_BYTES = DATA_HEADER.size
_read_header = DATA_HEADER.unpack_from


def merge_data(payloads: Sequence[memoryview], windows: Mapping[int, int]) -> Run | None:
    if len(payloads[0]) < _HEADER_BYTES:
        return None
    channel = _read_header(payloads[0])[1]
    room = windows.get(channel, -1)
    parts = []
    largest = 0
    for payload in payloads:
        size = len(payload) - _HEADER_BYTES
        room -= size
        if size < 0 or room < 0 or _read_header(payload) != (MSG_CHANNEL_DATA, channel, size):
            break
        parts.append(payload[_HEADER_BYTES:])
        if size > largest:
            largest = size
    return (ChannelData(channel, b"".join(parts)), len(parts), largest + _HEADER_BYTES) if parts else None


def merge_adjustments(payloads: Sequence[memoryview], windows: Mapping[int, int]) -> Run | None:
    if len(payloads[0]) != _HEADER_BYTES or (channel := _read_header(payloads[0])[1]) not in windows:
        return None
    count = total = 0
    for payload in payloads:
        if len(payload) != _HEADER_BYTES:
            break
        msg, recipient, amount = _read_header(payload)
        if msg != MSG_CHANNEL_WINDOW_ADJUST or recipient != channel or total + amount > LARGEST_WINDOW:
            break
        count += 1
        total += amount
    return Message(TWO_NUMBERS.pack(channel, total)), count, _HEADER_BYTES
