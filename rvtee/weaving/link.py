"""What carries a connection's bytes: a socket, a jump host's channel, a ProxyCommand or a program's object.

One thread reads and another writes. Both block, and `stop_reading` and `close` wake them.
"""

import _socket
import errno
import functools
import os
import socket
import struct
import sys
import time
from contextlib import suppress
from typing import Any, Protocol
from weakref import WeakValueDictionary

from paramiko import Channel, ProxyCommand

from rvtee import system
from rvtee.weaving.proxy_command import Command, command_of
from rvtee.weaving.workers import Job

if system.LINUX:
    import fcntl
    import termios

    _AT_ONCE = int(socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)

# With a timeout, however long, a program's own `send` takes what fits and returns.
_SLEEP_SECONDS = 86_400
# In a fast stream, a moment's wait lets a batch gather. Each batch costs two context switches and the GIL.
_FAST_STREAM = range(1 << 16, 3 << 18)
_GATHER_SECONDS = 0.0003
# The same goes for the window adjustments that are all the answer to a long upload.
_SMALL_READ, _LONG_UPLOAD, _UPLOAD_GATHER_SECONDS = 1 << 12, 1 << 22, 0.001
_LINGER_SECONDS, _DISCARD_SECONDS = 10, 30
# Linux: the bytes that a TCP socket has yet to send, and a socket's memory.
_SIOCOUTQNSD, _SO_MEMINFO = 0x894B, 55
_MEMORY = struct.Struct("8xII4xI")


class SocketLike(Protocol):
    """All that Paramiko asks of the object that it is given."""

    def recv(self, size: int, /) -> bytes: ...
    def send(self, data: bytes, /) -> int | None: ...
    def settimeout(self, seconds: float, /) -> None: ...
    def close(self) -> None: ...


def is_timeout(error: OSError) -> bool:
    # A timeout with an error number comes from the kernel, which has given the connection up.
    return error.errno == errno.EAGAIN or (isinstance(error, TimeoutError) and error.errno is None)


class Link:
    """For an unknown kind of object. Closing may not wake it, so it keeps Paramiko's short timeout."""

    def __init__(self, sock: SocketLike) -> None:
        self.written = 0
        self.is_uploading = False  # set while a near server has much of a channel's data to take
        self._sock = sock
        self._stopped = self._closed = False

    def read_into(self, space: memoryview, due: int) -> int:
        """Reads at least a byte, or none at the end. `due` bytes are sure to come."""
        while not self._stopped:
            try:
                return self._read(space, due)
            except OSError as error:
                if not is_timeout(error):
                    raise
        return 0

    def _read(self, space: memoryview, due: int) -> int:
        # It may wait until it has all that was asked for.
        data = self._sock.recv(due)
        space[: len(data)] = data
        return len(data)

    def write(self, data: memoryview) -> int:
        """Writes at least a byte."""
        while not self._closed:
            try:
                if not (count := self._write(data)):
                    break
            except OSError as error:
                if not is_timeout(error):
                    raise
            else:
                self.written += count
                return count
        raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))

    def _write(self, data: memoryview) -> int | None:
        return self._sock.send(bytes(data))

    def write_at_once(self, data: memoryview) -> int:
        """Writes what is sure to take no wait, which may be nothing."""
        return 0

    def is_full(self) -> bool:
        """Whether a write that takes long may be waiting for the peer."""
        return True

    def room(self) -> int:
        """How much can be written with no wait, by a low estimate."""
        return 0

    def delivered(self) -> int:
        """How much has left this machine."""
        return self.written

    def stop_reading(self) -> None:
        self.close()

    def close(self) -> None:
        self._stopped = self._closed = True
        with suppress(Exception):  # Whatever a program's own object raises, the ending must go on.
            self._sock.close()

    def keep_sending(self) -> Job | None:
        """Closes. If the kernel could then drop what it has yet to send, returns a job that sees it off."""
        self.close()
        return None

    def keep_reading(self, count: int) -> Job | None:
        """Closes. Where it can, it returns a job that hides that until `count` more bytes have come."""
        self.close()
        return None

    def disown(self) -> None:
        """In a forked child. To close a ProxyCommand or a channel would end it for the parent too."""


class _ChannelLink(Link):
    def __init__(self, channel: Channel) -> None:
        super().__init__(channel)
        channel.settimeout(None)

    def _read(self, space: memoryview, due: int) -> int:
        return super()._read(space, len(space))


