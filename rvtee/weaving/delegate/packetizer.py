"""Paramiko's packet layer with the device in place of its ciphers. No key ever reaches this file."""

import contextlib
import socket
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from paramiko import Channel, Message, SSHException
from paramiko.common import DEBUG, MSG_CHANNEL_DATA, MSG_CHANNEL_WINDOW_ADJUST, MSG_NAMES, cMSG_NEWKEYS
from paramiko.compress import ZlibDecompressor
from paramiko.packet import NeedRekeyException, Packetizer
from paramiko.util import format_binary

import pysecube
from pysecube import Fault, Frames
from rvtee.weaving.delegate.discard import discard_then_close
from rvtee.weaving.delegate.inflow import Inflow
from rvtee.weaving.delegate.runs import merge_adjustments, merge_data
from rvtee.weaving.delegate.upload_pause import UploadPause
from rvtee.weaving.errors import (
    BadPacket,
    ConnectionClosed,
    ConnectionLost,
    DeviceError,
    PeerFault,
    is_timeout,
)
from rvtee.weaving.negotiation import macs_in_use

if TYPE_CHECKING:
    from rvtee.weaving.connection import Connection

    # The subclass shares its parent's name-mangled state, which the stubs do not list.
    _Packetizer = Any
else:
    _Packetizer = Packetizer

_AEAD_TAG = 16
_LARGEST_INFLATED = 256 << 10
_MERGERS = {MSG_CHANNEL_DATA: merge_data, MSG_CHANNEL_WINDOW_ADJUST: merge_adjustments}
_FAULTS = {
    Fault.LENGTH: "Bad packet length: it is too short or past the limit of {limit:,} bytes",
    Fault.ALIGNMENT: "Invalid packet blocking: the length is not a multiple of the block size",
    Fault.MAC: "Mismatched MAC: a packet was corrupted or forged",
    Fault.PADDING: "Bad packet padding: it is under 4 bytes or longer than the packet",
    Fault.EMPTY: "Bad packet: its payload is empty",
    Fault.SEQUENCE: "Sequence number rolled over during initial kex",
}


def _translate(connection: "Connection", error: Exception) -> Exception:
    if connection.recorder.ended:
        return connection.error() or EOFError()
    if isinstance(error, pysecube.Refused) and error.status is pysecube.Status.BAD_PEER_VALUE:
        return PeerFault("The server's key exchange value or group is invalid or out of range")
    reason = str(error)
    packetizer = connection.device_packetizer
    if packetizer and isinstance(error, pysecube.Refused) and error.status is pysecube.Status.WRONG_LENGTH:
        reason += f" (its packets hold {packetizer.device.info.max_packet:,} bytes at most)"
    failure = DeviceError(f"rvtee's device ({connection.settings.device}) failed: {reason}")
    connection.fail(failure)
    return connection.error() or failure


@contextlib.contextmanager
def device_errors(connection: "Connection") -> Iterator[None]:
    try:
        yield
    except (pysecube.DeviceFailure, pysecube.Refused) as error:
        raise _translate(connection, error) from None


