"""The channels as the wire has seen them, which can lag behind Paramiko's objects."""

import struct
import threading
from collections import Counter

from paramiko import Message

from rvtee.properties import messages as numbers

_TWO_NUMBERS = struct.Struct(">xII")


class Ledger:
    def __init__(self) -> None:
        # By our number: the data that may still come. That is the window and a tenth, as in OpenSSH.
        self.room: dict[int, int] = {}
        # Our numbers that await the server's answer to CHANNEL_OPEN.
        self.opening: set[int] = set()
        self._lock = threading.RLock()
        self._our_numbers: dict[int, int] = {}
        self._closed_by_us: set[int] = set()
        self._replies_due: Counter[int] = Counter()

    def admit_outbound(self, payload: bytes) -> bool:
        """Notes a message on its way out. One that lost the race with our CLOSE must be dropped."""
        msg = payload[0]
        if msg == numbers.CHANNEL_OPEN:
            message = Message(payload[1:])
            message.get_binary()
            ours = message.get_int()
            self.opening.add(ours)
            self._grant(ours, message.get_int())
        elif numbers.CHANNEL_OPEN < msg <= numbers.CHANNEL_FAILURE:
            theirs, value = _TWO_NUMBERS.unpack_from(payload.ljust(_TWO_NUMBERS.size, b"\0"))
            if msg == numbers.CHANNEL_OPEN_CONFIRMATION:
                self.pair(value, theirs)
                self._grant(value, Message(payload[_TWO_NUMBERS.size :]).get_int())
            elif msg != numbers.CHANNEL_OPEN_FAILURE and theirs in self._closed_by_us:
                return False
            elif msg == numbers.CHANNEL_CLOSE:
                self._closed_by_us.add(theirs)
                self._our_numbers.pop(theirs, None)
            elif msg == numbers.CHANNEL_WINDOW_ADJUST:
                self._widen(self._our_numbers.get(theirs, -1), value)
            elif msg == numbers.CHANNEL_REQUEST and any(payload[_TWO_NUMBERS.size + value :][:1]):
                # `value` is the length of the request's name, which "want reply" follows.
                with self._lock:
                    self._replies_due[self._our_numbers.get(theirs, -1)] += 1
        return True

    def pair(self, ours: int, theirs: int) -> None:
        self._our_numbers[theirs] = ours
        self._closed_by_us.discard(theirs)

    def _grant(self, ours: int, window: int) -> None:
        self.room[ours] = window + window // 10

    def _widen(self, ours: int, amount: int) -> None:
        with self._lock:
            if ours in self.room:
                self.room[ours] += amount

    def take(self, ours: int, amount: int) -> bool:
        """Whether this much data fits."""
        with self._lock:
            room = self.room[ours] = self.room[ours] - amount
        return room >= 0

    def take_reply(self, ours: int) -> bool:
        """Whether a request on this channel was still waiting for its reply."""
        with self._lock:
            if due := self._replies_due[ours] > 0:
                self._replies_due[ours] -= 1
        return due

    def forget(self, ours: int) -> None:
        with self._lock:
            del self.room[ours]
            del self._replies_due[ours]
