"""Gives a session its link, its threads and the time.

Who runs what:

- The program's threads, and so its signal handlers and finalizers, only leave notes. They never enter the
  session or take its lock, so an exception that lands in them at any point leaves the connection sound.
- The connection's own thread reads. It takes each delivery under the lock, and handles it outside. What the
  server's messages set free it writes too, but only as far as the link takes that at once.
- A shared worker applies notes, seals and writes, rings the alarm, and ends the connection.

What may wait: the reader for input, one worker for the link to take bytes, and the program for a `Receipt`.
None of them holds the lock meanwhile. The driver's own threads never wait for a receipt of this connection,
as the program's code may run on them: in a callback, a log handler or a `__del__`.

Locks are taken in this order: the driver's, the recorder's, the device's. The workers' lock and Paramiko's
locks are leaves, in that nothing of ours waits for another lock under them.
"""

import threading
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from math import inf
from typing import Protocol, TypeVar, cast

from rvtee.session.errors import Closed, Ended, UnreadablePacket
from rvtee.session.interfaces import Delivery, Output
from rvtee.session.session import Session
from rvtee.weaving.link import Link
from rvtee.weaving.waits import Flag, Receipt
from rvtee.weaving.workers import Job, Workers

Note = Callable[[Session], object]
_R = TypeVar("_R")

# A write that has taken this long, on a link that takes no more, is stalled. An ending does not wait for it.
_STALL_SECONDS = 0.05
_CLOSING_SECONDS = 2.0

_serving: ContextVar["Driver | None"] = ContextVar("rvtee_driver", default=None)


class Timed(Protocol):
    """Something besides the session that needs the alarm."""

    @property
    def deadline(self) -> float: ...
    def tick(self) -> None: ...


