"""Sealed bytes on their way to the socket.

The reader must never block in a write: a relay that cannot deliver to us stops taking from us, and neither
would move again. So what it cannot write at once, a short-lived thread writes for it.
"""

import _thread
import fcntl
import socket
import sys
import threading
from collections import deque
from typing import TYPE_CHECKING

from paramiko import SSHException
from paramiko.packet import Packetizer

from rvtee.weaving.errors import is_timeout

if TYPE_CHECKING:
    from rvtee.weaving.connection import Connection

_SIOCOUTQNSD = 0x894B  # Linux: bytes that a TCP socket has yet to send


class Wire:
    def __init__(self, connection: "Connection") -> None:
        # Each entry is some bytes, and the counts of those that were written so far.
        self.backlog: deque[tuple[bytes | memoryview, list[int]]] = deque()
        self.broken = False
        self.writer_thread: int | None = None
        self._connection = connection
        self._packetizer = packetizer = connection.transport.packetizer
        self._write_all = packetizer.write_all
        self._lock = threading.Lock()
        sock = connection.transport.sock
        is_plain = isinstance(sock, socket.socket) and type(packetizer).write_all is Packetizer.write_all
        self._socket: socket.socket | None = sock if is_plain else None

    def put(self, data: bytes | memoryview) -> None:
        self.backlog.append((data, []))

    def flush(self) -> None:
        """Returns once all that was put before is written, or `broken`."""
        try:
            with self._lock:
                self._write(patiently=True)
        finally:
            self.nudge()

    def nudge(self) -> None:
        """Sees to it that the backlog is written. Whoever holds the lock looks again after letting go."""
        while self.backlog and self._lock.acquire(False):
            handed_over = False
            try:
                if self._socket is None or not self._write(patiently=False):
                    handed_over = self._hand_over()
            finally:
                if not handed_over:
                    self._lock.release()
            if handed_over:
                return

    def unsent(self) -> bool:
        """Whether closing now could lose bytes, here or in the kernel."""
        sock = self._socket
        if self.backlog or sock is None or sock.family == socket.AF_UNIX:
            return bool(self.backlog)
        return int.from_bytes(fcntl.ioctl(sock, _SIOCOUTQNSD, bytes(4)), sys.byteorder) > 0

    def _hand_over(self) -> bool:
        try:
            # Unlike Thread.start, this takes no lock and does not wait, so a finalizer may call it.
            _thread.start_new_thread(self._write_in_background, ())
        except RuntimeError:  # No thread is to be had, as at exit.
            self._write(patiently=True)
            return False
        return True

    def _write_in_background(self) -> None:
        try:
            while True:
                self._write(patiently=True)
                self._lock.release()
                if not self.backlog or not self._lock.acquire(False):
                    return
        except BaseException:
            self._lock.release()
            raise

    def _write(self, patiently: bool) -> bool:
        """Without patience it gives up, and returns false, as soon as the socket takes less than all."""
        self.writer_thread = threading.get_ident()
        try:
            while self.backlog and not self.broken:
                data, counts = self.backlog[0]
                if self._socket is None:
                    self._write_whole(bytes(data))
                elif not self._write_to_socket(self._socket, memoryview(data), counts, patiently):
                    return False
                self.backlog.popleft()
        except EOFError:
            # The reader may still have good data to deliver, and it will find the end by itself.
            self.broken = True
        except SSHException as error:
            self.broken = True
            self._connection.fail(error)
        finally:
            self.writer_thread = None
            if self.broken:
                self.backlog.clear()
        return True

    def _write_to_socket(
        self, sock: socket.socket, data: memoryview, counts: list[int], patiently: bool
    ) -> bool:
        first = True
        while (done := sum(counts)) < len(data):
            if not (first or patiently):
                return False
            first = False
            try:
                # No bytecode runs between the write and noting its count, so KeyboardInterrupt cannot either.
                counts.extend(map(sock.send, [data[done:]]))
            except OSError as error:
                if self._packetizer.closed or not is_timeout(error):
                    raise EOFError from error
        return True

    def _write_whole(self, data: bytes) -> None:
        try:
            self._write_all(data)
        except (EOFError, SSHException):
            raise
        except BaseException:
            # Part of a packet may have gone, so nothing can follow it.
            self.broken = True
            self._connection.fail(SSHException("A write to the connection was interrupted"))
            raise
