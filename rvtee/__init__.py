"""`import rvtee` watches a program's Paramiko connections, keeps their keys in a device and hardens them."""

from typing import TYPE_CHECKING, Any

from rvtee.installation import install, install_at_import, uninstall
from rvtee.settings import configure

if TYPE_CHECKING:
    import paramiko

    from rvtee.monitors import Verdict
    from rvtee.weaving.errors import DeviceError, PropertyViolation

__all__ = ["DeviceError", "PropertyViolation", "configure", "install", "uninstall", "verdicts"]


def verdicts(client_or_transport: "paramiko.SSHClient | paramiko.Transport") -> "list[Verdict]":
    """Each property's verdict on a connection, open or closed, from its events so far."""
    from rvtee.weaving.hooks import recorder_of

    return recorder_of(client_or_transport).verdicts()


def __getattr__(name: str) -> Any:
    # The errors derive from Paramiko's, and Paramiko is imported only when the program wants it.
    if name in ("DeviceError", "PropertyViolation"):
        from rvtee.weaving import errors

        return getattr(errors, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


install_at_import()
