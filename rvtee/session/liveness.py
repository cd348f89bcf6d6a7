"""Tells a dead server from a slow link.

A question may wait behind our own upload, in buffers that we cannot see. So the server gets extra time for
the data that went before, and the link's progress counts as a sign of life.
"""

from dataclasses import dataclass
from math import inf

from rvtee.session.errors import Fault

_MOST_UNANSWERED = 3  # OpenSSH's ServerAliveCountMax
_SLOWEST_RATE = 2048
_MOST_EXTRA_SECONDS = 60
# More than our own questions amount to.
_LEAST_PROGRESS = 1024


@dataclass(slots=True)
class Liveness:
    heard_at: float
    interval: float = 0.0
    unanswered: int = 0
    sent: int = 0  # bytes
    _confirmed: int = 0  # those of them that the server is known to have read
    _delivered: int = 0
    _probed_at: float = -inf

    def hear(self, now: float) -> None:
        self.heard_at, self.unanswered = now, 0

    def confirm(self, count: int) -> None:
        self._confirmed = max(self._confirmed, count)

    def link_moved(self, delivered: int) -> bool:
        """Takes the number of bytes that have left this machine so far.

        They may have left long ago, so they excuse the server's silence and yet put no keepalive off.
        """
        if moved := delivered - self._delivered >= _LEAST_PROGRESS:
            self._delivered, self.unanswered = delivered, 0
        return moved

    @property
    def extra_seconds(self) -> float:
        return min((self.sent - self._confirmed) / _SLOWEST_RATE, _MOST_EXTRA_SECONDS)

    @property
    def deadline(self) -> float:
        if not self.interval:
            return inf
        due = max(self.heard_at, self._probed_at) + self.interval
        return due + self.extra_seconds if self.unanswered >= _MOST_UNANSWERED else due

    def probe(self, now: float) -> None:
        """The deadline has passed, and a keepalive is to be sent."""
        if self.unanswered >= _MOST_UNANSWERED:
            raise Fault(f"Timed out: the server answered none of {_MOST_UNANSWERED} keepalives")
        self._probed_at = now
        self.unanswered += 1
