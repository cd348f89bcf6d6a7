"""The loop of a session's reader: it hands each delivery to Paramiko's objects and handlers."""

from paramiko import Channel, Message, ProxyCommandFailure, SSHException
from paramiko.common import DEBUG, WARNING

from rvtee.properties import messages as numbers
from rvtee.session import interfaces as given
from rvtee.session.errors import Fault, excerpt
from rvtee.session.session import Session
from rvtee.weaving import versions
from rvtee.weaving.connection import Connection
from rvtee.weaving.driver import Driver
from rvtee.weaving.errors import CallbackFailed, DeviceError, PeerFault, PropertyViolation
from rvtee.weaving.host_keys import offered_blob
from rvtee.weaving.pipe import ChunkPipe, join
from rvtee.weaving.waits import Receipt

# Their handlers run the program's code: its key, its prompt handler, its forwarding handler.
_CALLING_BACK = (numbers.SERVICE_ACCEPT, numbers.USERAUTH_INFO_REQUEST, numbers.CHANNEL_OPEN)
_LOGIN = range(numbers.USERAUTH_REQUEST, numbers.GLOBAL_REQUEST)
_NOT_THE_SERVERS_FAULT = (PropertyViolation, DeviceError, ProxyCommandFailure)


class StrictMessage(Message):
    """Refuses a field that runs past its packet, where Paramiko would make up zeros."""

    def get_bytes(self, n: int) -> bytes:
        field = self.packet.read(n)
        if len(field) < n:
            raise PeerFault(
                f"The server sent a truncated message: a field of {n} bytes has only {len(field)}"
            )
        return field

    def get_int(self) -> int:
        return int.from_bytes(self.get_bytes(4), "big")

    def get_text(self) -> str:
        return self.get_binary().decode(errors="replace")


def _cause_of_death(error: Exception, msg: int) -> Exception:
    """What a handler's error means for the session."""
    cause: Exception
    # Only the type is named, as a callback's own words might hold a password.
    problem = f"{type(error).__name__} while handling {numbers.name_of(msg)}"
    if isinstance(error, _NOT_THE_SERVERS_FAULT):
        return error
    if msg in _CALLING_BACK and not isinstance(error, PeerFault):
        cause = CallbackFailed(f"The program's callback raised {problem}")
    elif isinstance(error, SSHException):
        cause = Fault(str(error))
    else:
        cause = Fault(f"The server sent a malformed message: {problem}: {excerpt(str(error))}")
    cause.__cause__ = error
    return cause


