"""The one way out of a hardened connection. Messages leave in the order in which they were queued.

Queueing never blocks, and the reader never waits for a key exchange, as only it can finish one. Whichever
thread holds the lock seals for all, in batches, and that never waits for the socket.
"""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from paramiko import Message, SSHException

from rvtee.properties import messages as numbers
from rvtee.weaving.errors import ConnectionLost, PeerFault
from rvtee.weaving.failures import HOUSEKEEPING, raise_failure
from rvtee.weaving.harden.interrupts import uninterrupted
from rvtee.weaving.harden.ledger import Ledger
from rvtee.weaving.harden.wire import Wire
from rvtee.weaving.loom import substitute
from rvtee.weaving.messages import DATA_HEADER

if TYPE_CHECKING:
    from rvtee.weaving.connection import Connection

BATCH_BYTES = 16 << 15
# How often a thread that waits for the reader looks whether the connection still stands.
POLL_SECONDS = 0.1
_MOST_HELD_REPLIES = 1 << 16
_CLOSING_SECONDS = 2.0
_PART_OF_EXCHANGE = frozenset([numbers.UNIMPLEMENTED, *range(numbers.NEWKEYS, numbers.USERAUTH_REQUEST)])


class Outbox:
    def __init__(self, connection: "Connection", ledger: Ledger) -> None:
        self.queue: deque[bytes] = deque()
        self.reader_thread: int | None = None
        self.check_deadline: Callable[[], None] = lambda: None
        # For a thread that needs the server's next message: the reader may be letting a batch gather.
        packetizer = connection.device_packetizer
        self.hurry_reader: Callable[[], None] = packetizer.upload_pause.end if packetizer else lambda: None
        self._connection = connection
        self._ledger = ledger
        self._transport = transport = connection.transport
        self._wire = Wire(connection)
        self._lock = threading.Lock()
        self._main_thread = threading.main_thread().ident
        self._sealer_thread: int | None = None
        self._kexinit: bytes | None = None
        self._holding = True
        self._released = threading.Event()
        self._shut = False
        self._lost = False  # whether a queued message will never be written
        self._send_message = transport._send_message
        transport._send_message = self._send
        transport.packetizer.write_all = self._write_all
        substitute(transport, "_send_user_message", self._send_for_user)

    def is_sealing(self) -> bool:
        return self._sealer_thread == threading.get_ident()

    def flush(self) -> None:
        """Returns once all that this thread queued is written. The reader and finalizers only nudge."""
        if not self._may_wait():
            self.nudge()
            return
        while True:
            with self._lock:
                self._seal()
                sealed = not self.queue
            self._wire.flush()
            # An end that came after the write is for the next call to report: the answer may be here already.
            if self._lost or self._wire.broken:
                raise self._cause_of_loss()
            if sealed:
                self.nudge()
                return
            self._await_release()

    def nudge(self) -> None:
        """Sends what may go now, unless another thread is at it: that one looks again when it is done."""
        # A finalizer may interrupt this very thread in the middle of an event.
        while (
            (self._kexinit is not None or (self.queue and not self._holding))
            and self._connection.recorder.busy_thread != threading.get_ident()
            and self._lock.acquire(False)
        ):
            try:
                self._seal()
            finally:
                self._lock.release()
        if self._wire.backlog:
            self._wire.nudge()

    def send_at_once(self, payload: bytes | None = None) -> None:
        """For the reader, and for what may cross a key exchange. A waiting KEXINIT goes first."""
        self._refuse_flood()
        with self._lock:
            self._seal(payload)
        self.nudge()

    def release(self) -> None:
        """An exchange has ended."""
        self._holding = False
        self._released.set()
        self.nudge()

    def disconnect(self, payload: bytes | None = None) -> None:
        """Sends the last message if that can be done promptly. Nothing is sealed afterwards."""
        if payload is None:
            self._shut = True
        # Taking the lock also lets a batch that is being sealed finish.
        if self._lock.acquire(timeout=_CLOSING_SECONDS):
            try:
                self._discard()
                self._seal(payload)
                self._shut = True
            finally:
                self._lock.release()
        self._shut = True
        self._released.set()
        self._await(lambda: not self._wire.backlog, POLL_SECONDS)

    def finish(self) -> None:
        """Gives what was sent a moment to reach the server, as closing may make the kernel discard it."""

        def is_done() -> bool:
            if not self._transport.active or self._wire.broken:
                return True
            # After a failure the reader has a DISCONNECT to send, and then it shuts us.
            unsealed = self._connection.failure or (self.queue and self._transport.initial_kex_done)
            return not self._wire.backlog if self._shut else not unsealed and not self._wire.unsent()

        if self._may_wait():
            with contextlib.suppress(SSHException, OSError, ValueError):
                self._await(is_done, _CLOSING_SECONDS)

    def _cause_of_loss(self) -> SSHException:
        """A write can fail before the reader has come to the server's reason for leaving."""
        self.hurry_reader()
        self._await(lambda: bool(self._connection.failure) or not self._transport.active, _CLOSING_SECONDS)
        return self._connection.error() or ConnectionLost("Socket is closed")

    def _await(self, condition: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        self.nudge()
        while not condition() and time.monotonic() < deadline:
            time.sleep(0.001)

    def _may_wait(self) -> bool:
        return threading.get_ident() not in (
            self.reader_thread,
            self._sealer_thread,
            self._wire.writer_thread,
            self._connection.recorder.busy_thread,
        )

    def _write_all(self, data: bytes | memoryview) -> None:
        self._wire.put(data)
        # The identification line, and whatever a program hands to the packetizer itself.
        if not self.is_sealing():
            if self._may_wait():
                self._wire.flush()
            else:
                self._wire.nudge()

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
                self._refuse_flood()
                self.queue.append(payload)
            self.nudge()

    def _send_for_user(self, data: Message) -> None:
        payload = data.asbytes()
        if not self._transport.active:
            raise_failure(self._connection)
            return
        if payload[0] < numbers.USERAUTH_REQUEST and payload[0] != numbers.IGNORE:
            self._send(data)
            return
        self._refuse_flood()
        self.queue.append(payload)
        if payload[0] in HOUSEKEEPING:
            self.nudge()
        else:
            self.flush()

    def _refuse_flood(self) -> None:
        waiting = len(self.queue) + len(self._wire.backlog)
        if waiting > _MOST_HELD_REPLIES and threading.get_ident() == self.reader_thread:
            raise PeerFault("The server keeps sending requests, and takes no replies")

    def _await_release(self) -> None:
        try:
            while self._holding and not self._shut and not self._released.wait(POLL_SECONDS):
                if not self._transport.active:
                    self._shut = True
                self.check_deadline()
        except SSHException as error:
            self._connection.fail(error)
            raise

    def _seal(self, urgent: bytes | None = None) -> None:
        if threading.get_ident() == self._main_thread:
            uninterrupted(self._drain, urgent)
        else:
            self._drain(urgent)

    def _drain(self, urgent: bytes | None) -> None:
        self._sealer_thread = threading.get_ident()
        try:
            while not self._shut:
                if self._connection.failure is not None or self._wire.broken:
                    self._discard()
                if self._kexinit is not None:
                    self._released.clear()
                    self._holding = True
                    kexinit, self._kexinit = self._kexinit, None
                    self._hand_to_packetizer([kexinit])
                elif urgent is not None:
                    self._hand_to_packetizer([urgent])
                    return
                elif self.queue and not self._holding:
                    self._hand_to_packetizer(self._take_batch())
                else:
                    return
        except EOFError:
            self._shut = self._lost = True
        except SSHException as error:
            self._shut = self._lost = True
            self._connection.fail(error)
        except BaseException:
            # A packet may have its sequence number and never be written, so nothing can follow it.
            self._shut = self._lost = True
            self._connection.fail(SSHException("A write to the connection was interrupted"))
            raise
        finally:
            self._sealer_thread = None
            if self._shut:
                self._discard()

    def _discard(self) -> None:
        self._kexinit = None
        while self.queue:
            self._lost = True
            self.queue.popleft()

    def _take_batch(self) -> list[bytes]:
        batch = []
        room = BATCH_BYTES
        queue = self.queue
        while queue and room > 0:
            payload = queue.popleft()
            # Data is queued under its channel's lock, so it cannot follow a CLOSE.
            if payload[0] == numbers.CHANNEL_DATA or self._ledger.admit_outbound(payload):
                batch.append(payload)
                room -= len(payload) - DATA_HEADER.size
        return batch

    def _hand_to_packetizer(self, batch: list[bytes]) -> None:
        packetizer = self._connection.device_packetizer
        if packetizer is not None and batch and (batch[0][0] == numbers.CHANNEL_DATA or len(batch) > 1):
            packetizer.send_payloads(batch)
        else:
            for payload in batch:
                self._send_message(Message(payload))
