"""Observes what Paramiko's logging really shows to someone (properties 5 and 6)."""

import logging
import re
from typing import TYPE_CHECKING

from rvtee.properties import events
from rvtee.weaving.advice import Proceed, advise

if TYPE_CHECKING:
    from rvtee.weaving.connection import Connection

_NONE_MAC = re.compile(r"(?is)(?=.*\bnone\b)(?=.*\bmacs?\b)")


def _reaches_handler(logger: logging.Logger, level: int) -> bool:
    handlers = []
    current: logging.Logger | None = logger
    while current is not None:
        handlers += current.handlers
        current = current.parent if current.propagate else None
    if not handlers and logging.lastResort is not None:
        handlers = [logging.lastResort]
    return any(each.level <= level and not isinstance(each, logging.NullHandler) for each in handlers)


class _Observer:
    __slots__ = ("_connection", "_stated")

    def __init__(self, connection: "Connection") -> None:
        self._connection = connection
        self._stated: tuple[str, ...] = ()

    def observe(self, logger: logging.Logger, level: int, text: object, source: str = "log") -> None:
        if not logger.isEnabledFor(level):
            return
        if level <= logging.DEBUG:
            if source not in self._stated and _reaches_handler(logger, level):
                self._stated += (source,)
                self._connection.note(events.DebugOutput(source=source))
        # Paramiko's own errors quote the server, which must not be able to stand in for the warning.
        elif level == logging.WARNING and _NONE_MAC.match(str(text)) and _reaches_handler(logger, level):
            self._connection.note(events.NoneMacWarning())

    def transport_log(self, proceed: Proceed, level: int, text: object, *args: object) -> None:
        self.observe(self._connection.transport.logger, level, text)
        proceed(level, text, *args)

    def packetizer_log(self, proceed: Proceed, level: int, text: object) -> None:
        transport = self._connection.transport
        self.observe(transport.logger, level, text, "packet dump" if transport.get_hexdump() else "log")
        proceed(level, text)


def attach(connection: "Connection") -> None:
    observer = _Observer(connection)
    connection.on_log = observer.observe
    advise(connection.transport, "_log", observer.transport_log)
    advise(connection.transport.packetizer, "_log", observer.packetizer_log)
