"""The one way out of a hardened connection. Messages leave in the order in which they were queued.

Queueing never blocks, and the reader never waits for a key exchange, as only it can finish one. Whichever
thread holds the lock writes for all, in batches.
"""

import contextlib
import fcntl
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from paramiko import Message, SSHException

from rvtee.properties import messages as numbers
from rvtee.weaving.errors import ConnectionLost, PeerFault
from rvtee.weaving.failures import HOUSEKEEPING, raise_failure
from rvtee.weaving.harden.ledger import Ledger

if TYPE_CHECKING:
    from rvtee.weaving.connection import Connection

BATCH_BYTES = 1 << 18
_MOST_HELD_REPLIES = 1 << 16
_CLOSING_SECONDS = 2.0
_POLL_SECONDS = 0.1
_SIOCOUTQNSD = 0x894B  # Linux: bytes that a TCP socket has yet to send
_PART_OF_EXCHANGE = frozenset([numbers.UNIMPLEMENTED, *range(numbers.NEWKEYS, numbers.USERAUTH_REQUEST)])


class Outbox:
    def __init__(self, connection: "Connection", ledger: Ledger) -> None:
        self.queue: deque[bytes] = deque()
        self.reader_thread: int | None = None
        self.check_deadline: Callable[[], None] = lambda: None
        self._connection = connection
        self._ledger = ledger
        self._transport = transport = connection.transport
        self._lock = threading.Lock()
        self._writer_thread: int | None = None
        self._reader_waits = False
        self._kexinit: bytes | None = None
        self._holding = True
        self._released = threading.Event()
        self._waiters: set[int] = set()
        self._shut = False
        self._lost = False  # whether a queued message will never be written
        self._send_message = transport._send_message
        transport._send_message = self._send
        transport._send_user_message = self._send_for_user
        if connection.device_packetizer is not None:
            connection.device_packetizer.on_stall = self._stalled

    def is_writer(self) -> bool:
        return self._writer_thread == threading.get_ident()

    def flush(self) -> None:
        """Returns once all that this thread queued is written. The reader and finalizers only nudge."""
        me = threading.get_ident()
        if me in (self.reader_thread, self._writer_thread, self._connection.recorder.busy_thread):
            self.nudge()
            return
        while True:
            with self._lock:
                self._drain()
                written = not self.queue
            # An end that came after the write is for the next call to report: the answer may be here already.
            if self._lost:
                raise self._connection.error() or ConnectionLost("Socket is closed")
            if written:
                self.nudge()
                return
            if self._holding:
                self._await_release(me)

    def nudge(self) -> None:
        """Writes what may go now, unless another thread is at it: that one looks again when it is done."""
        while self._kexinit is not None or (self.queue and not self._holding):
            # A finalizer may interrupt this very thread in the middle of an event.
            if self._connection.recorder.busy_thread == threading.get_ident() or not self._lock.acquire(
                False
            ):
                return
            try:
                self._drain()
            finally:
                self._lock.release()

    def send_at_once(self, payload: bytes | None = None) -> None:
        """For the reader, and for what may cross a key exchange. A waiting KEXINIT goes first."""
        self._reader_waits = True
        with self._lock:
            self._reader_waits = False
            self._drain(payload)
        self.nudge()

    def release(self) -> None:
        """An exchange has ended."""
        self._holding = False
        self._released.set()
        # A backlog of data is better written by its owners, while the reader reads.
        if not self._waiters:
            self.nudge()

    def disconnect(self, payload: bytes | None = None) -> None:
        """Sends the last message if that can be done promptly. Nothing is sent afterwards."""
        if payload is None:
            self._shut = True
        # Taking the lock also lets a write that is under way finish.
        if self._lock.acquire(timeout=_POLL_SECONDS):
            try:
                self._discard()
                self._drain(payload)
                self._shut = True
            finally:
                self._lock.release()
        self._shut = True
        self._released.set()

    def finish(self) -> None:
        """Gives what was sent a moment to reach the server, as closing may make the kernel discard it."""
        if threading.get_ident() in (self.reader_thread, self._writer_thread):
            return
        deadline = time.monotonic() + _CLOSING_SECONDS
        with contextlib.suppress(SSHException, OSError, ValueError):
            while self._transport.active and not self._shut and time.monotonic() < deadline:
                self.nudge()
                # After a failure the reader has a DISCONNECT to send, and then it shuts us.
                pending = self._connection.failure or (self.queue and self._transport.initial_kex_done)
                if not pending and not self._unsent_bytes():
                    return
                time.sleep(0.001)

    def _unsent_bytes(self) -> int:
        sock = self._transport.sock
        if not isinstance(sock, socket.socket) or sock.family == socket.AF_UNIX:
            return 0
        return int.from_bytes(fcntl.ioctl(sock, _SIOCOUTQNSD, bytes(4)), sys.byteorder)

    def _send(self, message: Message) -> None:
        payload = message.asbytes()
        if payload[0] in _PART_OF_EXCHANGE:
            self.send_at_once(payload)
        elif payload[0] == numbers.DISCONNECT:
            self.disconnect(payload)
        else:
            if payload[0] == numbers.KEXINIT:
                self._kexinit = payload
            else:
                self._enqueue(payload)
            self.nudge()

    def _send_for_user(self, message: Message) -> None:
        payload = message.asbytes()
        if not self._transport.active:
            raise_failure(self._connection)
            return
        if payload[0] < numbers.USERAUTH_REQUEST and payload[0] != numbers.IGNORE:
            self._send(message)
            return
        self._enqueue(payload)
        if payload[0] in HOUSEKEEPING:
            self.nudge()
        else:
            self.flush()

    def _enqueue(self, payload: bytes) -> None:
        if len(self.queue) > _MOST_HELD_REPLIES and threading.get_ident() == self.reader_thread:
            raise PeerFault("The server keeps sending requests, and takes no replies")
        self.queue.append(payload)

    def _await_release(self, me: int) -> None:
        self._waiters.add(me)
        try:
            while self._holding and not self._shut and not self._released.wait(_POLL_SECONDS):
                if not self._transport.active:
                    self._shut = True
                self.check_deadline()
        except SSHException as error:
            self._connection.fail(error)
            raise
        finally:
            self._waiters.discard(me)

    def _stalled(self, seconds: float) -> None:
        # While the reader is free it can tell a slow server from a dead one. Now it cannot.
        reader_is_stuck = self._reader_waits or self._writer_thread == self.reader_thread
        patience = _POLL_SECONDS if self._connection.failure else self._transport.clear_to_send_timeout
        if reader_is_stuck and seconds > patience:
            self._connection.fail(
                PeerFault(f"Timed out: the server has taken no data for {patience} seconds")
            )

    def _drain(self, urgent: bytes | None = None) -> None:
        self._writer_thread = threading.get_ident()
        queue = self.queue
        try:
            while not self._shut:
                if self._connection.failure is not None:
                    self._discard()
                if self._kexinit is not None:
                    self._released.clear()
                    self._holding = True
                    kexinit, self._kexinit = self._kexinit, None
                    self._write([kexinit])
                elif urgent is not None:
                    self._write([urgent])
                    return
                elif queue and not self._holding:
                    self._write(self._take_batch())
                else:
                    return
        except EOFError:
            # The reader may still have good data to deliver, and it will find the end by itself.
            self._shut = self._lost = True
        except SSHException as error:
            self._shut = self._lost = True
            self._connection.fail(error)
        except BaseException:
            # Such as KeyboardInterrupt. Part of a packet may be on the wire, so nothing can follow it.
            self._shut = self._lost = True
            self._connection.fail(SSHException("A write to the connection was interrupted"))
            raise
        finally:
            self._writer_thread = None
            if self._shut:
                self._discard()

    def _discard(self) -> None:
        self._kexinit = None
        while self.queue:
            self._lost = True
            self.queue.popleft()

    def _take_batch(self) -> list[bytes]:
        batch = []
        size = 0
        queue = self.queue
        while queue and size < BATCH_BYTES:
            payload = queue.popleft()
            # Data is queued under its channel's lock, so it cannot follow a CLOSE.
            if payload[0] == numbers.CHANNEL_DATA or self._ledger.admit_outbound(payload):
                batch.append(payload)
                size += len(payload)
        return batch

    def _write(self, batch: list[bytes]) -> None:
        packetizer = self._connection.device_packetizer
        if packetizer is not None and (len(batch) > 1 or (batch and batch[0][0] == numbers.CHANNEL_DATA)):
            packetizer.send_payloads(batch)
        else:
            for payload in batch:
                self._send_message(Message(payload))
