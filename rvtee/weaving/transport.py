"""Puts a session behind a Paramiko `Transport`: its calls become notes, and its settings the policy."""

import logging
import threading
import weakref
from collections.abc import Callable
from time import monotonic

from paramiko import Message, SSHException
from paramiko.common import DEBUG, ERROR, cMSG_GLOBAL_REQUEST

from rvtee.monitors.fact import Fact
from rvtee.properties import messages as numbers
from rvtee.session.errors import Closed, Ended
from rvtee.session.interfaces import Keys, Outgoing, Preferences
from rvtee.session.session import BATCH_BYTES, Session
from rvtee.session.window import Growth
from rvtee.settings import Settings
from rvtee.weaving import service, surface, userauth, versions, workers
from rvtee.weaving.advice import Proceed, advise, substitute
from rvtee.weaving.connection import HOUSEKEEPING, Connection
from rvtee.weaving.deliveries import Deliveries
from rvtee.weaving.driver import Driver
from rvtee.weaving.errors import ConnectionClosed, ConnectionLost, PropertyViolation, RequestTimeout
from rvtee.weaving.link import link_for
from rvtee.weaving.pipe import Streams
from rvtee.weaving.waits import Receipt

_log = logging.getLogger("rvtee")
# Half of property 18's limit, so that an exchange ends in time.
_REKEY_PACKETS = 1 << 27
# Paramiko's defaults. They bound less of an exchange there, so ours is sshd's own limit for a login.
_STOCK_HANDSHAKE_SECONDS, _STOCK_REKEY_SECONDS, _EXCHANGE_SECONDS = 15, 30, 120
_MIDDLING, _STREAM_BYTES = range(1 << 12, (1 << 17) + 1), 1 << 18
_DATA = (numbers.CHANNEL_DATA, numbers.CHANNEL_EXTENDED_DATA)