class Driver:
    """`on_end` runs once, on a worker, after the last write and before the program's waits end."""

    def __init__(self, session: Session, link: Link, timed: Timed, on_end: Callable[[], None]) -> None:
        self.session = session  # Outside a note, only its `error` may be read.
        self.link = link
        # The reader sets it while it runs no callback of the program's. It will then apply its own notes.
        self.returns_soon = False
        self.ended = Flag()
        self.gone = Flag()  # The link is closed too, which may come later.
        self._timed, self._on_end = timed, on_end
        self._lock = threading.Lock()
        self._notes: list[Note] = []
        self._receipts: dict[Receipt, None] = {}
        self._workers: Workers | None = None
        self._writer_called = self._writing = self._ending = False
        self._unwritten: Output | None = None
        self._write_began = inf
        self._alarm_at = self._broken_until = inf
        self._drained = Flag()
        self._reader_left = Flag()

    # For the program's threads

    def post(self, note: Note, may_defer: Callable[[], bool] = bool) -> None:
        """Notes are applied in order. None is after the end. With `may_defer`, one awaits the next input."""
        if self.session.error is None:
            self._notes.append(note)
            # It is asked only now, so that any input after its answer finds the note.
            if not ((self.returns_soon and _serving.get() is self) or may_defer()):
                self._call_writer()

    def interrupt(self, note: Note) -> None:
        """The same, but it does not wait for a write that is stalled."""
        self.post(note)
        if self._workers is not None:
            self._workers.submit(self._ring)

    def fail(self, error: Exception) -> None:
        self.interrupt(lambda session: session.fail(error))

    @property
    def may_wait(self) -> bool:
        return _serving.get() is not self

    def wait(self, receipt: Receipt, seconds: float | None = None) -> bool:
        """Whether it was earned. Where it may not wait, it supposes so."""
        if not self.may_wait:
            return True
        try:
            self._receipts[receipt] = None
            if not (receipt.earned or self.ended.is_set()):
                receipt.wait(seconds)
        finally:
            self._receipts.pop(receipt, None)
        return receipt.earned

    @staticmethod
    def close_all(drivers: Sequence["Driver"]) -> None:
        """What is not written by one deadline, which they share, or is on a stalled link, is dropped."""
        deadline = time.monotonic() + _CLOSING_SECONDS
        for driver in drivers:
            driver.interrupt(Session.close)
        running = [driver for driver in drivers if driver._workers is not None and driver.may_wait]
        for driver in running:
            if not driver._await(driver.ended, deadline):
                driver.fail(Closed())
        for driver in running:
            driver.ended.wait(deadline + _CLOSING_SECONDS - time.monotonic())

    def disown(self, error: Exception) -> None:
        """In a forked child, where the other threads are gone and may have left any lock held."""
        self.session.error, self._workers = error, None
        self.ended = self.gone = Flag()
        self.ended.set()
        self.link.disown()

    def _await(self, event: Flag, deadline: float) -> bool:
        for until in (time.monotonic() + 2 * _STALL_SECONDS, deadline):
            if not self._is_stalled():
                event.wait(min(until, deadline) - time.monotonic())
        return event.is_set()

    def _is_stalled(self) -> bool:
        return time.monotonic() - self._write_began > _STALL_SECONDS and self.link.is_full()

    def _call_writer(self) -> None:
        if not self._writer_called and self._workers is not None:
            try:
                self._writer_called = True
                self._workers.submit(self._write)
            except BaseException:  # from a signal handler, perhaps between the two
                self._workers.submit(self._write)
                raise

    # For the connection's thread

    def read(self, workers: Workers, start: Note, loop: Job) -> None:
        """Applies `start`, runs `loop`, which takes deliveries until that raises, and awaits the end."""
        _serving.set(self)
        with self._lock:
            self._workers = workers
            try:
                start(self.session)
            except Exception as error:
                self.session.fail(error)
        try:
            loop()
        except BaseException as error:
            self.fail(error if isinstance(error, Exception) else Closed())
        with self._lock:
            self._advance()
            self._follow_up()
        self._reader_left.set()
        self.ended.wait()

    def call(self, action: Callable[[Session], _R]) -> _R:
        with self._lock:
            try:
                self._advance()
                result = action(self.session)
                if self.session.is_amid_stream:
                    return result  # The reader is back at once, and one write then serves the whole batch.
                # To wake a worker would cost more than the write.
                writes = self.session.has_output and not self._writing and self._take_output()
            except BaseException:
                self._follow_up()
                raise
            self._follow_up()
        if writes:
            self._put_on_link(patient=False)
            with self._lock:
                self._writing = self._writer_called = False
                self._follow_up()
        return result

    def receive(self) -> Delivery:
        """Blocks until there is a delivery. Raises the session's error."""
        self.returns_soon = False
        is_idle = not (self._notes or self._unwritten) and self.session.listen()
        delivery = None if is_idle else self.call(Session.receive)
        while delivery is None:
            self._notes.append(self._read_input())
            delivery = self.call(Session.receive)
        return delivery

    def _read_input(self) -> Note:
        try:
            count = self.link.read_into(*self.session.space())
        except OSError as error:
            trouble = str(error.strerror or error)
            return lambda session: session.end_input(trouble)
        except EOFError:
            count = 0
        return (lambda session: session.fill(count)) if count else Session.end_input

    # Under the lock

    def _advance(self) -> None:
        session, notes, now = self.session, self._notes, time.monotonic()
        try:
            if now < self._alarm_at:
                session.now = now
            else:
                session.tick(now, self.link.delivered)
            while notes:
                notes.pop(0)(session)
            if now >= self._broken_until:
                raise Ended("The connection was lost: it takes no more data", by_network=True)
        except Exception as error:
            session.fail(error)
            notes.clear()

    def _take_output(self) -> bool:
        """If there is any, the caller becomes the one writer."""
        self._unwritten = self._unwritten or self.session.transmit()
        self._writing = self._unwritten is not None
        return self._writing

    def _follow_up(self) -> None:
        session, workers = self.session, self._workers
        assert workers is not None
        if not self._writing:
            if session.has_output or self._unwritten or self._notes:
                self._call_writer()
            elif session.error is not None:
                self._drained.set()
        if session.error is not None:
            if not self._ending:
                self._ending = True
                workers.set_alarm(self._ring, inf)
                workers.submit(self._end)
        elif (deadline := min(session.deadline, self._timed.deadline, self._broken_until)) < self._alarm_at:
            self._alarm_at = deadline
            workers.set_alarm(self._ring, deadline)

    # For workers

    def _ring(self) -> None:
        serving = _serving.set(self)
        with self._lock:
            self._alarm_at = -inf
            self._advance()
            self._alarm_at = inf
            try:
                self._timed.tick()
            except Exception as error:
                self.session.fail(error)
            self._follow_up()
        _serving.reset(serving)

    def _write(self) -> None:
        serving = _serving.set(self)
        is_writer = False
        while True:
            with self._lock:
                if self._writing and not is_writer:
                    break
                # From here on, a new note calls a worker again.
                self._writer_called = False
                self._advance()
                if is_writer := self._take_output():
                    self._writer_called = True
                self._follow_up()
            if not is_writer:
                break
            self._put_on_link(patient=True)
        _serving.reset(serving)

    def _put_on_link(self, patient: bool) -> None:
        """For the one writer. Without patience, what the link does not take at once stays for a worker."""
        assert self._unwritten is not None
        (data, receipts), self._unwritten = self._unwritten, None
        wire, written = memoryview(data), 0
        write = self.link.write if patient else self.link.write_at_once
        self._write_began = time.monotonic()
        try:
            while True:
                while receipts and receipts[0][0] <= written:
                    cast("Receipt", receipts[0][1]).settle()
                    receipts = receipts[1:]
                if written == len(wire) or self._broken_until != inf:
                    break
                if not (count := write(wire[written:])):
                    self._unwritten = Output(
                        wire[written:], [(end - written, each) for end, each in receipts]
                    )
                    break
                written += count
        except (OSError, EOFError):
            # The reader may still have good data to deliver, and the server's reason for leaving.
            self._broken_until = time.monotonic() + _CLOSING_SECONDS
        except Exception as error:
            self._broken_until = time.monotonic()
            self.fail(error)
        self._write_began = inf

    def _end(self) -> None:
        assert self._workers is not None
        serving = _serving.set(self)
        error, afterlife = self.session.error, None
        try:
            self._await(self._drained, time.monotonic() + _CLOSING_SECONDS)
            if isinstance(error, UnreadablePacket) and error.discard is not None:
                afterlife = self.link.keep_reading(error.discard)
            else:
                # The reader leaves first, or it might find another file behind its descriptor.
                self.link.stop_reading()
                self._reader_left.wait(_STALL_SECONDS)
                if isinstance(error, Closed):
                    afterlife = self.link.keep_sending()
                else:
                    self.link.close()
            self._on_end()
        finally:
            self.ended.set()
            for receipt in self._receipts.copy():
                receipt.settle(earned=False)
            if afterlife is not None:
                afterlife()
            self.gone.set()
            self._workers.leave()
            _serving.reset(serving)
