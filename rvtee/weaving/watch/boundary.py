"""States each command that goes to the device for a connection, before it goes (property 36)."""

from typing import TYPE_CHECKING

import pysecube
from rvtee.properties import events
from rvtee.weaving.failures import raise_failure

if TYPE_CHECKING:
    from rvtee.weaving.connection import Connection

# These change no state, so the first after each other command stands for all that follow it.
_BATCHES = ("SEAL", "OPEN")


def attach(connection: "Connection", slot: pysecube.Connection) -> None:
    stated: set[str] = set()

    def observe(command: str) -> None:
        if command in stated:
            return
        if command in _BATCHES:
            stated.add(command)
        else:
            stated.clear()
        # A connection that fails for another reason may still seal its DISCONNECT, and must close its slot.
        if not connection.note(events.DeviceCommand(command=command)) and command != "CLOSE":
            raise_failure(connection)

    slot.observe(observe)
