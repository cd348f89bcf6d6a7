"""The fields that the server's messages must have, checked before a handler acts on part of one."""

from collections.abc import Sequence
from struct import Struct

from rvtee.properties import messages as numbers
from rvtee.weaving.errors import PeerFault
from rvtee.weaving.messages import StrictMessage

# b is a boolean, u a uint32 and s a string. A full stop allows nothing further, where OpenSSH allows nothing.
_LAYOUTS = {
    numbers.DEBUG: "bss",
    numbers.GLOBAL_REQUEST: "sb",
    numbers.CHANNEL_OPEN: "suuu",
    numbers.CHANNEL_OPEN_CONFIRMATION: "uuuu",
    numbers.CHANNEL_OPEN_FAILURE: "uuss",
    numbers.CHANNEL_WINDOW_ADJUST: "uu.",
    numbers.CHANNEL_DATA: "us.",
    numbers.CHANNEL_EXTENDED_DATA: "uus.",
    numbers.CHANNEL_EOF: "u.",
    numbers.CHANNEL_CLOSE: "u.",
    numbers.CHANNEL_REQUEST: "usb",
    numbers.CHANNEL_SUCCESS: "u.",
    numbers.CHANNEL_FAILURE: "u.",
}
# The messages that are numbers alone are the frequent ones.
_NUMBERS = {
    msg: Struct(f">{layout.count('u')}I") for msg, layout in _LAYOUTS.items() if not layout.strip("u.")
}


def read_fields(msg: int, body: bytes) -> Sequence[int]:
    """The value of each number and the length of each string. Other messages are left to their handlers."""
    if (whole := _NUMBERS.get(msg)) is not None and len(body) == whole.size:
        return whole.unpack(body)
    message = StrictMessage(body)
    fields = []
    for kind in _LAYOUTS.get(msg, ""):
        if kind == "u":
            fields.append(message.get_int())
        elif kind == "s":
            fields.append(len(message.get_binary()))
        elif kind == "b":
            fields.append(message.get_boolean())
        elif extra := len(message.get_remainder()):
            raise PeerFault(f"The server sent {extra} bytes after the last field of {numbers.name_of(msg)}")
    return fields
