"""What every client connection has, whichever loop runs it: its evidence, its device and its failure."""

import abc
import copy
import functools
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import inf

import paramiko
from paramiko import Message, PKey, RSAKey, SSHException
from paramiko.common import DEBUG, MSG_NAMES
from paramiko.ssh_exception import IncompatiblePeer
from paramiko.util import format_binary

import pysecube
from rvtee.evidence.log_entry import LogEntry
from rvtee.evidence.log_record import address
from rvtee.evidence.recorder import Breach, Recorder, first_time, log
from rvtee.evidence.sealing import SealError
from rvtee.evidence.watch import Watch, digest
from rvtee.keys import devices
from rvtee.monitors.fact import Fact
from rvtee.openssh.known_hosts.keys import fingerprint
from rvtee.properties import events
from rvtee.properties import messages as numbers
from rvtee.session import errors as ending
from rvtee.session.interfaces import Bytes
from rvtee.session.session import PACKET_OVERHEAD
from rvtee.settings import Settings
from rvtee.weaving import surface, versions
from rvtee.weaving.advice import Proceed, advise
from rvtee.weaving.errors import (
    BadPacket,
    ConnectionClosed,
    ConnectionLost,
    DeviceError,
    HandshakeTimeout,
    PeerFault,
    PropertyViolation,
    as_error,
)
from rvtee.weaving.host_guard import decide_for
from rvtee.weaving.host_keys import offered_blob
from rvtee.weaving.workers import Job, Workers

# Raising for these would cost `recv` the data that it has just taken, or make `close` fail.
HOUSEKEEPING = (numbers.CHANNEL_WINDOW_ADJUST, numbers.CHANNEL_EOF, numbers.CHANNEL_CLOSE)
_FAULTS: dict[type, type[SSHException]] = {
    ending.OutOfOrder: versions.MessageOrderError or PeerFault,
    ending.Incompatible: IncompatiblePeer,
    ending.HandshakeStalled: HandshakeTimeout,
    ending.UnreadablePacket: BadPacket,
}
_REKEY_PROPERTY = 18
_GROUP_SIZES = {"min_bits": 2048, "preferred_bits": 2048, "max_bits": 8192}


def _jump_under(sock: object) -> str | None:
    """The hosts that carry a connection, nearest first. A ProxyCommand's words may hold a secret."""
    carrier = getattr(getattr(sock, "transport", None), "_rvtee", None)
    if isinstance(carrier, Connection):
        to = carrier.trust.destination
        return ",".join(filter(None, (_jump_under(carrier.transport.sock), address(to.label, to.port))))
    return "(ProxyCommand)" if type(sock).__name__ == "ProxyCommand" else None


