"""A channel's two receive buffers, which share one window.

Output that nobody reads would fill that window, and block the other stream and the exit status for ever. So
while the program waits for one of those, the window is given back for the unread output, up to a limit.
"""

import operator
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from math import inf
from typing import TYPE_CHECKING, TypeVar

from paramiko.buffered_pipe import BufferedPipe, PipeTimeout

from rvtee.weaving.errors import UnreadOutput
from rvtee.weaving.waits import Waiters

if TYPE_CHECKING:
    from rvtee.session.window import Growth

MOST_UNREAD = 64 << 20
# At the limit, another thread has this long to start reading.
_GRACE_SECONDS = 3.0
# A program that polls is taken to neglect a stream that it has not read for this long.
_NEGLECT_SECONDS = 0.5
# Smaller chunks are joined, or a window full of one-byte packets would take forty times its size.
_SMALL_CHUNK = 1024
# To copy less than this once more costs less than to feed it on its own.
_LARGE_READ = 1 << 17

_T = TypeVar("_T")


def join(parts: Sequence[bytes | memoryview], read_size: int) -> Iterator[bytes]:
    """Makes chunks of the size that the program reads, so that it can take each with no further copy."""
    if read_size < _LARGE_READ:
        yield b"".join(parts)
        return
    chunk: list[bytes | memoryview] = []
    room = read_size
    for part in parts:
        while len(part) > room:
            yield b"".join([*chunk, part[:room]])
            chunk, part, room = [], part[room:], read_size
        chunk.append(part)
        room -= len(part)
    yield b"".join(chunk)


