"""Hardens one connection."""

import contextlib
import socket
from typing import TYPE_CHECKING

from rvtee.weaving.harden import algorithms, identification, service
from rvtee.weaving.harden.admission import Admission
from rvtee.weaving.harden.exchanges import Exchanges
from rvtee.weaving.harden.ledger import Ledger
from rvtee.weaving.harden.outbox import Outbox
from rvtee.weaving.harden.reader import Reader
from rvtee.weaving.harden.requests import Requests

if TYPE_CHECKING:
    from rvtee.weaving.connection import Connection


def attach(connection: "Connection") -> None:
    sock = connection.transport.sock
    if isinstance(sock, socket.socket):
        # Nagle's delay costs each command 40 ms. A socket that is not TCP has no such option.
        with contextlib.suppress(OSError):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    algorithms.attach(connection)
    identification.attach(connection)
    service.attach(connection)
    ledger = Ledger()
    outbox = connection.outbox = Outbox(connection, ledger)
    exchanges = Exchanges(connection, outbox)
    requests = Requests(connection, outbox)
    Admission(connection, ledger, outbox)
    connection.reader = Reader(connection, outbox, exchanges, requests).run