class _CommandLink(Link):
    """Paramiko's `recv` would wait for a full buffer. A write that fails leaves the reader to say why."""

    def __init__(self, proxy: ProxyCommand, command: Command) -> None:
        super().__init__(proxy)
        self._command = command
        self._sends_itself = type(proxy).send is not ProxyCommand.send or "send" in vars(proxy)

    def _read(self, space: memoryview, due: int) -> int:
        data = self._command.read(len(space))
        space[: len(data)] = data
        return len(data)

    def _write(self, data: memoryview) -> int | None:
        return super()._write(data) if self._sends_itself else self._command.write(data)

    def close(self) -> None:
        super().close()
        self._command.close()  # After `uninstall()`, Paramiko's own would not wake the reader.


class _PortableSocketLink(Link):
    """Outside Linux. On Windows a half shutdown wakes no reader, so this too keeps the short timeout."""

    _sock: socket.socket

    def __init__(self, sock: socket.socket) -> None:
        super().__init__(sock)
        with suppress(OSError):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _read(self, space: memoryview, due: int) -> int:
        return super()._read(space, len(space))

    def stop_reading(self) -> None:
        self._stopped = True

    def disown(self) -> None:
        self.close()


# By the id of the base, which each keeps alive. It is weak, as the base may be the program's own class.
_waking_classes: WeakValueDictionary[int, type[socket.socket]] = WeakValueDictionary()


def _waking(kind: type[socket.socket]) -> type[socket.socket]:
    """The same class, but closing wakes the reader, which would else sleep on and keep the socket open."""

    def close(sock: socket.socket) -> None:
        sock.__class__ = kind  # This tells the reader who woke it, while the descriptor is still open.
        with suppress(OSError):
            sock.shutdown(socket.SHUT_RD)
        kind.close(sock)

    def new(_: type, /, *args: Any, **kwargs: Any) -> socket.socket:
        return kind(*args, **kwargs)  # `dup` calls this, and to close a duplicate must shut nothing down.

    if (waking := _waking_classes.get(id(kind))) is None:
        members = {"__slots__": (), "__module__": kind.__module__, "__new__": new, "close": close}
        waking = _waking_classes[id(kind)] = type(kind.__name__, (kind,), members)
    return waking


@functools.cache
def _keep_batches_in_memory() -> None:
    """glibc would give each batch's buffers back to the kernel, and fault them in again for the next.

    It keeps twice the largest block that was ever freed, so freeing one, untouched, ends that.
    """
    bytes(4 << 20)


