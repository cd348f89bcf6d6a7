"""SSH key exchange and packet crypto in a device, so that no key enters this process.

Importing this package loads no library and starts nothing; making a `Device` does both.
"""

from pysecube._connection import Connection
from pysecube._device import Device
from pysecube._errors import DeviceFailure, Refused, Status
from pysecube._values import Fault, Frames, Group, Info, KexResult, Opened, Sealed

__all__ = [
    "Connection",
    "Device",
    "DeviceFailure",
    "Fault",
    "Frames",
    "Group",
    "Info",
    "KexResult",
    "Opened",
    "Refused",
    "Sealed",
    "Status",
]