class Connection(abc.ABC):
    """Made in the program's thread, where it takes nothing that an interrupt could leak. `open` does that."""

    has_session = False

    def __init__(self, transport: surface.Transport, settings: Settings, obstacle: str | None) -> None:
        """`obstacle` is why the keys must stay in Python, although a device is set."""
        self.transport, self.settings, self._obstacle = transport, settings, obstacle
        self.trust = decide_for(transport, settings)
        self.trust.state, self.trust.warn = self._state_host_key, self._warn_once
        host = self.trust.destination
        entry = LogEntry(settings, host.label, host.port, host.user, _jump_under(transport.sock))
        self.recorder = Recorder(
            settings, host.label, host.port, paramiko.__version__, *host.other_names, entry=entry
        )
        self.watch = Watch(self._state_function(), self._host_key, self._prime_of)
        self.device: pysecube.Device | None = None
        self.slot: pysecube.Connection | None = None
        self.workers: Workers | None = None
        # From the first exchange, whose hash is the session id. A GSSAPI exchange has none.
        self.host_proof: tuple[bytes, bytes] | None = None
        self.on_log: Callable[[logging.Logger, int, object], None] | None = None
        self.on_open: list[Callable[[], None]] = []
        self.closed_as: str | None = None  # `closed` or `exit`, once the program has ended the connection
        self._engines = transport._kex_info
        self._stop_watching_device: Callable[[], None] = lambda: None
        advise(transport, "_verify_key", self._verify_key)

    @property
    @abc.abstractmethod
    def failure(self) -> SSHException | None:
        """The first cause of the connection's death. There is none if the program closed it."""

    @abc.abstractmethod
    def fail(self, error: Exception) -> None:
        """Ends the connection from any thread."""

    @abc.abstractmethod
    def take_over(self) -> None:
        """Advises the transport, whose thread must then call `open`."""

    @abc.abstractmethod
    def is_serving(self) -> bool:
        """Whether the caller runs inside this connection's own machinery, and so must not wait for it."""

    @abc.abstractmethod
    def disown(self, error: SSHException) -> None:
        """In a forked child: from now on every call raises `error`, and the link is the parent's."""

    def _state_function(self) -> Callable[[Fact, bool], object]:
        return self.check

    # The device

    def find_device(self) -> None:
        """In the program's thread, since a token's PIN may be asked for on the terminal."""
        if self.settings.device == "none" or self._obstacle:
            return
        try:
            self.device = devices.get(self.settings.device)
            if self.settings.attest:
                from rvtee.keys.attestation.opt_in import stay_opted_in

                stay_opted_in(self.settings.device.removeprefix("unix:"))
        except (pysecube.DeviceFailure, pysecube.Refused) as cause:
            error = self.translate(cause)
            with suppress(Breach, SealError):
                self.recorder.open()
            self.recorder.end("error", error)
            raise error from None
        self.watch.derivation_ok = self.device.info.derivation_ok

    def limit_packets(self, largest_packet: int) -> None:
        transport, largest = self.transport, largest_packet - PACKET_OVERHEAD
        transport.default_max_packet_size = min(transport.default_max_packet_size, largest)
        advise(transport, "_sanitize_packet_size", lambda proceed, size: min(proceed(size), largest))

    def open(self) -> None:
        """In the transport's thread, before the first byte. `finish` must follow, also if this raises."""
        self.recorder.open()
        if (device := self.device) is not None:
            self.slot = device.connect(in_place=True)
            self._stop_watching_device = devices.watch(device, self._on_device_death)
            if self.recorder.signer is not None:
                self.recorder.signer.bind(self.slot)
            self.slot.observe(self._command)
        self.check(events.Begin(self.settings.device != "none", device is None, self._obstacle))
        for callback in self.on_open:
            callback()

    def _on_device_death(self) -> None:
        self.defer(self._lose_device)

    def _lose_device(self) -> None:
        assert self.device is not None
        try:
            self.device.connections()  # Raises the link's own account of its end.
            raise pysecube.DeviceFailure("it is gone, and the keys with it")
        except (pysecube.DeviceFailure, pysecube.Refused) as error:
            self.fail(error)

    def defer(self, job: Job) -> None:
        """Has a worker run `job`. A finalizer or a signal handler may call this."""
        if self.workers is not None:
            self.workers.submit(job)

    def group_of(self, kex: str) -> tuple[int, int]:
        engine = self._engines[kex]
        return engine.P, engine.G  # type: ignore[attr-defined]

    def _prime_of(self, kex: str) -> int | None:
        return getattr(self._engines.get(kex), "P", None)

    def group_sizes(self, kex: str) -> tuple[int, int, int]:
        least, preferred, most = (getattr(self._engines.get(kex), *size) for size in _GROUP_SIZES.items())
        return least, preferred, most

    def key_seconds(self) -> float:
        return inf if _REKEY_PROPERTY in self.recorder.waived else self.settings.rekey_seconds

    # Evidence

    def check(self, fact: Fact, bulk: bool = False) -> None:
        """States a fact. It raises unless the connection may go on, so call it before acting."""
        try:
            if self.settings.mode == "off" or self.recorder.record(fact, bulk):
                return
        except Breach as breach:
            self.fail(breach)
            raise self.error() or as_error(breach) from None
        raise self.error() or EOFError()

    def note(self, fact: Fact) -> None:
        """States a fact where raising would do harm. If that fails the connection, later calls raise."""
        with suppress(SSHException, EOFError):
            self.check(fact)

    def _command(self, name: str) -> None:
        if fact := self.watch.command(name):
            # Whatever has happened, the slot must be closed.
            self.note(fact) if name == "CLOSE" else self.check(fact)

    def _host_key(self) -> events.HostKey:
        fact = self.trust.standing()
        self.recorder.host_unverified = self.settings.mode != "off" and fact.standing != "known"
        return fact

    def _state_host_key(self, refused: bool) -> None:
        if standing := self.watch.host_key():
            self.note(standing)
        if refused:
            self.note(events.HostKeyRefused())

    def _warn_once(self, text: str) -> None:
        if self.settings.mode != "record" and first_time(text):
            log.warning("%s", text)

    def _verify_key(self, proceed: Proceed, host_key: bytes, signature: bytes) -> None:
        transport = self.transport
        table, name = transport._key_info, str(transport.host_key_type)
        transport._key_info = {**table, name: functools.partial(self._observed_key, table[name])}
        try:
            proceed(host_key, signature)
        finally:
            transport._key_info = table
        self.host_proof = self.host_proof or (host_key, signature)
        if self.trust.offered is None and transport.host_key is not None:
            self.trust.offered = offered_blob(transport.host_key)

    def _observed_key(self, key_class: Callable[..., PKey], *args: object, **kwargs: object) -> PKey:
        key = key_class(*args, **kwargs)

        def verify(proceed: Proceed, data: bytes, signature: Message) -> object:
            del key.verify_ssh_sig
            algorithm = Message(signature.get_remainder()).get_binary()[:64].decode(errors="replace")
            valid = proceed(data, signature)
            rsa_bits = key.get_bits() if isinstance(key, RSAKey) else None
            known = self.trust.knows_later(offered_blob(key))
            self.check(
                events.Signature(
                    bool(valid), digest(data), algorithm, fingerprint(key.asbytes()), rsa_bits, known
                )
            )
            return valid

        advise(key, "verify_ssh_sig", verify)
        return key

    def dump_packets(self, outbound: bool, payloads: Sequence[Bytes]) -> None:
        """For `set_hexdump`, where Paramiko's own packet layer does not run."""
        packetizer = self.transport.packetizer
        if packetizer.get_hexdump():
            verb, prefix = ("Write", "OUT: ") if outbound else ("Read", "IN: ")
            for payload in payloads:
                name = MSG_NAMES.get(payload[0], payload[0])
                packetizer._log(DEBUG, f"{verb} packet <{name}>, length {len(payload)}")
                packetizer._log(DEBUG, format_binary(bytes(payload), prefix))

    # The end

    def translate(self, error: BaseException) -> SSHException:
        """The exception that a program of Paramiko's expects for this cause."""
        if isinstance(error, SSHException):
            return error
        if isinstance(error, Breach):
            return as_error(error)
        if isinstance(error, SealError):
            return DeviceError(str(error))
        if isinstance(error, pysecube.DeviceFailure | pysecube.Refused):
            reason = str(error)
            if self.device and getattr(error, "status", None) is pysecube.Status.WRONG_LENGTH:
                reason += f" (its packets hold {self.device.info.max_packet:,} bytes at most)"
            return DeviceError(f"rvtee's device ({self.settings.device}) failed: {reason}")
        if isinstance(error, ending.Fault):
            # Paramiko's own refusal keeps its class.
            if isinstance(error.__cause__, SSHException):
                return error.__cause__
            return _FAULTS.get(type(error), PeerFault)(str(error))
        if isinstance(error, ending.Ended):
            # `read` takes an EOFError for the end of its file, so only the handshake may raise one.
            if not (self.transport.authenticated or error.by_network):
                return ConnectionClosed(str(error))
            lost = ConnectionLost(str(error))
            lost.between_packets = error.between_packets
            return lost
        unforeseen = SSHException(f"Internal error: {error!r}")
        unforeseen.__cause__ = error
        return unforeseen

    def error(self) -> SSHException | None:
        """A copy of the failure for one caller: a shared one would pile up every thread's traceback."""
        if (failure := self.failure) is None:
            return None
        try:
            error = copy.copy(failure)
        except TypeError:  # Its constructor takes other arguments than it keeps.
            return failure
        error.__cause__ = failure.__cause__
        return error

    def raise_failure(self) -> None:
        if error := self.error():
            raise error

    def mark_closed(self, cause: str) -> None:
        if self.failure is None:
            self.closed_as = self.closed_as or cause

    def finish(self, error: BaseException | None) -> None:
        """Ends the evidence and frees the device's slot. Only the first call's cause counts."""
        if isinstance(error, PropertyViolation):
            cause = "violation"
        elif self.closed_as and self.failure is None:
            cause, error = self.closed_as, None
        else:
            cause = "peer" if error is None or isinstance(error, EOFError | OSError) else "error"
        self._stop_watching_device()
        self.recorder.end(cause, error)
        if self.slot is not None:
            self.slot.close()
