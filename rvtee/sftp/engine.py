"""One SFTP session: it numbers requests, lets them out in order, and gives each its reply.

It needs no lock, as each step has one kind of caller. Any thread may `ask`, which is one append, and so may a
finalizer or a signal handler. One thread at a time may `transmit`, and one may `receive`. Nobody has to wait
for a request, so a caller that is interrupted leaves the session sound.
"""

import itertools
from collections import deque
from collections.abc import Callable
from math import inf
from struct import Struct
from typing import Protocol

from rvtee.sftp import wire
from rvtee.sftp.wire import Bytes, ProtocolError

# These two are what OpenSSH's `sftp` asks of any server.
MOST_IN_FLIGHT = 64
ORDINARY_REQUEST = 1 << 15
# Whole ordinary requests, and with its header still within the 256 KiB that servers commonly take.
LARGE_REQUEST = 7 * ORDINARY_REQUEST
_BYTES_IN_FLIGHT = 8 << 20

_LIMITS = b"limits@openssh.com"
_LIMIT_FIELDS = Struct(">QQQQ")
_FEW_HANDLES = 16
# Ids below this are left to a program that numbers requests itself.
_FIRST_ID = 1 << 30
_SMALL_PACKET, _LARGE_PIECE = 1 << 11, 1 << 17


class Request:
    """`answer` is the type of its reply, and `None` until that has come. `then` is called at that moment."""

    __slots__ = ("answer", "fields", "kind", "number", "parts", "size", "then")

    def __init__(self, kind: int, number: int, *fields: Bytes, then: "Callback | None" = None) -> None:
        self.kind, self.number, self.then = kind, number, then
        self.size = sum(map(len, fields))
        self.parts: tuple[Bytes, ...] = (wire.HEADER.pack(5 + self.size, kind, number), *fields)
        self.answer: int | None = None
        self.fields: Bytes = b""

    def is_answered(self) -> bool:
        return self.answer is not None

    @property
    def status(self) -> int | None:
        return int.from_bytes(self.fields[:4], "big") if self.answer == wire.STATUS else None


Callback = Callable[[Request], object]


class _Pace:
    """Whether one direction of the link has lately been so fast that a large request holds nothing up."""

    _BYTES, _SECONDS, _VALID_SECONDS = 1 << 20, 0.25, 2.0

    def __init__(self) -> None:
        self.fast_until = self._since = -inf
        self._carried = 0

    def add(self, size: int, now: float) -> None:
        if now - self._since > self._SECONDS:
            self._since, self._carried = now, 0
        self._carried += size
        if self._carried >= self._BYTES:
            self.fast_until = now + self._VALID_SECONDS


