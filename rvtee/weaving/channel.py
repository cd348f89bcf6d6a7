"""Channels of a session. Data, EOF and CLOSE are handed over under the channel's lock.

Paramiko sends them after letting go of it, so data could follow a CLOSE, and reach whichever channel the
server has given that number to since. `out_window_size` only tells a sender how much to hand over: the
session keeps the window.
"""

import functools
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING

from paramiko import Channel, Message, SSHClient
from paramiko.common import DEFAULT_WINDOW_SIZE, MSG_CHANNEL_EXTENDED_DATA

from rvtee.weaving import surface
from rvtee.weaving.advice import Advice, Proceed
from rvtee.weaving.errors import ConnectionLost, RequestTimeout
from rvtee.weaving.failures import raise_if_cut
from rvtee.weaving.lookup import connection_of, session_of
from rvtee.weaving.pipe import ChunkPipe, StatusEvent, Streams
from rvtee.weaving.waits import Receipt, Waiters

if TYPE_CHECKING:
    from rvtee.weaving.transport import SessionConnection

_PACKET_BYTES, _LONGEST_WRITE = 1 << 15, 1 << 21
# Programs poll with shorter timeouts than any server could keep.
_LEAST_PATIENCE = 1.0
_command_timeout: ContextVar[float | None] = ContextVar("rvtee_command_timeout", default=None)
_STOCK_SENDS = (Channel.send, Channel.send_stderr)


def _set_window(proceed: Proceed, channel: surface.Channel, window: int, largest_packet: int) -> None:
    proceed(channel, window, largest_packet)
    if connection := session_of(channel):
        # It must not hold the channel, which closes when the program drops it.
        streams = Streams(window, functools.partial(connection.give_back, channel.chanid))
        # A size that the program chose is another object, even where it is the same number.
        streams.may_grow = window is DEFAULT_WINDOW_SIZE
        channel.in_buffer = ChunkPipe(streams, streams.stdout)
        channel.in_stderr_buffer = ChunkPipe(streams, streams.stderr)
        channel.status_event = StatusEvent(streams)


def _check_add_window(proceed: Proceed, channel: surface.Channel, count: int) -> object:
    if not (isinstance(channel.in_buffer, ChunkPipe) and (connection := session_of(channel))):
        return proceed(channel, count)
    count = channel.in_buffer.streams.to_give_back(count)
    # Paramiko's own takes the lock ahead of its `try`, where an interrupt would leave it held.
    with channel.lock:
        if channel.closed or channel.eof_received or not channel.active:
            return 0
        channel.in_window_sofar += count
        if channel.in_window_sofar <= channel.in_window_threshold:
            return 0
        consumed, channel.in_window_sofar = channel.in_window_sofar, 0
    connection.consumed(channel, channel.in_buffer.streams, consumed)
    return 0


def _recv_exit_status(proceed: Proceed, channel: surface.Channel) -> object:
    # A channel's timeout does not bound this: programs set it for reads, and then wait for a long command.
    if isinstance(channel.status_event, StatusEvent):
        channel.status_event.await_status()
    return proceed(channel)


def _exit_status_ready(proceed: Proceed, channel: surface.Channel) -> object:
    if isinstance(channel.status_event, StatusEvent):
        channel.status_event.streams.poll()
    return proceed(channel)


def _patience(channel: surface.Channel) -> float | None:
    """The channel's timeout, where the wait is for more than the bytes that have come."""
    return None if channel.timeout is None else max(channel.timeout, _LEAST_PATIENCE)


def _wait_for_event(proceed: Proceed, channel: surface.Channel) -> None:
    if connection := session_of(channel):
        # A channel that does not block has no timeout to keep.
        seconds = (channel.timeout and _patience(channel)) or _command_timeout.get()
        seconds = seconds or connection.transport.channel_timeout
        if not channel.event.wait(seconds and min(seconds, threading.TIMEOUT_MAX)):
            channel.close()  # A late answer would be taken for the next request's.
            raise RequestTimeout(f"The server did not answer a channel request within {seconds} seconds")
    proceed(channel)


def _exec_command(proceed: Proceed, client: SSHClient, /, *args: object, **kwargs: float | None) -> object:
    """Paramiko asks for the terminal before it gives the channel its timeout."""
    timeout = args[2] if len(args) > 2 else kwargs.get("timeout")
    token = _command_timeout.set(
        max(timeout, _LEAST_PATIENCE) if isinstance(timeout, int | float) and timeout else None
    )
    try:
        return proceed(client, *args, **kwargs)
    finally:
        _command_timeout.reset(token)


