"""Global requests: replies matched in order (RFC 4254 section 4), and the remote forwards that stand."""

from collections import Counter
from typing import NamedTuple

from rvtee.openssh.wire import Reader, strings
from rvtee.properties.messages import GLOBAL_REQUEST
from rvtee.session.interfaces import Reply

KEEPALIVE = bytes([GLOBAL_REQUEST]) + strings(b"keepalive@lag.net") + b"\1"
_FORWARD, _CANCEL = b"tcpip-forward", b"cancel-tcpip-forward"


class _Pending(NamedTuple):
    name: bytes
    port: int
    asker: object
    sent_before: int


class Requests:
    __slots__ = ("_pending", "_ports")

    def __init__(self) -> None:
        self._pending: list[_Pending] = []
        self._ports: Counter[int] = Counter()  # A port may be forwarded on several addresses.

    def note(self, payload: bytes, asker: object, sent_before: int) -> None:
        """A request is leaving, behind that many bytes."""
        fields = Reader(payload, 1)
        name, wants_reply, port = fields.string(), fields.boolean(), 0
        if name in (_FORWARD, _CANCEL):
            fields.string()
            port = fields.uint32()
        if name == _CANCEL:
            self._ports -= Counter([port])
        if wants_reply:
            self._pending.append(_Pending(name, port, asker, sent_before))
        elif name == _FORWARD:
            self._ports[port] += 1

    @property
    def sent_before_next(self) -> int:
        """The bytes that the server must have read to give the next answer."""
        return self._pending[0].sent_before if self._pending else 0

    def answer(self, fields: bytes | None) -> Reply | None:
        """`None` is a refusal. An answer to nothing is ignored, as in OpenSSH."""
        if not self._pending:
            return None
        name, port, asker, _ = self._pending.pop(0)
        if name == _FORWARD and fields is not None:
            # Some servers go on calling a port that they chose 0.
            self._ports.update({port, port or int.from_bytes(fields[:4], "big")})
        return Reply(asker, fields)

    def not_understood(self) -> Reply | None:
        """Some servers answer a keepalive with UNIMPLEMENTED, and no reply will follow."""
        return self.answer(None) if self._pending and self._pending[0].name.startswith(b"keepalive") else None

    def give_up(self) -> list[Reply]:
        """No reply comes to what was asked before the login."""
        pending, self._pending = self._pending, []
        return [Reply(each.asker, None) for each in pending]

    def is_uninvited(self, opening: bytes) -> bool:
        """Whether a CHANNEL_OPEN brings a connection to a port that is not forwarded."""
        fields = Reader(opening, 1)
        if fields.string() != b"forwarded-tcpip":
            return False
        fields.take(12)
        fields.string()
        return not self._ports[fields.uint32()]
