"""Messages as the packet layer hands them over."""

import functools
import io
import struct

from paramiko import Message

from rvtee.weaving.errors import PeerFault

# Message number, recipient channel and data length.
DATA_HEADER = struct.Struct(">BII")
TWO_NUMBERS = struct.Struct(">II")
LARGEST_WINDOW = (1 << 32) - 1


class ChannelData(Message):
    """The data of consecutive CHANNEL_DATA packets of one channel, which reads as a single such message."""

    def __init__(self, channel: int, data: bytes) -> None:
        self.channel = channel
        self.data = data

    @functools.cached_property
    def packet(self) -> io.BytesIO:  # type: ignore[override]
        return io.BytesIO(TWO_NUMBERS.pack(self.channel, len(self.data)) + self.data)


class StrictMessage(Message):
    """Refuses a field that runs past its packet, where Paramiko would make up zeros."""

    def get_bytes(self, n: int) -> bytes:
        field = self.packet.read(n)
        if len(field) < n:
            raise PeerFault(
                f"The server sent a truncated message: a field of {n} bytes has only {len(field)}"
            )
        return field

    def get_int(self) -> int:
        return int.from_bytes(self.get_bytes(4))

    def get_text(self) -> str:
        return self.get_binary().decode(errors="replace")


def excerpt(text: str | bytes, limit: int = 200) -> str:
    """A peer's words, quoted, short and free of control characters."""
    if isinstance(text, bytes):
        text = text.decode(errors="replace")
    return repr(str(text)[:limit])
