"""Fits a client transport with the parts that the settings ask for, just before it starts."""

from typing import Any

from rvtee import settings
from rvtee.weaving import failures, logins
from rvtee.weaving.connection import Connection
from rvtee.weaving.delegate import attach as delegate
from rvtee.weaving.harden import attach as harden
from rvtee.weaving.loom import advise
from rvtee.weaving.watch import attach as watch


def protect(transport: Any) -> None:
    try:
        connection = Connection(transport, settings.current())
    except BaseException:
        transport.sock.close()
        raise
    try:
        # Later advice runs outside earlier advice. So the watch sees what the hardening lets through.
        obstacle = delegate.attach(connection) if connection.settings.device != "none" else None
        if connection.settings.harden:
            harden.attach(connection)
        if connection.settings.mode != "off":
            watch.attach(connection, obstacle)
        logins.attach(connection)
        failures.attach(connection)
        advise(transport.packetizer, "_check_keepalive", connection.tick)
    except BaseException as error:
        connection.finish(error)
        transport.sock.close()
        raise
