"""SSH key exchange and packet crypto in a device, so that no key enters this process.

Importing this package loads no library and starts nothing; making a `Device` does both. `Token` offers a
SEcube token's own commands.
"""

from pysecube._connection import Connection
from pysecube._device import Device
from pysecube._errors import DeviceFailure, Refused, Status, TokenRefused
from pysecube._token import Aes, Token
from pysecube._usb import Plugged, find_tokens
from pysecube._values import Fault, Frames, Group, Info, KexResult, Opened, Sealed

__all__ = [
    "Aes",
    "Connection",
    "Device",
    "DeviceFailure",
    "Fault",
    "Frames",
    "Group",
    "Info",
    "KexResult",
    "Opened",
    "Plugged",
    "Refused",
    "Sealed",
    "Status",
    "Token",
    "TokenRefused",
    "find_tokens",
]
