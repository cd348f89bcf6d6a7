"""Global requests: replies matched in order (RFC 4254 section 4), keepalives, and remote forwards."""

import contextlib
import threading
import time
from collections import Counter, deque
from typing import TYPE_CHECKING, Any

from paramiko import Message
from paramiko.common import DEBUG, cMSG_GLOBAL_REQUEST

from rvtee.weaving.errors import ConnectionClosed, ConnectionLost, PeerFault
from rvtee.weaving.failures import raise_failure
from rvtee.weaving.harden.outbox import POLL_SECONDS, Outbox
from rvtee.weaving.loom import substitute

if TYPE_CHECKING:
    from rvtee.weaving.connection import Connection

_KEEPALIVE = "keepalive@lag.net"
_MOST_UNANSWERED = 3  # OpenSSH's ServerAliveCountMax


class _Pending:
    def __init__(self, kind: str, data: Any) -> None:
        self.kind = kind
        self.data = data
        self.reply: Message | None = None
        self.answered = threading.Event()


class Requests:
    def __init__(self, connection: "Connection", outbox: Outbox) -> None:
        self.heard_at = time.monotonic()
        # A port may be forwarded on several addresses.
        self.forwarded_ports: Counter[int] = Counter()
        self._connection = connection
        self._outbox = outbox
        self._transport = transport = connection.transport
        self._pending: deque[_Pending] = deque()
        self._order = threading.RLock()
        self._probed_at = 0.0
        self._unanswered = 0
        substitute(transport, "global_request", self._request)
        substitute(transport, "cancel_port_forward", self._cancel_port_forward)

    def answer(self, reply: Message | None) -> None:
        """`None` is a refusal. An answer to nothing is ignored, as in OpenSSH."""
        if self._pending:
            pending = self._pending.popleft()
            pending.reply = reply
            if reply is not None:
                self._granted(pending.kind, pending.data, reply)
            pending.answered.set()

    def not_understood(self) -> None:
        """Some servers answer a keepalive with UNIMPLEMENTED, and no reply will follow."""
        if self._pending and self._pending[0].kind == _KEEPALIVE:
            self.answer(None)

    def keep_alive(self, now: float, exchanging: bool) -> None:
        packetizer = self._transport.packetizer
        interval = packetizer._Packetizer__keepalive_interval
        if not interval or exchanging or not self._transport.authenticated:
            return
        if self.heard_at > self._probed_at:
            self._unanswered = 0
        if now - max(self.heard_at, self._probed_at) >= interval:
            if self._unanswered >= _MOST_UNANSWERED:
                raise PeerFault(f"Timed out: the server answered none of {_MOST_UNANSWERED} keepalives")
            self._probed_at = now
            packetizer._Packetizer__keepalive_callback()

    def _request(self, kind: str, data: Any = None, wait: bool = True) -> Message | None:
        # Programs probe with this, and take `None` for a connection that has gone.
        with contextlib.suppress(ConnectionLost, ConnectionClosed):
            return self._ask(kind, data, wait)
        return None

    def _ask(self, kind: str, data: Any, wait: bool) -> Message | None:
        transport = self._transport
        is_probe = kind == _KEEPALIVE and not wait and threading.get_ident() == self._outbox.reader_thread
        message = Message().add_byte(cMSG_GLOBAL_REQUEST).add_string(kind).add_boolean(wait or is_probe)
        message.add(*(data or ()))
        transport._log(DEBUG, 'Sending global request "%s"', kind)
        pending = _Pending(kind, data)
        if not transport.active:
            raise_failure(self._connection)
            return None
        with self._order:
            if wait or is_probe:
                self._pending.append(pending)
            if kind == "cancel-tcpip-forward":
                self.forwarded_ports -= Counter([data[1]])
            elif not wait:
                self._granted(kind, data, Message())
            self._outbox.queue.append(message.asbytes())
        self._unanswered += is_probe
        self._outbox.flush()
        if not wait:
            return None
        while not pending.answered.wait(POLL_SECONDS):
            if not transport.active:
                raise_failure(self._connection)
                break
        transport.global_response = pending.reply
        return pending.reply

    def _granted(self, kind: str, data: Any, reply: Message) -> None:
        if kind == "tcpip-forward":
            with self._order:
                # Some servers go on calling a port that they chose 0.
                self.forwarded_ports.update({data[1], data[1] or Message(reply.get_remainder()).get_int()})

    def _cancel_port_forward(self, address: str, port: int) -> None:
        # Paramiko would drop the handler that the other forwards still need.
        if self._transport.active:
            self._transport.global_request("cancel-tcpip-forward", (address, int(port)), wait=True)