class DevicePacketizer(_Packetizer):  # type: ignore[misc]
    _Packetizer__remainder: bytes

    @classmethod
    def adopt(cls, connection: "Connection", device: pysecube.Device) -> "DevicePacketizer":
        """Turns the transport's packetizer into one of these, so that what a program set on it stays."""
        slot = device.connect()
        packetizer: DevicePacketizer = connection.transport.packetizer
        packetizer.__class__ = cls
        packetizer._prepare(connection, device, slot)
        return packetizer

    def _prepare(self, connection: "Connection", device: pysecube.Device, slot: pysecube.Connection) -> None:
        self.device = device
        self.slot = slot
        self.discarding = False
        self.upload_pause = UploadPause()
        # Called with each sealed batch before it is written.
        self.on_sealed: Callable[[Sequence[bytes], Frames], None] | None = None
        # The data that each channel may still receive. Packets are merged only within it.
        self.windows: Mapping[int, int] = {}
        # Which packets the last message came from, and the longest payload among them.
        self.delivered: tuple[Frames, int, int, int]
        self._connection = connection
        self._opened: pysecube.Opened | None = None
        self._next = 0
        self._inflow = Inflow(
            self._Packetizer__socket, self.upload_pause, acknowledge=connection.settings.harden
        )
        self._need = 1
        self._length_is_secret = False
        self._takes_views = isinstance(self._Packetizer__socket, socket.socket | Channel)

    def release(self) -> None:
        self.slot.close()

    def check_device(self) -> None:
        if not self.device.alive():
            with device_errors(self._connection):
                self.device.connections()  # Raises the link's own account of its end.
            raise _translate(self._connection, pysecube.DeviceFailure("it is gone, and the keys with it"))

    def send_message(self, data: Message) -> None:
        self.send_payloads([data.asbytes()])

    def send_payloads(self, payloads: Sequence[bytes]) -> None:
        with self._Packetizer__write_lock:
            if self.discarding:
                raise self._connection.error() or EOFError()
            compress = self._Packetizer__compress_engine_out
            try:
                wire, frames = self.slot.seal([compress(each) for each in payloads] if compress else payloads)
            except (pysecube.DeviceFailure, pysecube.Refused) as error:
                raise _translate(self._connection, error) from None
            if self._Packetizer__dump_packets:
                for payload in payloads:
                    self._dump("Write", "OUT: ", payload)
            if self.on_sealed is not None:
                self.on_sealed(payloads, frames)
            self.write_all(wire if self._takes_views else bytes(wire))
            self.upload_pause.note_send(len(wire))
            self._Packetizer__sent_bytes += len(wire)
            self._Packetizer__sent_packets += len(payloads)
            if self._Packetizer__sent_bytes >= self.REKEY_BYTES or (
                self._Packetizer__sent_packets >= self.REKEY_PACKETS
            ):
                self._trigger_rekey()

    def send_newkeys(self, compressor: Any) -> None:
        self._connection.transport._send_message(Message(cMSG_NEWKEYS))
        with self._Packetizer__write_lock, device_errors(self._connection):
            self.slot.activate_out()
            self.set_outbound_compressor(compressor)
            # This resets Paramiko's counters, and a true engine tells it that keepalives may start.
            self.set_outbound_cipher(True, 0, None, self._tag_sizes()[0], b"")

    def take_newkeys(self, decompressor: Any) -> None:
        with device_errors(self._connection):
            self.slot.activate_in()
        self.set_inbound_compressor(decompressor)
        self.set_inbound_cipher(True, 0, None, self._tag_sizes()[1], b"")
        transport = self._connection.transport
        self._length_is_secret = (
            transport.remote_cipher.endswith("-cbc") and "-etm@" not in transport.remote_mac
        )

    def _tag_sizes(self) -> list[int]:
        transport = self._connection.transport
        return [transport._mac_info[mac]["size"] if mac else _AEAD_TAG for mac in macs_in_use(transport)]

    def read_message(self) -> tuple[int, Message]:
        opened = self._opened
        if opened is None or self._next == len(opened.payloads):
            opened = self._open()
        first = self._next
        payload: bytes | memoryview = opened.payloads[first]
        self._next = first + 1
        seqno = opened.frames.sequences[first]
        if self._Packetizer__compress_engine_in is not None:
            payload = self._inflate(payload)
        elif payload[0] in _MERGERS and not self._Packetizer__dump_packets:
            run = _MERGERS[payload[0]](opened.payloads[first:], self.windows)
            if run is not None:
                message, count, largest = run
                message.seqno = seqno
                self._next = first + count
                self.delivered = (opened.frames, first, self._next, largest)
                return payload[0], message
        if self._Packetizer__dump_packets:
            self._dump("Read", "IN: ", bytes(payload))
        self.delivered = (opened.frames, first, first + 1, len(payload))
        message = Message(bytes(payload[1:]))
        message.seqno = seqno
        return payload[0], message

    def _inflate(self, payload: bytes | memoryview) -> bytes:
        engine = self._Packetizer__compress_engine_in
        limit = _LARGEST_INFLATED
        try:
            if isinstance(engine, ZlibDecompressor):
                inflated = engine.z.decompress(payload, limit + 1)
            else:
                inflated = engine(bytes(payload))
        except zlib.error as error:
            raise self._refuse(f"Bad compressed packet: {error}") from None
        if len(inflated) > limit:
            raise self._refuse("Bad compressed packet: it inflates past the limit of 256 KiB")
        if not inflated:
            raise self._refuse(_FAULTS[Fault.EMPTY])
        return inflated

    def _open(self) -> pysecube.Opened:
        """The next batch that has a packet in it."""
        fault = self._opened.fault if self._opened is not None else None
        self._opened = None
        while fault is None:
            self._fill()
            try:
                opened = self.slot.open(self._inflow.pending)
            except (pysecube.DeviceFailure, pysecube.Refused) as error:
                raise _translate(self._connection, error) from None
            consumed, fault = opened.consumed, opened.fault
            self._need = opened.need
            self._inflow.pending = self._inflow.pending[consumed:]
            if opened.payloads:
                self._count_received(consumed, len(opened.payloads))
                self._opened, self._next = opened, 0
                return opened
        if self._length_is_secret and fault in (Fault.LENGTH, Fault.ALIGNMENT, Fault.MAC):
            self.discarding = True
            discard_then_close(self._Packetizer__socket, len(self._inflow.pending))
        raise self._refuse(_FAULTS[fault].format(limit=self.device.info.max_packet))

    def _count_received(self, size: int, packets: int) -> None:
        self._Packetizer__received_bytes += size
        self._Packetizer__received_packets += packets
        if self._Packetizer__received_bytes >= self.REKEY_BYTES or (
            self._Packetizer__received_packets >= self.REKEY_PACKETS
        ):
            self._trigger_rekey()

    def _fill(self) -> None:
        """Reads until the device has enough to go on."""
        if self._Packetizer__remainder:
            self._inflow.pending = memoryview(self._Packetizer__remainder)
            self._Packetizer__remainder = b""
        while len(self._inflow.pending) < self._need:
            if self.handshake_timed_out():
                raise EOFError
            between_packets = not self._inflow.pending
            try:
                goes_on = self._inflow.read(self._need)
            except OSError as error:
                if self.closed:
                    raise EOFError from None
                if not is_timeout(error):
                    raise
                self._inflow.rest()
                self._check_keepalive()
                if between_packets and self.need_rekey():
                    raise NeedRekeyException from None
                continue
            if not goes_on:
                if between_packets or self.closed:
                    raise EOFError
                kind = ConnectionLost if self._connection.transport.authenticated else ConnectionClosed
                # An answer now would tell that the length was a valid one.
                self.discarding = self._length_is_secret
                raise self._refuse("The connection was cut in the middle of a packet", kind)

    def _refuse(self, reason: str, kind: type[SSHException] = BadPacket) -> SSHException:
        error = kind(reason)
        self._connection.refuse(error, packet=kind is BadPacket)
        self._connection.blame(error)
        return error

    def _dump(self, verb: str, prefix: str, payload: bytes) -> None:
        self._log(DEBUG, f"{verb} packet <{MSG_NAMES.get(payload[0], payload[0])}>, length {len(payload)}")
        self._log(DEBUG, format_binary(payload, prefix))
