"""A live trace's file, which costs no descriptor of its own.

A lock lasts as long as its open file, and a mapping keeps a file open as a descriptor does. So a mapped page
holds the lock. The few traces that were written last keep a descriptor, and the others open theirs again.

A file leaves `_idle` while it is written, and whoever takes it from there has its descriptor. So there is no
lock for a finalizer or a signal handler to wait on.
"""

import ctypes
import errno
import fcntl
import mmap
import os
from contextlib import suppress
from ctypes import c_int, c_long, c_size_t, c_void_p
from pathlib import Path

KEPT_OPEN = 4
_APPENDING = os.O_APPEND | os.O_NONBLOCK
_FLAGS = os.O_RDWR | os.O_CLOEXEC | os.O_NOFOLLOW | os.O_NOCTTY | _APPENDING
_MAP_FAILED = c_void_p(-1).value

# Python's own mmap keeps a copy of the descriptor.
_libc = ctypes.CDLL(None)
_libc.mmap.restype, _libc.mmap.argtypes = c_void_p, [c_void_p, c_size_t, c_int, c_int, c_int, c_long]
_libc.madvise.argtypes = [c_void_p, c_size_t, c_int]
_libc.munmap.argtypes = [c_void_p, c_size_t]


def _identity(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_dev, status.st_ino


class _Descriptor:
    """The program may close it and get its number again, so it is known by its file."""

    __slots__ = ("file", "numbers")

    def __init__(self) -> None:
        self.numbers: list[int] = []
        self.file: tuple[int, int] | None = None

    def open(self, path: Path, flags: int) -> tuple[int, int]:
        self.file = None
        # All in C, so that no exception from a signal handler comes between the number and its owner.
        self.numbers.extend(map(os.open, [path], [flags], [0o600]))
        if self.numbers[0] <= 2:  # A stray print must not land in a trace.
            self.numbers.insert(0, fcntl.fcntl(self.numbers[0], fcntl.F_DUPFD_CLOEXEC, 3))
            os.close(self.numbers.pop())
        self.file = _identity(self.numbers[0])
        return self.file

    def is_ours(self) -> bool:
        try:
            return bool(self.numbers) and (self.file is None or _identity(self.numbers[0]) == self.file)
        except OSError:
            return False

    def close(self) -> None:
        # The program may have opened the trace itself, to read it.
        if self.is_ours() and fcntl.fcntl(self.numbers[0], fcntl.F_GETFL) & _APPENDING == _APPENDING:
            while self.numbers:
                os.close(self.numbers.pop())
        self.numbers.clear()


_idle: dict[_Descriptor, bool] = {}


def _close_idle(keep: int) -> None:
    for descriptor in list(_idle)[: max(0, len(_idle) - keep)]:
        if _idle.pop(descriptor, False):
            descriptor.close()


class TraceFile:
    """Calls must not overlap."""

    __slots__ = ("_descriptor", "_file", "_in_hand", "_owner", "_pages", "_path")

    def __init__(self, path: Path) -> None:
        self._path = path
        self._owner = os.getpid()
        self._descriptor = _Descriptor()
        self._in_hand = False  # Otherwise the descriptor is idle, or someone else is closing it.
        self._pages: list[int | None] = []

    def create(self) -> None:
        self._file = self._open(os.O_CREAT | os.O_EXCL)
        (number,) = self._descriptor.numbers
        # Where there are no locks the sweep cannot take one either, and leaves the trace alone.
        with suppress(OSError):
            fcntl.flock(number, fcntl.LOCK_EX | fcntl.LOCK_NB)
        self._pages.extend(map(_libc.mmap, [None], [1], [0], [mmap.MAP_PRIVATE], [number], [0]))
        if self._pages == [_MAP_FAILED]:
            self._pages.clear()  # The descriptor has to hold the lock after all.
        else:
            _libc.madvise(self._pages[0], 1, mmap.MADV_DONTFORK)

    def _open(self, flags: int = 0) -> tuple[int, int]:
        self._descriptor, self._in_hand = _Descriptor(), True
        try:
            return self._descriptor.open(self._path, _FLAGS | flags)
        except OSError as error:
            if error.errno not in (errno.EMFILE, errno.ENFILE) or not _idle or self._descriptor.numbers:
                raise
        _close_idle(len(_idle) - 1)
        return self._descriptor.open(self._path, _FLAGS | flags)

    def append(self, data: bytearray) -> None:
        """Takes from `data` what it writes."""
        self._in_hand = self._in_hand or _idle.pop(self._descriptor, False)
        if not (self._in_hand and self._descriptor.is_ours() and self._descriptor.file):
            self._reopen()
        written: list[int] = []
        while data:
            try:
                # In C again, or lines that were written might be written twice.
                written.extend(map(os.write, self._descriptor.numbers, [data]))
            finally:
                del data[: written.pop() if written else 0]
        if self._pages:
            self._in_hand = False
            _idle[self._descriptor] = True
            if len(_idle) > KEPT_OPEN:
                _close_idle(KEPT_OPEN)

    def _reopen(self) -> None:
        self._close_descriptor()
        try:
            if self._open() != self._file:
                raise OSError(errno.ESTALE, "another file has taken the trace's place")
        except BaseException:
            self._close_descriptor()
            raise

    def _close_descriptor(self) -> None:
        if self._in_hand or _idle.pop(self._descriptor, False):
            self._descriptor.close()
        self._in_hand = False

    def rest(self) -> None:
        """Gives up the descriptor until the next line, unless it has to hold the lock."""
        if self._pages:
            self._close_descriptor()

    def close(self) -> None:
        self._close_descriptor()
        # A forked child has no such page, and may have put something else in its place.
        while self._pages and os.getpid() == self._owner:
            if (page := self._pages.pop()) != _MAP_FAILED:
                _libc.munmap(page, 1)

    def __del__(self) -> None:
        with suppress(Exception):  # At exit, modules may be gone.
            self.close()
