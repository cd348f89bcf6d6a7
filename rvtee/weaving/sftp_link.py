"""Carries an SFTP engine's bytes over a hardened channel, and lets the program's threads wait for replies.

The connection's reader hands each reply to its request, and a note of the driver sends. So no thread of the
program does either, and sending cannot hold up the taking of replies.
"""

import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING

from paramiko import Message, SFTPError, SSHException

from rvtee.sftp import wire
from rvtee.sftp.engine import Engine, Request
from rvtee.weaving import surface
from rvtee.weaving.advice import Proceed, advise
from rvtee.weaving.errors import ConnectionLost, RequestTimeout
from rvtee.weaving.pipe import ChunkPipe

if TYPE_CHECKING:
    from rvtee.session.session import Session
    from rvtee.weaving.transport import SessionConnection


class Reply(Message):
    """Its names survive in any encoding, as those of `os.listdir` do."""

    def get_text(self) -> str:
        return self.get_binary().decode(errors="surrogateescape")


class _Status(Message):
    def get_text(self) -> str:
        return self.get_binary().decode(errors="replace")


def message_of(request: Request) -> Message:
    """The reply as Paramiko hands it on: read up to the end of its id."""
    message = (_Status if request.answer == wire.STATUS else Reply)(
        request.number.to_bytes(4, "big") + request.fields
    )
    message.get_int()
    return message


def link_of(sftp: object) -> "ChannelLink | None":
    """`None` where Paramiko's own SFTP runs, and for a test's mock."""
    link = getattr(sftp, "_rvtee_link", None)
    return link if isinstance(link, ChannelLink) else None


class ChannelLink:
    """It holds the client and the channel weakly, so that dropping them still closes the channel."""

    def __init__(self, sftp: surface.SFTPClient, connection: "SessionConnection") -> None:
        channel = sftp.sock
        self.engine, self.connection = Engine(self._on_stray, max(0, channel.out_window_size)), connection
        # The requests that were made through Paramiko's `_send_packet`, and the ids of those now answered.
        self.programs: dict[int, Request] = {}
        self.arrived: deque[int] = deque()
        self.unclaimed: dict[int, None] = {}
        self.has_ended = False
        self._sftp, self._channel, self._id = weakref.ref(sftp), weakref.ref(channel), channel.chanid
        self._fault: str | None = None
        self._waiting: dict[threading.Lock, Callable[[], object]] = {}
        self._strays: list[bytes] = []
        pipe = channel.in_buffer
        advise(pipe, "feed", self._feed)
        advise(pipe, "close", self._close)
        advise(pipe, "read_ready", lambda proceed: proceed() or bool(self.arrived))
        if early := pipe.empty():
            pipe.feed(early)
        self.has_ended |= bool(channel.closed or channel.eof_received)

    # For any thread

    def flush(self) -> None:
        if self.engine.queue:
            driver = self.connection.driver
            driver.post(self._transmit, lambda: driver.session.is_held_up(self._id))

    def wait(self, condition: Callable[[], object]) -> None:
        """The channel's timeout bounds the server's silence, not the whole wait."""
        if condition():
            return
        self.check_open()
        if self.connection.is_serving():
            raise SSHException("An SFTP call cannot wait on the thread that must take its reply")
        channel = self._channel()
        patience = channel.gettimeout() if channel else None
        if channel and patience is None and not self.engine.hello.is_answered():
            self._await_version(channel)
        if not self.linger(condition, patience):
            raise (
                self._error(SSHException("Server connection dropped: ")) if self.has_ended else TimeoutError()
            )

    def _await_version(self, channel: surface.Channel) -> None:
        """This is still part of opening the channel, whichever call it falls to."""
        seconds = self.connection.transport.channel_timeout
        patience = min(seconds, threading.TIMEOUT_MAX) if seconds else None
        if not self.linger(self.engine.hello.is_answered, patience) and not self.has_ended:
            channel.close()
            raise RequestTimeout(f"The SFTP server sent no version within {seconds} seconds")

    def linger(self, condition: Callable[[], object], patience: float | None) -> bool:
        """False if the session ends first, or the server is silent for so many seconds."""
        latch, began = threading.Lock(), monotonic()
        latch.acquire()
        try:
            self._waiting[latch] = condition
            self.flush()
            while not condition() and not self.has_ended and not self.connection.driver.ended.is_set():
                if patience is None:
                    latch.acquire()
                elif (left := max(began, self.engine.heard_at) + patience - monotonic()) > 0:
                    latch.acquire(timeout=left)
                else:
                    break
        finally:
            self._waiting.pop(latch, None)
        self.has_ended |= self.connection.driver.ended.is_set()
        return bool(condition())

    def check_open(self) -> None:
        if self.has_ended or self.connection.driver.ended.is_set():
            is_greeted = self.engine.hello.is_answered()
            raise self._error(ConnectionLost("Socket is closed") if is_greeted else SSHException())

    def _error(self, otherwise: Exception) -> Exception:
        if self._fault is not None:
            return SFTPError(self._fault)
        channel = self._channel()
        if not (channel and channel.eof_received) and (failure := self.connection.error()):
            return failure
        return otherwise if self.engine.hello.is_answered() else SSHException("EOF during negotiation")

    def refusal(self, request: Request, expected: str) -> Exception:
        if request.answer == wire.STATUS and (sftp := self._sftp()):
            sftp._convert_status(message_of(request))
        return SFTPError(f"Expected {expected}")

    # Under the driver's lock

    def _transmit(self, session: "Session") -> None:
        from rvtee.session.interfaces import Outgoing  # `import rvtee` must not load the session.

        for data in self.engine.transmit():
            size = len(data)
            session.send(Outgoing(data, None, self._id))
            # It is only a hint, and the channel's lock may not be taken here.
            if channel := self._channel():
                channel.out_window_size -= size

    # For the connection's reader

    def _feed(self, proceed: Proceed, data: bytes) -> None:
        channel = self._channel()
        if self._fault is not None or channel is None:
            return
        try:
            self.engine.receive(data, monotonic())
        except wire.ProtocolError as error:
            self._fault = str(error)
            channel.close()
        strays, self._strays = b"".join(self._strays), []
        if strays:
            proceed(strays)
        channel._check_add_window(max(0, len(data) - len(strays)))
        if isinstance(pipe := channel.in_buffer, ChunkPipe) and pipe.streams.growth is not None:
            self.engine.our_window = channel.in_window_size + pipe.streams.growth.added
        driver = self.connection.driver
        driver.link.is_uploading = channel.out_window_size < 0 and driver.session.is_near
        self.flush()
        self._wake()

    def _on_stray(self, packet: memoryview) -> None:
        """Paramiko's own code reads the reply to a request that it wrote itself, as after `uninstall()`."""
        if (sftp := self._sftp()) and int.from_bytes(packet[1:5], "big") in sftp._expecting:
            self._strays.append(wire.string(bytes(packet)))

    def _close(self, proceed: Proceed) -> None:
        proceed()
        self.has_ended = True
        self._wake()

    def _wake(self) -> None:
        for latch, condition in self._waiting.copy().items():
            if self.has_ended or condition():
                with suppress(RuntimeError):  # It has not woken from the last time yet.
                    latch.release()