class _Stream(Waiters):
    """The chunks as they were fed, and their waiters. Paramiko's buffer moves every byte at each read."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.size = 0
        self.read_at = -inf
        self.reader: threading.Thread | None = None
        self._chunks: deque[bytes] = deque()
        self._offset = 0

    def add(self, data: bytes) -> None:
        chunks = self._chunks
        if len(data) < _SMALL_CHUNK and chunks and len(chunks[-1]) < _SMALL_CHUNK:
            chunks[-1] += data
        else:
            chunks.append(data)
        self.size += len(data)

    def take(self, count: int) -> bytes:
        """An exception from a signal handler may lose what this call takes, but nothing after it."""
        chunks, count = self._chunks, operator.index(count)
        parts: list[bytes | memoryview] = []
        while count:
            chunk, start = chunks[0], self._offset
            left = len(chunk) - start
            size = min(count, left)
            parts.append(chunk if size == len(chunk) else memoryview(chunk)[start : start + size])
            # No call comes between these, and so no handler.
            count, self.size, self._offset = count - size, self.size - size, start + size
            if size == left:
                self._offset = 0
                del chunks[0]
        return b"".join(parts)

    def is_neglected(self, seconds: float) -> bool:
        """Where another thread reads it, however slowly, the window is to hold the server back."""
        if self.reader not in (None, threading.current_thread()) and self.reader and self.reader.is_alive():
            return False
        return self.size > 0 and time.monotonic() - self.read_at >= seconds


class Streams:
    """`give_back` widens the window, whose size is `window`."""

    def __init__(self, window: int, give_back: Callable[[int], None]) -> None:
        self.lock = threading.Lock()
        self.stdout, self.stderr = _Stream("stdout"), _Stream("stderr")
        self.may_grow = False
        self.growth: Growth | None = None
        self._crowded, self._give_back = window // 2, give_back
        self._prepaid = 0  # unread bytes for which the window was given back

    @property
    def are_crowded(self) -> bool:
        return self.stdout.size + self.stderr.size - self._prepaid >= self._crowded

    def release_if_empty(self) -> None:
        """Once no more can come."""
        if self.growth is not None and not self.stdout.size + self.stderr.size:
            self.growth.release()

    def to_give_back(self, count: int) -> int:
        """Of this many bytes that were just read."""
        if not self._prepaid:
            return count
        with self.lock:
            paid = min(count, self._prepaid)
            self._prepaid -= paid
        return count - paid

    def _relieve(self, neglect_seconds: float) -> _Stream | None:
        """Under the lock. Returns the stream that blocks the channel, if the limit is reached."""
        neglected = [each for each in (self.stdout, self.stderr) if each.is_neglected(neglect_seconds)]
        if not neglected or not self.are_crowded:
            return None
        if self._prepaid >= MOST_UNREAD:
            return max(neglected, key=lambda each: each.size)
        unpaid = self.stdout.size + self.stderr.size - self._prepaid
        self._prepaid += unpaid
        self._give_back(unpaid)
        return None

    def poll(self) -> None:
        """The program has asked for something that has not come."""
        if self.are_crowded:
            with self.lock:
                self._relieve(_NEGLECT_SECONDS)

    def wait(self, stream: _Stream, fetch: Callable[[], _T | None], timeout: float | None) -> _T:
        """Until `fetch`, which runs under the lock, gives something."""
        give_up_at = inf

        def attempt() -> _T | None:
            nonlocal give_up_at
            with self.lock:
                if (found := fetch()) is not None:
                    return found
                blocker = self._relieve(0 if timeout != 0 else _NEGLECT_SECONDS) if self.are_crowded else None
            now = time.monotonic()
            give_up_at = min(give_up_at, now + _GRACE_SECONDS) if blocker else inf
            if blocker and now >= give_up_at:
                raise UnreadOutput(
                    f"The command has written over {MOST_UNREAD >> 20} MiB to {blocker.name} that nothing "
                    f"has read, and cannot go on. Read {blocker.name} first, or in another thread."
                )
            return None

        if (found := stream.until(attempt, timeout, lambda: give_up_at)) is None:
            raise PipeTimeout
        return found


class ChunkPipe(BufferedPipe):  # type: ignore[type-arg]
    """Paramiko's view of one stream. It replaces every method of its base class."""

    def __init__(self, streams: Streams, stream: _Stream) -> None:
        self.streams, self._stream = streams, stream
        self._event: threading.Event | None = None
        self._closed = False
        self.read_size = 0  # that the program last asked for

    def __len__(self) -> int:
        return self._stream.size

    def read_ready(self) -> bool:
        if not self._stream.size:
            self.streams.poll()
        return self._stream.size > 0

    def set_event(self, event: threading.Event) -> None:
        with self.streams.lock:
            self._event = event
            if self._closed or self._stream.size:
                event.set()
            else:
                event.clear()

    def feed(self, data: bytes | str) -> None:
        if not data:
            return
        streams = self.streams
        with streams.lock:
            self._stream.add(data.encode() if isinstance(data, str) else data)
            if self._event is not None:
                self._event.set()
            for stream in (streams.stdout, streams.stderr) if streams.are_crowded else (self._stream,):
                stream.wake()

    def read(self, nbytes: int, timeout: float | None = None) -> bytes:
        stream, self.read_size = self._stream, nbytes if type(nbytes) is int else 0
        with self.streams.lock:
            stream.reader = threading.current_thread()
            if stream.size:
                return self._read(nbytes)
        return self.streams.wait(
            stream, lambda: self._read(nbytes) if stream.size or self._closed else None, timeout
        )

    def _read(self, nbytes: int) -> bytes:
        stream = self._stream
        stream.read_at = time.monotonic()
        return self._take(nbytes if 0 <= nbytes < stream.size else stream.size)

    def empty(self) -> bytes:
        with self.streams.lock:
            return self._take(self._stream.size)

    def close(self) -> None:
        with self.streams.lock:
            self._closed = True
            self.streams.release_if_empty()
            self._stream.wake()
            if self._event is not None:
                self._event.set()

    def _take(self, count: int) -> bytes:
        if count and count == self._stream.size and self._event is not None and not self._closed:
            self._event.clear()
        data = self._stream.take(count)
        if self._closed:
            self.streams.release_if_empty()
        return data


class StatusEvent(threading.Event):
    """Whoever waits for the exit status waits as for output, and so unblocks the channel too."""

    def __init__(self, streams: Streams) -> None:
        super().__init__()
        self.streams = streams

    def set(self) -> None:
        super().set()
        self.streams.stdout.wake()

    def wait(self, timeout: float | None = None) -> bool:
        """Once it is set, this takes no lock that an interrupt could leave held."""
        return self.is_set() or super().wait(timeout)

    def await_status(self) -> None:
        self.streams.wait(self.streams.stdout, lambda: self.is_set() or None, None)
