"""Makes one connection emit its events."""

from typing import TYPE_CHECKING

from rvtee.properties import events
from rvtee.weaving.watch import boundary, logs
from rvtee.weaving.watch.device_packets import DevicePackets
from rvtee.weaving.watch.exchange import ExchangeWatch
from rvtee.weaving.watch.wire import WireWatch

if TYPE_CHECKING:
    from rvtee.weaving.connection import Connection


def attach(connection: "Connection", obstacle: str | None) -> None:
    wire = WireWatch(connection)
    ExchangeWatch(connection)
    if connection.device_packetizer is not None:
        DevicePackets(connection.device_packetizer, wire)
        boundary.attach(connection, connection.device_packetizer.slot)
    else:
        from rvtee.weaving.watch.stock_keys import StockKeys
        from rvtee.weaving.watch.stock_packets import StockPackets

        StockPackets(connection, wire, StockKeys(connection))
    logs.attach(connection)
    connection.check(
        events.Begin(
            device_set=connection.settings.device != "none",
            keys_in_python=connection.device_packetizer is None,
            reason=obstacle,
        )
    )
    if connection.settings.leak_allow is not None:
        from rvtee.weaving.watch import leaks

        leaks.attach(connection, connection.settings.leak_allow)
