"""A hardened connection's reader thread: it dispatches to Paramiko's handlers, and says why it ends."""

import contextlib
import threading
import time
from typing import TYPE_CHECKING, Any

import paramiko.transport
from paramiko import Message, ProxyCommandFailure, SSHException
from paramiko.common import DEBUG, ERROR, INFO, OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED, WARNING
from paramiko.packet import NeedRekeyException

from rvtee.properties import messages as numbers
from rvtee.weaving.errors import (
    CallbackFailed,
    ConnectionClosed,
    ConnectionLost,
    DeviceError,
    PeerFault,
    PropertyViolation,
)
from rvtee.weaving.harden.admission import NotUnderstood, PassedOver
from rvtee.weaving.harden.exchanges import Exchanges
from rvtee.weaving.harden.outbox import Outbox
from rvtee.weaving.harden.requests import Requests
from rvtee.weaving.messages import ChannelData, StrictMessage, excerpt

if TYPE_CHECKING:
    from rvtee.weaving.connection import Connection

_PROTOCOL_ERROR, _KEY_EXCHANGE_FAILED = 2, 3
# Their handlers run the program's code: its key, its prompt handler, its forwarding handler.
_CALLING_BACK = (numbers.SERVICE_ACCEPT, 60, numbers.CHANNEL_OPEN)
_OUR_OWN = (PeerFault, PropertyViolation, DeviceError, ProxyCommandFailure)


def _message(msg: int) -> Message:
    return Message().add_byte(bytes([msg]))