class _SocketLink(Link):
    _sock: socket.socket

    def __init__(self, sock: socket.socket) -> None:
        super().__init__(sock)
        self._kind = kind = type(sock)
        self._reads_in_place = kind.recv is socket.socket.recv
        # A program may have given SIGPIPE its default action back.
        self._send_flags = (socket.MSG_NOSIGNAL,) if kind.send is socket.socket.send else ()
        self._is_plain = kind.send is _socket.socket.send and kind.recv is _socket.socket.recv
        self._last_read = self._upload_from = 0
        self._is_tcp = False
        # Under a timeout Python polls before each call, and so lets go of the GIL twice.
        sock.settimeout(None if self._is_plain else _SLEEP_SECONDS)
        sock.__class__ = _waking(kind)
        with suppress(OSError):
            # Nagle's delay would cost each command 40 ms.
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._is_tcp = True

    def _read(self, space: memoryview, due: int) -> int:
        if self._last_read in _FAST_STREAM:
            time.sleep(_GATHER_SECONDS)
        elif self._last_read >= _SMALL_READ:
            self._upload_from = self.written
        elif self.is_uploading and self.written - self._upload_from > _LONG_UPLOAD:
            self.is_uploading = False
            time.sleep(_UPLOAD_GATHER_SECONDS)
        try:
            count = self._sock.recv_into(space) if self._reads_in_place else super()._read(space, len(space))
        except BlockingIOError:  # The program, or a process that shares the socket, has changed its mode.
            system.ready([self._descriptor()], (), _SLEEP_SECONDS)
            raise
        if not count:
            self._descriptor()  # It raises if this end is the program's own closing, and not the server's.
        elif count >= _FAST_STREAM.start:
            _keep_batches_in_memory()
        self._last_read = count if count < len(space) else 0
        if self._is_tcp:
            # Nagle's algorithm in the server would wait 40 ms for our delayed ACK. The option does not last.
            try:  # noqa: SIM105 (this is a hot path)
                self._sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            except OSError:
                pass
        return count

    def _write(self, data: memoryview) -> int:
        if len(data) >= _FAST_STREAM.start:
            _keep_batches_in_memory()
        if not self._is_plain:
            return self._sock.send(data, *self._send_flags)
        try:
            return self._sock.send(data, _AT_ONCE)
        except BlockingIOError:
            system.ready((), [self._descriptor()], _SLEEP_SECONDS)
            raise

    def _descriptor(self) -> int:
        if type(self._sock) is self._kind or (descriptor := self._sock.fileno()) < 0:
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))
        return descriptor

    def _queued(self, request: int) -> int:
        try:
            return int.from_bytes(fcntl.ioctl(self._sock, request, bytes(4)), sys.byteorder)
        except (OSError, ValueError):
            return 0

    def write_at_once(self, data: memoryview) -> int:
        if self._sock.gettimeout():  # Python would wait for room. A program's own `send` may block anyway.
            return self.write(data) if self._send_flags and not self.is_full() else 0
        if not self._is_plain:
            return 0
        try:
            count = self._sock.send(data, _AT_ONCE)
        except BlockingIOError:
            return 0
        self.written += count
        return count

    def is_full(self) -> bool:
        descriptor = self._sock.fileno()
        return descriptor < 0 or not system.ready((), [descriptor], 0)

    def room(self) -> int:
        try:
            sent, size, queued = _MEMORY.unpack(
                self._sock.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, _MEMORY.size)
            )
        except (OSError, struct.error):
            return 0
        # A socket takes more only while a third of it is free, and the kernel's own overhead counts.
        return max(0, size // 2 - max(sent, queued))

    def delivered(self) -> int:
        return self.written - self._queued(termios.TIOCOUTQ)

    def stop_reading(self) -> None:
        self._stopped = True
        with suppress(OSError):
            self._sock.shutdown(socket.SHUT_RD)

    def close(self) -> None:
        with suppress(OSError):
            self._sock.shutdown(socket.SHUT_RDWR)
        self.disown()

    def disown(self) -> None:
        self._sock.__class__ = self._kind
        super().close()

    def keep_sending(self) -> Job | None:
        # Anything that the server sends to a closed socket resets it.
        copy = _copy_of(self._sock) if self._is_tcp and self._queued(_SIOCOUTQNSD) else None
        self.disown() if copy else self.close()
        return functools.partial(_finish_sending, copy) if copy else None

    def keep_reading(self, count: int) -> Job | None:
        job = discard_later(self._sock, count)
        self.disown() if job else self.close()
        return job


def _copy_of(sock: object) -> socket.socket | None:
    with suppress(OSError):
        if isinstance(sock, socket.socket):
            return socket.fromfd(sock.fileno(), sock.family, sock.type)
    return None


def discard_later(sock: object, count: int) -> Job | None:
    """A job that keeps a copy of the socket open until `count` bytes have come."""
    copy = _copy_of(sock)
    return functools.partial(_discard, copy, count) if copy else None


def _finish_sending(sock: socket.socket) -> None:
    with sock, suppress(OSError):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 1)
        system.ready((), [sock.fileno()], _LINGER_SECONDS)
        sock.shutdown(socket.SHUT_RDWR)


def _discard(sock: socket.socket, remaining: int) -> None:
    deadline = time.monotonic() + _DISCARD_SECONDS
    with sock, suppress(OSError):
        while remaining > 0 and (patience := deadline - time.monotonic()) > 0:
            sock.settimeout(patience)
            if not (chunk := sock.recv(remaining)):
                break
            remaining -= len(chunk)
        sock.shutdown(socket.SHUT_RDWR)


def link_for(sock: SocketLike) -> Link:
    # By its type, since a proxy object or a mock may claim any class. A TLS socket cannot be half shut.
    kind: type = type(sock)
    if isinstance(sock, socket.socket) and issubclass(kind, socket.socket) and not hasattr(kind, "unwrap"):
        return _SocketLink(sock) if system.LINUX else _PortableSocketLink(sock)
    if isinstance(sock, Channel) and issubclass(kind, Channel):
        return _ChannelLink(sock)
    if isinstance(sock, ProxyCommand) and getattr(kind, "recv", None) is ProxyCommand.recv:
        return _CommandLink(sock, command) if (command := command_of(sock)) else Link(sock)
    return Link(sock)