class Deliveries:
    """`rekeys` has whoever waits for an exchange, with its number."""

    __slots__ = ("_connection", "_driver", "_rekeys", "_transport", "_version")

    def __init__(self, connection: Connection, driver: Driver, rekeys: list[tuple[int, Receipt]]) -> None:
        self._connection, self._transport = connection, connection.transport
        self._driver, self._rekeys = driver, rekeys
        self._version: str | None = None

    def run(self) -> None:
        self._transport._check_banner()
        self.await_version()
        self._transport.remote_version = str(self._version)
        while True:
            self._deliver(self._driver.receive())

    def await_version(self, timeout: float | None = None) -> str:
        """Paramiko will log the line, so it gets one that is free of control characters.

        The session keeps the time, so `timeout` is only there for Paramiko's call.
        """
        while self._version is None:
            line = self._driver.receive()
            assert isinstance(line, given.Line)
            if line.is_version:
                self._version = line.text
            else:
                self._transport._log(DEBUG, "Banner: %s", excerpt(line.text))
        return excerpt(self._version, len(self._version))[1:-1]

    def await_login_message(self) -> tuple[int, Message]:
        """Paramiko 4's GSSAPI login reads the server's tokens itself, from inside a handler."""
        while True:
            delivery = self._driver.receive()
            if isinstance(delivery, given.Message) and delivery.number in _LOGIN:
                return delivery.number, StrictMessage(delivery.fields)
            self._deliver(delivery)

    def _deliver(self, delivery: given.Delivery) -> None:
        transport = self._transport
        if isinstance(delivery, given.Data):
            if (channel := transport._channels.get(delivery.channel)) is not None:
                self._driver.returns_soon = type(channel) is Channel
                pipe = channel.in_buffer
                for data in join(delivery.parts, pipe.read_size if isinstance(pipe, ChunkPipe) else 0):
                    channel._feed(data)
            return
        try:
            if isinstance(delivery, given.Message):
                self._dispatch(delivery)
            elif isinstance(delivery, given.Reply) and isinstance(delivery.asker, Receipt):
                delivery.asker.answer = delivery.fields
                delivery.asker.settle()
            elif isinstance(delivery, given.Agreed):
                self._show_agreement(delivery)
            elif isinstance(delivery, given.HostProof):
                self._verify(delivery)
            elif isinstance(delivery, given.Keyed):
                self._show_keys(delivery.number)
        except Exception as error:
            msg = delivery.number if isinstance(delivery, given.Message) else numbers.KEXDH_REPLY
            self._driver.fail(_cause_of_death(error, msg))

    def _dispatch(self, delivery: given.Message) -> None:
        transport, handler = self._transport, self._transport.auth_handler
        msg, message = delivery.number, StrictMessage(delivery.fields)
        message.seqno = delivery.sequence
        if msg in transport._channel_handler_table:
            if (channel := transport._channels.get(message.get_int())) is not None:
                self._driver.returns_soon = type(channel) is Channel
                transport._channel_handler_table[msg](channel, message)
        elif msg == numbers.CHANNEL_OPEN_CONFIRMATION and not self._is_awaited(delivery.fields):
            closing = given.Outgoing(bytes([numbers.CHANNEL_CLOSE]) + delivery.fields[4:8])
            self._driver.post(lambda session: session.send(closing))
        elif msg in transport._handler_table:
            versions.handle(transport, msg, message)
        elif handler is not None and msg in handler._handler_table:
            if msg in (numbers.USERAUTH_SUCCESS, numbers.USERAUTH_FAILURE):
                handler.password = handler.interactive_handler = None
            versions.handle(handler, msg, message)
        elif msg == numbers.DEBUG:
            # Paramiko escapes the text byte by byte before it asks whether anyone listens.
            if (
                transport.logger.isEnabledFor(DEBUG)
                or transport._parse_debug.__module__ != "paramiko.transport"
            ):
                transport._parse_debug(message)
        else:
            transport._log(WARNING, "Oops, unhandled type %d (%r)", msg, numbers.name_of(msg))
            self._driver.call(lambda session: session.not_understood(delivery.sequence))

    def _is_awaited(self, confirmation: bytes) -> bool:
        """Whoever opened the channel may have timed out, and dropped it."""
        return self._transport._channels.get(int.from_bytes(confirmation[:4], "big")) is not None

    def _show_agreement(self, delivery: given.Agreed) -> None:
        transport, agreed = self._transport, delivery.agreement
        transport.in_kex, transport._latest_kex_init = True, delivery.client_kexinit
        transport.local_kex_init, transport.remote_kex_init = delivery.client_kexinit, delivery.server_kexinit
        transport.host_key_type, transport.agreed_on_strict_kex = agreed.host_key, agreed.strict
        transport.local_cipher, transport.remote_cipher = agreed.cipher_out, agreed.cipher_in
        # Paramiko names a MAC even where the cipher has its own.
        unused = next(iter(transport.preferred_macs), None)
        transport.local_mac, transport.remote_mac = agreed.mac_out or unused, agreed.mac_in or unused
        transport.local_compression = agreed.compression_out
        transport.remote_compression = agreed.compression_in
        transport._log(DEBUG, "Kex: %s", agreed.kex)
        transport._log(DEBUG, "Agreed: %s", agreed)

    def _verify(self, proof: given.HostProof) -> None:
        transport, earlier = self._transport, self._transport.host_key
        transport.session_id = proof.session_id
        transport._set_K_H(None, proof.exchange_hash)
        try:
            transport._verify_key(proof.host_key, proof.signature)
        except ValueError as error:
            raise PeerFault(f"The server's host key or signature is malformed: {error}") from error
        key = transport.host_key
        if key is not None and (objection := self._connection.trust.objection_to_later(offered_blob(key))):
            transport.host_key = earlier
            raise PeerFault(objection)
        self._driver.call(Session.trust_host)

    def _show_keys(self, number: int) -> None:
        transport = self._transport
        transport.local_kex_init = transport.remote_kex_init = None
        transport.initial_kex_done, transport.in_kex = True, False
        transport.clear_to_send.set()
        if transport.completion_event is not None:
            transport.completion_event.set()
        while self._rekeys and self._rekeys[0][0] <= number:
            self._rekeys.pop(0)[1].settle()
