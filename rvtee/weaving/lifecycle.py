"""What becomes of open connections when the process forks or exits."""

import atexit
import os
import socket
import threading
from typing import TYPE_CHECKING, Any, NoReturn

import paramiko.transport
from paramiko import SSHException
from paramiko.buffered_pipe import BufferedPipe

from rvtee.weaving.loom import Advice, Proceed

if TYPE_CHECKING:
    from rvtee.weaving.connection import Connection

live: set["Connection"] = set()


def _wind_down() -> None:
    for connection in list(live):
        if connection.outbox is not None:
            connection.outbox.finish()
        connection.recorder.end("exit", connection.failure)


def _exit(proceed: Proceed, status: int) -> NoReturn:  # type: ignore[misc]
    # Workers of multiprocessing and Ansible leave this way, and run no atexit handler.
    try:
        _wind_down()
    finally:
        proceed(status)


class _AtExit:
    """Takes the first place in the list of transports that Paramiko stops at exit.

    That is the last moment at which a program's own handlers may use a connection. Paramiko's loop alone
    would miss some, as each stopped transport leaves the list under it.
    """

    @staticmethod
    def stop_thread() -> None:
        _wind_down()


def _disown_channel(channel: Any, connection: "Connection") -> None:
    # Threads that do not exist in the child may hold any of its locks, and the parent polls its pipe.
    channel.lock = threading.Lock()
    channel.out_buffer_cv = threading.Condition(channel.lock)
    channel.event, channel.status_event = threading.Event(), threading.Event()
    channel.in_buffer, channel.in_stderr_buffer = BufferedPipe(), BufferedPipe()
    channel._pipe = None
    channel.eof_received = False
    channel._rvtee_cut_by = connection
    with channel.lock:
        channel._set_closed()


def _disown(connection: "Connection") -> None:
    transport = connection.transport
    connection.failure = SSHException(
        "This connection belongs to the parent process. Open a new one after the fork."
    )
    connection.outbox = connection.device_packetizer = None
    transport.active = False
    transport.lock = threading.Lock()
    transport._channels._lock = threading.Lock()
    for channel in transport._channels.values():
        _disown_channel(channel, connection)
    # Closing a ProxyCommand or a jump host's channel would end it for the parent too.
    if isinstance(transport.sock, socket.socket):
        transport.sock.close()
    with socket.socket(socket.AF_UNIX) as closed:
        transport.sock = transport.packetizer._Packetizer__socket = closed
    transport.packetizer._Packetizer__closed = True


def _after_fork() -> None:
    while live:
        connection = live.pop()
        connection.recorder.abandon()
        if connection.settings.harden or connection.device_packetizer is not None:
            _disown(connection)


ADVICE = [Advice(os, "_exit", _exit)]

os.register_at_fork(after_in_child=_after_fork)
atexit.register(lambda: paramiko.transport._active_threads.insert(0, _AtExit))  # type: ignore[attr-defined]