def _send(proceed: Proceed, channel: surface.Channel, data: str | bytes, header: Message) -> object:
    if (connection := session_of(channel)) is None:
        return proceed(channel, data, header)
    stream = int(header.asbytes()[0] == MSG_CHANNEL_EXTENDED_DATA)
    if not isinstance(data, str):
        return _send_bytes(connection, channel, stream, memoryview(data).cast("B"))
    # The caller counts characters, and the window counts bytes.
    encoded = memoryview(data[: _LONGEST_WRITE // 4].encode())
    sent = _send_bytes(connection, channel, stream, encoded)
    while sent < len(encoded) and encoded[sent] & 0xC0 == 0x80:
        if not _send_bytes(connection, channel, stream, encoded[sent : sent + 1]):
            break
        sent += 1
    return len(bytes(encoded[:sent]).decode(errors="ignore"))


class _Senders(threading.Condition):
    """Paramiko notifies it when the window opens or the channel closes. It passes that on to `waiters`."""

    def __init__(self, lock: threading.Lock) -> None:
        super().__init__(lock)
        self.waiters = Waiters()

    def notify_all(self) -> None:
        super().notify_all()
        self.waiters.wake()


def _senders_of(channel: surface.Channel) -> Waiters:
    with channel.lock:
        if not isinstance(channel.out_buffer_cv, _Senders):
            channel.out_buffer_cv = _Senders(channel.lock)
        return channel.out_buffer_cv.waiters


def _await_last_write(connection: "SessionConnection", channel: surface.Channel, wait: bool = True) -> None:
    if receipt := vars(channel).get("_rvtee_stalled"):
        if not connection.confirm(receipt, channel.timeout if wait else 0):
            raise TimeoutError
        vars(channel)["_rvtee_stalled"] = None


def _send_bytes(
    connection: "SessionConnection",
    channel: surface.Channel,
    stream: int,
    data: memoryview,
    whole: bool = False,
) -> int:
    """With `whole` it takes data past the window too, for the session to send as that opens."""
    _await_last_write(connection, channel)
    if channel.closed:
        raise OSError("Socket is closed")

    def hand_over() -> tuple[int, Receipt | None, bool] | None:
        with channel.lock:
            window, is_over = channel.out_window_size, channel.closed or channel.eof_sent
            if window <= 0 and not is_over:
                return None
            if is_over or not data:
                return 0, None, False
            size = min(len(data), _LONGEST_WRITE if whole else window)
            if size > _PACKET_BYTES and not whole:
                # More than a packet only where that does not make the call block for longer.
                size = min(size, max(_PACKET_BYTES, connection.room()))
            receipt = connection.write(channel, data[:size], stream)
            # Last, as a count that an interrupt left too low would hold later sends back for ever.
            channel.out_window_size -= size
            return size, receipt, size <= window

    if (handed := hand_over() or _senders_of(channel).until(hand_over, channel.timeout)) is None:
        raise TimeoutError
    size, receipt, is_covered = handed
    if receipt is None:
        return 0
    if not (is_covered and connection.may_write_behind(size, receipt)) and not connection.confirm(
        receipt, _patience(channel)
    ):
        # The data is taken, so a caller that was told otherwise would repeat it. The next call times out.
        vars(channel)["_rvtee_stalled"] = receipt
    return 0 if channel.closed and channel.out_window_size < 0 else size


def _sendall(method: str, stream: int) -> Callable[..., None]:
    def sendall(proceed: Proceed, channel: surface.Channel, s: str | bytes) -> None:
        if (connection := session_of(channel)) is None or not s:
            proceed(channel, s)
            return
        # Slicing bytes would copy the whole rest for each packet.
        rest = memoryview(s.encode() if isinstance(s, str) else s).cast("B")
        send = getattr(channel, method)
        # With no timeout to keep, the caller need not wake for each adjustment of the window.
        if channel.timeout is None and getattr(send, "__func__", None) is _STOCK_SENDS[stream]:
            send = functools.partial(_send_bytes, connection, channel, stream, whole=True)
        while rest:
            try:
                sent = send(rest)
            except OSError:
                raise_if_cut(channel)
                raise
            if not sent:
                raise_if_cut(channel)
                raise ConnectionLost("Socket is closed")
            rest = rest[sent:]
        _await_last_write(connection, channel, wait=False)

    return sendall


def _send_eof(proceed: Proceed, channel: surface.Channel) -> Message | None:
    message: Message | None = proceed(channel)
    if message is None or (connection := session_of(channel)) is None:
        return message
    connection.post(message)
    # A sender that waits for the window would never learn that it must stop.
    channel.out_buffer_cv.notify_all()
    return None


def _close_internal(proceed: Proceed, channel: surface.Channel) -> object:
    messages = proceed(channel)
    if (connection := session_of(channel)) is None:
        return messages
    for message in filter(None, messages):
        connection.post(message)
    return None, None


def _log(proceed: Proceed, channel: surface.Channel, level: int, text: str, *args: object) -> None:
    if (connection := connection_of(channel.transport)) and connection.on_log:
        connection.on_log(channel.logger, level, text)
    proceed(channel, level, text, *args)


ADVICE = [
    Advice(Channel, "_set_window", _set_window),
    Advice(Channel, "recv_exit_status", _recv_exit_status),
    Advice(Channel, "exit_status_ready", _exit_status_ready),
    Advice(Channel, "_wait_for_event", _wait_for_event),
    Advice(SSHClient, "exec_command", _exec_command),
    Advice(Channel, "_check_add_window", _check_add_window),
    Advice(Channel, "_send", _send),
    Advice(Channel, "sendall", _sendall("send", 0)),
    Advice(Channel, "sendall_stderr", _sendall("send_stderr", 1)),
    Advice(Channel, "_send_eof", _send_eof),
    Advice(Channel, "_close_internal", _close_internal),
    Advice(Channel, "_log", _log),
]