class Reader:
    def __init__(
        self, connection: "Connection", outbox: Outbox, exchanges: Exchanges, requests: Requests
    ) -> None:
        self._connection = connection
        self._transport = connection.transport
        self._outbox = outbox
        self._exchanges = exchanges
        self._requests = requests
        self._greeted = False
        self._understood = True
        self._transport.packetizer._check_keepalive = self._tick

    def run(self) -> None:
        transport = self._transport
        self._outbox.reader_thread = threading.get_ident()
        lingering = paramiko.transport._active_threads  # type: ignore[attr-defined]
        lingering.append(transport)
        try:
            transport._log(DEBUG, "starting thread (client mode)")
            transport.packetizer.write_all(f"{transport.local_version}\r\n".encode())
            transport._check_banner()
            self._greeted = True
            transport._send_kex_init()
            transport._expect_packet(numbers.KEXINIT)
            while transport.active:
                self._step()
        except Exception as error:
            self._explain(error)
        finally:
            lingering.remove(transport)
            self._wind_up()

    def _step(self) -> None:
        transport = self._transport
        try:
            msg, message = transport.packetizer.read_message()
        except NeedRekeyException:
            self._tick()
            return
        self._understood = message.__class__ is not PassedOver
        if message.__class__ is ChannelData:
            if (channel := transport._channels.get(message.channel)) is not None:
                channel._feed(message.data)
        else:
            self._handle(msg, message)
        now = self._requests.heard_at = time.monotonic()
        if self._exchanges.running:
            self._exchanges.heard(msg, message, self._understood, now)
        self._exchanges.upkeep(now)
        if self._outbox.queue:
            self._outbox.nudge()

    def _tick(self) -> None:
        now = time.monotonic()
        self._exchanges.upkeep(now)
        self._requests.keep_alive(now, self._exchanges.running)
        self._outbox.nudge()

    def _handle(self, msg: int, message: Any) -> None:
        try:
            self._dispatch(msg, message)
        except Exception as error:
            ours = _OUR_OWN if msg in _CALLING_BACK else (SSHException, EOFError)
            if isinstance(error, ours) or self._connection.failure or self._connection.closed_by_program:
                raise
            # Only the type is named, as a callback's own words might hold a password.
            problem = f"{type(error).__name__} while handling {numbers.name_of(msg)}"
            if msg in _CALLING_BACK:
                raise CallbackFailed(f"The program's callback raised {problem}") from error
            if isinstance(error, TypeError) and self._is_gssapi_step(msg):
                raise SSHException(f"Paramiko's own GSSAPI key exchange raised {problem}: {error}") from error
            raise PeerFault(
                f"The server sent a malformed message: {problem}: {excerpt(str(error))}"
            ) from error

    def _is_gssapi_step(self, msg: int) -> bool:
        """Paramiko 4.0's code for the fixed groups fails on a sound reply."""
        return msg in numbers.KEX_METHOD and self._connection.negotiation.name.startswith("gss-")

    def _dispatch(self, msg: int, message: Any) -> None:
        transport = self._transport
        if isinstance(message, NotUnderstood):
            self._answer_unimplemented(msg, message)
        elif isinstance(message, PassedOver):
            transport._log(DEBUG, "Ignoring %s", numbers.name_of(msg))
        elif msg in transport._channel_handler_table:
            if (channel := transport._channels.get(message.get_int())) is not None:
                transport._channel_handler_table[msg](channel, message)
        elif msg in transport._expected_packet and numbers.NEWKEYS < msg < numbers.USERAUTH_REQUEST:
            transport._expect_packet()
            transport.kex_engine.parse_next(msg, message)
        elif msg in (numbers.KEXINIT, numbers.NEWKEYS):
            self._exchange_step(msg, message)
        elif msg == numbers.DISCONNECT:
            code, reason = message.get_int(), excerpt(message.get_binary())
            transport._log(INFO, "Disconnect (code %d): %s", code, reason)
            raise ConnectionClosed(f"The server disconnected (code {code}): {reason}")
        elif msg == numbers.DEBUG:
            transport._parse_debug(Message(message.asbytes()))
        elif msg in (numbers.REQUEST_SUCCESS, numbers.REQUEST_FAILURE):
            self._requests.answer(Message(message.asbytes()) if msg == numbers.REQUEST_SUCCESS else None)
        elif msg == numbers.CHANNEL_OPEN and self._refused_forward(StrictMessage(message.asbytes())):
            pass
        elif msg in transport._handler_table:
            transport._handler_table[msg](message)
        elif transport.auth_handler is not None and msg in transport.auth_handler._handler_table:
            self._authentication_step(msg, message)
        elif msg == numbers.UNIMPLEMENTED:
            transport._log(WARNING, "The server did not implement one of our messages")
            self._requests.not_understood()
        elif msg != numbers.IGNORE:
            self._answer_unimplemented(msg, message)

    def _answer_unimplemented(self, msg: int, message: Any) -> None:
        self._understood = False
        self._transport._log(WARNING, "Oops, unhandled type %d (%r)", msg, numbers.name_of(msg))
        self._transport._send_message(_message(numbers.UNIMPLEMENTED).add_int(message.seqno))

    def _exchange_step(self, msg: int, message: Message) -> None:
        transport = self._transport
        transport._expect_packet()
        if msg == numbers.KEXINIT:
            self._exchanges.join()
        transport._handler_table[msg](message)
        if msg == numbers.NEWKEYS:
            self._exchanges.finish()

    def _authentication_step(self, msg: int, message: Message) -> None:
        handler = self._transport.auth_handler
        if msg in self._transport._expected_packet:
            self._transport._expect_packet()
        if msg in (numbers.USERAUTH_SUCCESS, numbers.USERAUTH_FAILURE):
            handler.password = handler.interactive_handler = None
        handler._handler_table[msg](message)

    def _refused_forward(self, message: Message) -> bool:
        """Paramiko accepts a connection for any port once it has asked for one."""
        if message.get_text() != "forwarded-tcpip":
            return False
        theirs, _window, _packet_size = message.get_int(), message.get_int(), message.get_int()
        message.get_binary()
        if self._requests.forwarded_ports[message.get_int()]:
            return False
        refusal = _message(numbers.CHANNEL_OPEN_FAILURE).add_int(theirs)
        self._transport._send_message(
            refusal.add_int(OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED).add_string("").add_string("")
        )
        return True

    def _explain(self, error: Exception) -> None:
        connection, transport = self._connection, self._transport
        if connection.closed_by_program:
            return
        if isinstance(error, EOFError | OSError) and not isinstance(error, PeerFault):
            reason = str(error) if isinstance(error, SSHException) else "The server closed the connection"
            if isinstance(error, OSError):
                reason = f"The connection was lost: {error.strerror or error}"
            # `read` takes an EOFError for the end of its file, so only the handshake may raise one.
            kind = (
                ConnectionLost if transport.authenticated or isinstance(error, OSError) else ConnectionClosed
            )
            failure: SSHException = kind(reason)
            transport._log(DEBUG if isinstance(error, EOFError) else ERROR, "%s", reason)
        else:
            failure = error if isinstance(error, SSHException) else SSHException(f"Internal error: {error!r}")
            if not isinstance(failure, PropertyViolation):
                transport._log(ERROR, "Exception (client): %s", failure)
            if connection.failure in (None, failure):
                self._tell_server(failure)
        if failure is not error:
            failure.__cause__ = error
        connection.blame(failure)
        transport.saved_exception = connection.failure

    def _tell_server(self, failure: SSHException) -> None:
        connection = self._connection
        if isinstance(failure, PropertyViolation | DeviceError | ProxyCommandFailure | CallbackFailed):
            return
        if connection.failure is None:
            connection.refuse(failure)
        if self._greeted and not getattr(connection.device_packetizer, "discarding", False):
            # The words stay general: which check failed is no business of whoever forged the packet.
            code = _PROTOCOL_ERROR if self._transport.initial_kex_done else _KEY_EXCHANGE_FAILED
            farewell = _message(numbers.DISCONNECT).add_int(code).add_string("protocol error").add_string("")
            connection.blame(failure)
            self._outbox.disconnect(farewell.asbytes())

    def _wind_up(self) -> None:
        transport = self._transport
        self._outbox.disconnect()
        # Callers that wake must find the trace whole.
        self._connection.finish(self._connection.failure)
        transport.active = False
        self._connection.hang_up()
        for channel in transport._channels.values():
            channel._unlink()
        if transport.auth_handler is not None:
            transport.auth_handler.password = None
            transport.auth_handler.abort()
        with transport.lock:
            transport.server_accept_cv.notify_all()
            waiting = [transport.completion_event, *transport.channel_events.values()]
        for event in filter(None, waiting):
            event.set()
        with contextlib.suppress(OSError, SSHException):
            transport.sock.close()
