"""Which messages each channel may receive (RFC 4254 section 5)."""

from collections.abc import Sequence
from typing import Any

from rvtee.properties import messages as numbers
from rvtee.weaving.errors import PeerFault
from rvtee.weaving.harden.ledger import Ledger
from rvtee.weaving.messages import LARGEST_WINDOW

_ANSWERS_TO_OPEN = (numbers.CHANNEL_OPEN_CONFIRMATION, numbers.CHANNEL_OPEN_FAILURE)
_ANSWERS_TO_REQUEST = (numbers.CHANNEL_SUCCESS, numbers.CHANNEL_FAILURE)
# OpenSSH passes over these when it knows no such channel.
_HARMLESS = (numbers.CHANNEL_WINDOW_ADJUST, numbers.CHANNEL_REQUEST, *_ANSWERS_TO_REQUEST)


class ChannelAdmission:
    """Each method raises for a fault, and otherwise says whether the message is to be acted on."""

    def __init__(self, transport: Any, ledger: Ledger) -> None:
        self._transport = transport
        self._ledger = ledger
        self._at_eof: set[int] = set()

    def admit(self, msg: int, fields: Sequence[int]) -> bool:
        ledger, ours = self._ledger, fields[0]
        if ours not in ledger.room or (ours in ledger.opening) != (msg in _ANSWERS_TO_OPEN):
            # Paramiko's own server can let a message slip out after its CLOSE.
            is_late = ours not in ledger.room and ours in self._transport.channels_seen
            if msg in _HARMLESS or (is_late and msg not in _ANSWERS_TO_OPEN):
                return False
            raise PeerFault(
                f"The server sent {numbers.name_of(msg)} for channel {ours}, which does not await it"
            )
        ledger.opening.discard(ours)
        if msg == numbers.CHANNEL_OPEN_CONFIRMATION:
            ledger.pair(ours, fields[1])
        elif msg in (numbers.CHANNEL_OPEN_FAILURE, numbers.CHANNEL_CLOSE):
            ledger.forget(ours)
            self._at_eof.discard(ours)
        elif msg == numbers.CHANNEL_EOF:
            self._at_eof.add(ours)
        elif msg == numbers.CHANNEL_EXTENDED_DATA and ours in self._at_eof:
            raise PeerFault(f"The server sent error output after the EOF of channel {ours}")
        elif msg in (numbers.CHANNEL_DATA, numbers.CHANNEL_EXTENDED_DATA):
            return self.admit_data(ours, fields[-1])
        elif msg in _ANSWERS_TO_REQUEST:
            # Paramiko would close the channel on a refusal of nothing, and so cut its output short.
            return ledger.take_reply(ours)
        elif msg == numbers.CHANNEL_WINDOW_ADJUST:
            channel = self._transport._channels.get(ours)
            if channel is not None and channel.out_window_size + fields[1] > LARGEST_WINDOW:
                raise PeerFault(f"The server widened the window of channel {ours} past 2^32 - 1")
        return True

    def admit_data(self, ours: int, amount: int) -> bool:
        if ours in self._ledger.opening:
            raise PeerFault(f"The server sent data for channel {ours} before confirming it")
        if not self._ledger.take(ours, amount):
            raise PeerFault(f"The server sent data past the window of channel {ours}")
        return ours not in self._at_eof
