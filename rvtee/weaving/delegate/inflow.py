"""The bytes that were read from the socket and are not yet opened."""

import socket
import time
from typing import Any

from paramiko import Channel

from rvtee.weaving.delegate.upload_pause import UploadPause

# The buffer grows while the socket keeps filling it, so that an idle connection waits on a small one.
_SMALLEST = 1 << 14
_LARGEST = 1 << 19
# In a fast stream, a moment's wait lets a batch gather. Each batch costs two context switches and the GIL.
_FAST_STREAM = range(1 << 16, 3 << 17)
_GATHER_SECONDS = 0.0003


class Inflow:
    def __init__(self, sock: Any, upload_pause: UploadPause, acknowledge: bool) -> None:
        self.pending = memoryview(b"")
        self._sock = sock
        self._buffer = memoryview(bytearray(_SMALLEST))
        self._last_read = 0
        self._was_filled = False
        self._upload_pause = upload_pause
        # Other kinds of socket, ProxyCommand among them, wait until they have all that was asked for.
        self._reads_ahead = isinstance(sock, socket.socket | Channel)
        self._reads_in_place = getattr(type(sock), "recv", None) is socket.socket.recv
        self._acknowledges = acknowledge and isinstance(sock, socket.socket)

    def read(self, need: int) -> bool:
        """Reads once, towards `need` pending bytes. False at the end of the stream."""
        kept = len(self.pending)
        size = max(need, min(4 * len(self._buffer), _LARGEST) if self._was_filled else 0)
        if size > len(self._buffer):
            self._buffer = memoryview(bytearray(size))
        elif self._last_read in _FAST_STREAM and not self._was_filled:
            time.sleep(_GATHER_SECONDS)
        elif self._upload_pause.due and not kept:
            self._upload_pause.take()
        buffer = self._buffer
        buffer[:kept] = self.pending
        self.pending, self._last_read, self._was_filled = buffer[:kept], 0, False
        if self._reads_in_place:
            count = self._sock.recv_into(buffer[kept:])
        else:
            chunk = self._sock.recv((len(buffer) if self._reads_ahead else need) - kept)
            count = len(chunk)
            buffer[kept : kept + count] = chunk
        if self._acknowledges:
            self._acknowledge()
        self.pending = buffer[: kept + count]
        self._last_read, self._was_filled = count, kept + count == len(buffer)
        return bool(count)

    def _acknowledge(self) -> None:
        """Nagle's algorithm in the server would wait 40 ms for our delayed ACK. The option does not last."""
        try:
            self._sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        except OSError:  # It is not TCP, or it has been closed.
            self._acknowledges = False

    def rest(self) -> None:
        """The connection is idle."""
        if not self.pending and len(self._buffer) > _SMALLEST:
            self._buffer = memoryview(bytearray(_SMALLEST))
            self.pending = self._buffer[:0]
