"""Channels of a hardened connection. Data, EOF and CLOSE are queued under the channel's lock.

Paramiko sends them after letting go of it, so data can follow a CLOSE, and reach whichever channel the server
has given that number to since.
"""

import struct
from typing import TYPE_CHECKING, Any

from paramiko import Channel, Message
from paramiko.common import DEFAULT_WINDOW_SIZE

from rvtee.weaving.errors import ConnectionLost
from rvtee.weaving.harden.pipe import ChunkPipe
from rvtee.weaving.loom import Advice, Proceed, connection_of

if TYPE_CHECKING:
    from rvtee.weaving.harden.outbox import Outbox

# With its headers it fills one batch of the soft device.
_SEND_BYTES = 16 << 15
# Servers disagree on whether their packet limit counts the headers, so Paramiko leaves this much room.
_HEADER_ROOM = 64
_LENGTH = struct.Struct(">I")


def outbox_of(channel: Any) -> "Outbox | None":
    connection = connection_of(getattr(channel, "transport", None))
    return connection.outbox if connection is not None else None


def _set_transport(proceed: Proceed, channel: Any, transport: Any) -> None:
    proceed(channel, transport)
    if outbox := outbox_of(channel):
        channel.in_buffer = ChunkPipe(outbox.hurry_reader)
        channel.in_stderr_buffer = ChunkPipe(outbox.hurry_reader)


def _set_remote_channel(proceed: Proceed, channel: Any, number: int, window: int, largest: int) -> None:
    proceed(channel, number, window, largest)
    if outbox_of(channel) and 0 < largest < channel.out_max_packet_size - _HEADER_ROOM:
        # Paramiko rounds a small limit up to 4096, and then breaks it.
        channel.out_max_packet_size = largest + _HEADER_ROOM


def _check_add_window(proceed: Proceed, channel: Any, count: int) -> int:
    """Once a program has read a whole default window, doubles it, so that adjustments can be few."""
    granted: int = proceed(channel, count)
    if granted and channel.in_window_size == DEFAULT_WINDOW_SIZE and outbox_of(channel):
        with channel.lock:
            channel._rvtee_read = getattr(channel, "_rvtee_read", 0) + granted
            if channel._rvtee_read >= channel.in_window_size == DEFAULT_WINDOW_SIZE:
                channel.in_window_size *= 2
                channel.in_window_threshold = channel.in_window_size // 4
                granted += DEFAULT_WINDOW_SIZE
    return granted


def _send(proceed: Proceed, channel: Any, data: Any, header: Message) -> Any:
    outbox = outbox_of(channel)
    if outbox is None:
        return proceed(channel, data, header)
    prefix = header.asbytes()
    if not isinstance(data, str):
        return _send_bytes(channel, outbox, prefix, memoryview(data).cast("B"))
    # The caller counts characters, and the window counts bytes.
    text = data[:_SEND_BYTES]
    encoded = memoryview(text.encode())
    sent = _send_bytes(channel, outbox, prefix, encoded)
    while sent < len(encoded) and encoded[sent] & 0xC0 == 0x80:
        if not _send_bytes(channel, outbox, prefix, encoded[sent : sent + 1]):
            break
        sent += 1
    return len(bytes(encoded[:sent]).decode(errors="ignore"))


def _send_bytes(channel: Any, outbox: "Outbox", prefix: bytes, data: memoryview) -> int:
    with channel.lock:
        if channel.closed:
            raise OSError("Socket is closed")
        # This waits for the window, and takes the first packet's share of it.
        size: int = channel._wait_for_send_window(len(data))
        if not size:
            return 0
        header = prefix + _LENGTH.pack(size)
        if size == len(data):
            outbox.queue.append(header + data)
        else:
            more = max(0, min(min(len(data), _SEND_BYTES) - size, channel.out_window_size))
            channel.out_window_size -= more
            data = data[: size + more]
            whole = len(data) - len(data) % size
            outbox.queue.extend([header + data[start : start + size] for start in range(0, whole, size)])
            if rest := data[whole:]:
                outbox.queue.append(prefix + _LENGTH.pack(len(rest)) + rest)
    outbox.flush()
    # The next send needs more window. And a program that has taken `fileno()` waits where we cannot see.
    if not channel.out_window_size or channel._pipe is not None:
        outbox.hurry_reader()
    return len(data)


def _sendall(method: str) -> Any:
    def sendall(proceed: Proceed, channel: Any, s: Any) -> None:
        if outbox_of(channel) is None or not s:
            proceed(channel, s)
            return
        # Slicing bytes would copy the whole rest for each packet.
        rest = memoryview(s.encode() if isinstance(s, str) else s).cast("B")
        send = getattr(channel, method)
        while rest:
            if not (sent := send(rest)):
                raise ConnectionLost("Socket is closed")
            rest = rest[sent:]

    return sendall


def _send_eof(proceed: Proceed, channel: Any) -> Any:
    message = proceed(channel)
    if message is None or (outbox := outbox_of(channel)) is None:
        return message
    outbox.queue.append(message.asbytes())
    # A sender that waits for the window would never learn that it must stop.
    channel.out_buffer_cv.notify_all()
    return None


def _close_internal(proceed: Proceed, channel: Any) -> Any:
    messages = proceed(channel)
    if (outbox := outbox_of(channel)) is None:
        return messages
    outbox.queue.extend(message.asbytes() for message in messages if message is not None)
    return None, None


def _then_nudge(proceed: Proceed, channel: Any, *args: Any, **kwargs: Any) -> None:
    proceed(channel, *args, **kwargs)
    if (outbox := outbox_of(channel)) is not None and outbox.queue:
        outbox.nudge()


ADVICE = [
    Advice(Channel, "_set_transport", _set_transport),
    Advice(Channel, "_set_remote_channel", _set_remote_channel),
    Advice(Channel, "_check_add_window", _check_add_window),
    Advice(Channel, "_send", _send),
    Advice(Channel, "sendall", _sendall("send")),
    Advice(Channel, "sendall_stderr", _sendall("send_stderr")),
    Advice(Channel, "_send_eof", _send_eof),
    Advice(Channel, "_close_internal", _close_internal),
    Advice(Channel, "close", _then_nudge),
    Advice(Channel, "shutdown", _then_nudge),
]
