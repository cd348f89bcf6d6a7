"""`import rvtee` watches a program's Paramiko connections, keeps their keys in a device and hardens them."""

from typing import TYPE_CHECKING, Any

from rvtee.installation import install, install_at_import, uninstall
from rvtee.settings import configure

if TYPE_CHECKING:
    import paramiko

    from rvtee.monitors import Verdict
    from rvtee.weaving.device_key import DeviceKey
    from rvtee.weaving.errors import DeviceError, PropertyViolation

__all__ = ["DeviceError", "DeviceKey", "PropertyViolation", "configure", "install", "uninstall", "verdicts"]


def verdicts(client_or_transport: "paramiko.SSHClient | paramiko.Transport") -> "list[Verdict]":
    """Each property's verdict on a connection, open or closed, from its events so far."""
    from rvtee.weaving.hooks import recorder_of

    return recorder_of(client_or_transport).verdicts()


def __getattr__(name: str) -> Any:
    # These derive from Paramiko's classes, and Paramiko is imported only when the program wants it.
    if name in ("DeviceError", "PropertyViolation"):
        from rvtee.weaving import errors

        return getattr(errors, name)
    if name == "DeviceKey":
        from rvtee.weaving.device_key import DeviceKey

        return DeviceKey
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


install_at_import()