class SessionConnection(Connection):
    has_session = True

    def __init__(self, transport: surface.Transport, settings: Settings, timeout: float | None) -> None:
        """`timeout` is that of `start_client`."""
        super().__init__(transport, settings, None)
        self._timeout = timeout
        self._failure: SSHException | None = None
        self._streamed = self._credit = 0
        self._behind: Receipt | None = None
        self._rekeys: list[tuple[int, Receipt]] = []
        session = Session(self, self.watch, monotonic())
        self.driver = Driver(session, link_for(transport.sock), self.recorder, self._wind_up)
        self._deliveries = Deliveries(self, self.driver, self._rekeys)

    def take_over(self) -> None:
        transport = self.transport
        self._engines = transport._kex_info
        self.watch.taps.append(self.dump_packets)
        substitute(transport, "run", self._run)
        substitute(transport, "_send_message", self.post)
        substitute(transport, "_send_user_message", self._send_for_user)
        substitute(transport, "_send_kex_init", self._ask_for_rekey)
        substitute(transport, "renegotiate_keys", self._renegotiate)
        substitute(transport, "global_request", self._global_request)
        substitute(transport, "cancel_port_forward", self._cancel_port_forward)
        advise(transport, "stop_thread", self._stop_thread)
        packetizer = transport.packetizer
        vars(packetizer).update(
            readline=self._deliveries.await_version,
            read_message=self._deliveries.await_login_message,
            send_message=self._send_at_once,
            _trigger_rekey=self._ask_for_rekey,
        )
        advise(packetizer, "set_keepalive", self._set_keepalive)
        if interval := packetizer._Packetizer__keepalive_interval:
            self.driver.post(lambda session: session.keep_alive(interval))
        userauth.attach(transport)
        if isinstance(transport, versions.SERVICE_REQUESTING):
            service.attach(transport, self.driver)  # type: ignore[arg-type]

    def _state_function(self) -> Callable[[Fact, bool], object]:
        # Whatever this raises inside the session ends it there.
        return self.check if self.settings.mode == "off" else self.recorder.record

    # The session's policy

    def preferences(self) -> Preferences:
        ours = self.transport
        lists = (ours.preferred_kex, ours.preferred_keys, ours.preferred_ciphers, ours.preferred_macs)
        return Preferences(*lists, ours.preferred_compression, ours.advertise_strict_kex)

    def version_seconds(self) -> float:
        return self.transport.banner_timeout

    def exchange_seconds(self, first: bool, answered: bool) -> float:
        transport = self.transport
        if not first:
            seconds = transport.clear_to_send_timeout
            return _EXCHANGE_SECONDS if seconds == _STOCK_REKEY_SECONDS else seconds
        seconds = transport.handshake_timeout
        if answered and seconds == _STOCK_HANDSHAKE_SECONDS:
            seconds = max(_EXCHANGE_SECONDS, transport.banner_timeout)
        return max(seconds, self._timeout or 0)

    def keys_are_worn(self, size: int, packets: int) -> bool:
        limits = self.transport.packetizer
        return (
            size >= self.settings.rekey_bytes
            or size >= limits.REKEY_BYTES
            or packets >= _REKEY_PACKETS
            or packets >= limits.REKEY_PACKETS
        )

    # Calls, from any thread

    def post(self, message: Message) -> None:
        """It never waits, as Paramiko may hold a lock."""
        item = Outgoing(message.asbytes())
        self.driver.post(lambda session: session.send(item))

    def write(self, channel: surface.Channel, data: memoryview, stream: int = 0) -> Receipt:
        """Hands a channel's data over in one piece, and does not wait. What the window lacks is held."""
        self.driver.link.is_uploading = len(data) >= _STREAM_BYTES and self.driver.session.is_near
        receipt = Receipt()
        item = Outgoing(data if isinstance(data.obj, bytes) else bytes(data), receipt, channel.chanid, stream)
        self.driver.post(lambda session: session.send(item))
        return receipt

    def room(self) -> int:
        """How much one write should hand over."""
        return min(self.driver.link.room(), BATCH_BYTES)

    def may_write_behind(self, size: int, receipt: Receipt) -> bool:
        """Whether the caller of this write may go on before its bytes are in the kernel.

        That is so only deep in a stream of middling writes, which would each cost a trip to the device, and
        only for what the kernel has room for, so that closing never has to wait.
        """
        self._streamed = self._streamed + size if size in _MIDDLING else 0
        if self._behind is None or self._behind.earned:
            self._credit = self.room() if self._streamed >= _STREAM_BYTES else 0
        if not self._streamed or self._credit < size:
            return False
        self._credit, self._behind = self._credit - size, receipt
        return True

    def confirm(self, receipt: Receipt, patience: float | None = None) -> bool:
        """Returns once the bytes are in the kernel, or false if the link has stood still for `patience`.

        An end that comes after the write is for the next call to report.
        """
        link = self.driver.link
        delivered = link.delivered() if patience else 0
        while not self.driver.wait(receipt, patience):
            if self.driver.ended.is_set():
                raise self.error() or ConnectionLost("Socket is closed")
            if not patience or delivered == (delivered := link.delivered()):
                return False
        return True

    def give_back(self, number: int, count: int) -> None:
        """Widens a channel's window for data that nobody has read."""
        self.driver.post(lambda session: session.consumed(number, count))

    def consumed(self, channel: surface.Channel, streams: Streams, count: int) -> None:
        """The program has read this much."""
        if streams.may_grow and streams.growth is None:
            streams.growth = Growth()
        # The note may wait long, and must not hold the channel, which closes when the program drops it.
        number, growth, reader = channel.chanid, streams.growth, weakref.ref(channel)

        def note(session: Session) -> None:
            threshold = session.consumed(number, count, growth)
            if (alive := reader()) is not None:
                alive.in_window_threshold = threshold

        self.driver.post(note, lambda: self.driver.session.may_defer(number))

    def _send_for_user(self, message: Message) -> None:
        payload = message.asbytes()
        if payload[0] in HOUSEKEEPING:
            self.post(message)
            return
        self.raise_failure()
        # For the rest, the caller goes on to wait for an answer, or loses nothing without one.
        if payload[0] >= numbers.CHANNEL_OPEN and payload[0] not in _DATA:
            self.post(message)
        elif not self._ask(lambda receipt: Outgoing(payload, receipt)).earned:
            self.raise_failure()

    def _ask(self, make: Callable[[Receipt], Outgoing], seconds: float | None = None) -> Receipt:
        item = make(receipt := Receipt())
        self.driver.post(lambda session: session.send(item))
        if not self.driver.wait(receipt, seconds) and not self.driver.ended.is_set():
            raise RequestTimeout(f"The server did not answer a global request within {seconds} seconds")
        return receipt

    def _send_at_once(self, data: Message) -> None:
        payload, receipt = data.asbytes(), Receipt()
        self.driver.post(lambda session: session.send_at_once(payload, receipt))
        self.confirm(receipt)

    def _global_request(self, kind: str, data: tuple[object, ...] | None = None, wait: bool = True) -> object:
        message = Message().add_byte(cMSG_GLOBAL_REQUEST).add_string(kind).add_boolean(wait)
        message.add(*(data or ()))
        self.transport._log(DEBUG, 'Sending global request "%s"', kind)
        payload = message.asbytes()
        if wait:
            receipt = self._ask(lambda it: Outgoing(payload, asker=it), self.transport.channel_timeout)
        else:
            receipt = self._ask(lambda it: Outgoing(payload, it))
        # Programs probe with this, and take `None` for a connection that has gone.
        if not receipt.earned and not isinstance(self.failure, ConnectionLost | ConnectionClosed):
            self.raise_failure()
        reply = None if receipt.answer is None else Message(receipt.answer)
        if wait:
            self.transport.global_response = reply
        return reply

    def _cancel_port_forward(self, address: str, port: int) -> None:
        # Paramiko would drop the handler that the other forwards still need.
        if self.transport.active:
            self.transport.global_request("cancel-tcpip-forward", (address, int(port)), wait=True)

    def _ask_for_rekey(self) -> None:
        self.driver.post(Session.rekey)

    def _renegotiate(self) -> None:
        receipt = Receipt()
        self.driver.post(lambda session: self._rekeys.append((session.rekey(), receipt)))
        if not self.driver.wait(receipt):
            raise self.error() or SSHException("Negotiation failed.")

    def _set_keepalive(self, proceed: Proceed, interval: float, callback: object) -> None:
        proceed(interval, callback)
        self.driver.interrupt(lambda session: session.keep_alive(interval or 0))

    # The end

    @property
    def failure(self) -> SSHException | None:
        error = self.driver.session.error
        if self._failure is None and error is not None:
            is_own_doing = isinstance(error, Closed) or (isinstance(error, Ended) and self.closed_as)
            self._failure = None if is_own_doing else self.translate(error)
        return self._failure

    def fail(self, error: Exception) -> None:
        self.driver.fail(error)

    def is_serving(self) -> bool:
        return not self.driver.may_wait

    def _stop_thread(self, proceed: Proceed) -> None:
        self.mark_closed("closed")
        Driver.close_all([self.driver])
        proceed()

    def disown(self, error: SSHException) -> None:
        self._failure = error
        self.driver.disown(error)

    # The transport's thread

    def _run(self) -> None:
        self.transport._log(DEBUG, "starting thread (client mode)")
        try:
            self.workers = workers.enter()
        except RuntimeError as error:
            self.driver.disown(SSHException(f"rvtee cannot start its threads: {error}"))
        else:
            self.driver.read(self.workers, self._start, self._deliveries.run)
        # Again, for a channel that a last delivery made.
        self._wake_callers()

    def _start(self, session: Session) -> None:
        self.open()
        keys: Keys
        if self.slot is not None and self.device is not None:
            keys, largest_packet = self.slot, self.device.info.max_packet
        else:
            from rvtee.keys.in_python import framing, slot

            keys, largest_packet = slot.Slot(self.group_of, self.watch.derived), framing.LARGEST_PACKET
            self.recorder.on_end.append(lambda _: keys.close())
        self.limit_packets(largest_packet)
        session.start(keys, largest_packet, self.transport.local_version)

    def _wind_up(self) -> None:
        failure = self.failure
        try:
            if isinstance(failure, EOFError | OSError) and isinstance(
                ended := self.driver.session.error, Ended
            ):
                self.transport._log(ERROR if ended.by_network else DEBUG, "%s", failure)
            elif failure is not None and not isinstance(failure, PropertyViolation):
                self.transport._log(ERROR, "Exception (client): %s", failure)
            if failure is None and self._behind is not None and not self._behind.earned:
                _log.warning(
                    "The connection to %r was closed before its last data was sent.", self.recorder.host
                )
            # Callers that wake must find the trace whole.
            self.finish(failure)
        finally:
            self._wake_callers()

    def _wake_callers(self) -> None:
        transport = self.transport
        transport.saved_exception = self.failure
        transport.active = False
        transport.packetizer._Packetizer__closed = True
        for channel in transport._channels.values():
            channel._unlink()
        if transport.auth_handler is not None:
            transport.auth_handler.password = None
            transport.auth_handler.abort()
        with transport.lock:
            transport.server_accept_cv.notify_all()
            waiting: list[threading.Event | None] = [
                transport.completion_event,
                *transport.channel_events.values(),
            ]
        for event in filter(None, waiting):
            event.set()