class Engine:
    """`on_stray` gets each packet that answers no request. `window` is the server's, or zero if unknown."""

    def __init__(self, on_stray: Callable[[memoryview], object], window: int) -> None:
        self.hello = Request(wire.INIT, wire.PROTOCOL_VERSION)
        self.heard_at = -inf
        # Whether to overlap requests that both Paramiko and OpenSSH's `sftp` send one at a time.
        self.overlaps = False
        self.limits: Request | None = None
        self.our_window = 0  # what the server may send at once, where that is known to have grown
        self.queue = deque([self.hello])
        self._in_flight: dict[int, Request] = {}
        self._numbers = itertools.count()
        self._framer = wire.Framer()
        self._paces = {wire.READ: _Pace(), wire.WRITE: _Pace()}
        self._on_stray, self._window = on_stray, window

    def ask(self, kind: int, subject: bytes, *fields: Bytes, then: Callback | None = None) -> Request:
        """`subject` is the handle, path or name that the request starts with."""
        number = _FIRST_ID + next(self._numbers) % _FIRST_ID
        request = Request(kind, number, wire.string(subject), *fields, then=then)
        self.queue.append(request)
        return request

    def presume_openssh(self) -> None:
        """Lets work start before the server's version has come. That version then corrects the guess."""
        self.overlaps = True
        self.limits = self.ask(wire.EXTENDED, _LIMITS)

    def transmit(self) -> list[Bytes]:
        """The next pieces of the stream. A large write's data stays apart, which spares it a copy."""
        parts: list[Bytes] = []
        while self.queue and len(self._in_flight) < MOST_IN_FLIGHT:
            request = self.queue[0]
            if request is not self.hello:
                self._in_flight[request.number] = request
            self.queue.popleft()
            parts += request.parts
            request.parts = ()
        pieces: list[Bytes] = []
        for is_large, run in itertools.groupby(parts, lambda part: len(part) >= _LARGE_PIECE):
            same = list(run)
            pieces += same if is_large else [b"".join(same)]
        return pieces

    def receive(self, data: Bytes, now: float) -> None:
        self.heard_at = now
        for packet in self._framer.packets(data):
            if self.hello.answer is None:
                self._greet(packet)
            elif len(packet) < 5 or not (
                request := self._in_flight.pop(int.from_bytes(packet[1:5], "big"), None)
            ):
                self._on_stray(packet)
            else:
                if pace := self._paces.get(request.kind):
                    pace.add(request.size + len(packet), now)
                # A view of a small reply would keep all that came with it.
                request.fields = packet[5:] if len(packet) > _SMALL_PACKET else bytes(packet[5:])
                request.answer = packet[0]
                if request.then is not None:
                    request.then(request)

    def _greet(self, packet: memoryview) -> None:
        if len(packet) < 5 or packet[0] != wire.VERSION:
            raise ProtocolError("Incompatible sftp protocol")
        extensions = list(wire.strings(packet[5:]))[::2]
        self.overlaps = any(name.endswith(b"@openssh.com") for name in extensions)
        if _LIMITS not in extensions:
            self.limits = None
        elif self.limits is None:
            self.limits = self.ask(wire.EXTENDED, _LIMITS)
        self.hello.fields, self.hello.answer = bytes(packet[1:]), wire.VERSION

    def knows_limits(self) -> bool:
        return (limits := self.limits) is None or limits.is_answered()

    def _stated(self) -> tuple[int, ...]:
        """The largest packet, read and write, and the most handles. Zero says nothing."""
        limits = self.limits
        if limits is None or limits.answer != wire.EXTENDED_REPLY or len(limits.fields) < _LIMIT_FIELDS.size:
            return 0, 0, 0, 0
        return _LIMIT_FIELDS.unpack_from(limits.fields)

    def request_size(self, kind: int, handle: bytes, chosen: int) -> int:
        """The data of one READ or WRITE. A size of the program's own yields only to stated limits."""
        packet, read, write, _ = self._stated()
        stated = read if kind == wire.READ else write
        if chosen == ORDINARY_REQUEST and stated and self.heard_at < self._paces[kind].fast_until:
            chosen = LARGE_REQUEST
        # Apache MINA widens its window only for whole requests, and only once half of it is used.
        half_window = max(self._window // 2, _SMALL_PACKET) if self._window and kind == wire.WRITE else 0
        header = wire.HEADER.size + 4 + len(handle) + wire.EXTENT.size
        return min(limit for limit in (chosen, stated, packet - header, half_window - header) if limit > 0)

    def most_requests(self, kind: int, size: int) -> int:
        """How many of this size one file may have under way."""
        most = max(_BYTES_IN_FLIGHT, self.our_window if kind == wire.READ else 0)
        if kind == wire.WRITE and self._window:  # Any more would only wait in memory.
            most = min(most, max(3 * self._window, MOST_IN_FLIGHT * ORDINARY_REQUEST))
        return max(1, min(MOST_IN_FLIGHT, most // size))

    @property
    def may_close_unseen(self) -> bool:
        """Whether the next call may start before a handle that was only read is known to be closed."""
        return self.overlaps and not 0 < self._stated()[3] < _FEW_HANDLES

    def unanswered_writes(self) -> list[Request]:
        return [it for it in [*self.queue.copy(), *self._in_flight.copy().values()] if it.kind == wire.WRITE]


class Link(Protocol):
    """What a pipeline needs of whoever carries the engine's bytes."""

    engine: Engine

    def flush(self) -> None:
        """Has what was asked sent, and does not wait."""

    def wait(self, condition: Callable[[], object]) -> None:
        """Returns once replies have made `condition` true. It flushes unless that is so already."""

    def refusal(self, request: Request, expected: str) -> Exception:
        """The error for a reply that is not the `expected` one."""
