"""The packet layer: the bytes that have come, compression, and the trips to the keys' holder.

Compression goes packet by packet in wire order, as it may start between two packets of one batch.
"""

import zlib
from collections.abc import Sequence

import pysecube
from pysecube import Frames, Sealed
from rvtee.session.errors import UnreadablePacket
from rvtee.session.interfaces import Agreement, Bytes, Keys

LARGEST_PAYLOAD = 256 << 10
# The buffer grows while the link keeps filling it, so that an idle connection waits on a small one.
_USUAL_BUFFER, _LARGEST_BUFFER = 1 << 11, 1 << 20
_SMALL_READ = 256
_NO_FRAMES = Frames(0, 0, (), (), (), ())
_DELAYED = "zlib@openssh.com"
_FAULTS = {
    pysecube.Fault.LENGTH: "Bad packet length: it is too short or past the limit of {limit:,} bytes",
    pysecube.Fault.ALIGNMENT: "Invalid packet blocking: the length is not a multiple of the block size",
    pysecube.Fault.MAC: "Mismatched MAC: a packet was corrupted or forged",
    pysecube.Fault.PADDING: "Bad packet padding: it is under 4 bytes or longer than the packet",
    pysecube.Fault.EMPTY: "Bad packet: its payload is empty",
    pysecube.Fault.SEQUENCE: "Sequence number rolled over during initial kex",
}
_BEFORE_THE_MAC = (pysecube.Fault.LENGTH, pysecube.Fault.ALIGNMENT, pysecube.Fault.MAC)


class Packets:
    def __init__(self, keys: Keys, largest_packet: int) -> None:
        self.pending = memoryview(b"")  # read, and not yet opened
        self.need = 1  # the pending bytes without which there is nothing to open
        self.frames = _NO_FRAMES  # of the last batch that was opened
        self.index = 0  # in that batch, of the packet that `next` gives
        self.size = self.count = 0  # under the current keys, both directions added
        self.keys = keys
        self._largest_packet = largest_packet
        self._buffer = memoryview(bytearray(_USUAL_BUFFER))
        self._last_read = 0
        self._was_filled = False
        self._payloads: list[memoryview] = []
        self._fault: pysecube.Fault | None = None
        self._length_is_secret = False
        self._logged_in = False
        self._compression_out = self._compression_in = "none"
        self._deflater: zlib._Compress | None = None
        self._inflater: zlib._Decompress | None = None

    def space(self, at_rest: bool = False) -> memoryview:
        """Where the next bytes from the link go. `fill` then says how many came. Few come `at_rest`."""
        if self.index == len(self._payloads):  # The wait may be long, and must not keep that batch in memory.
            self._payloads, self.frames, self.index = [], _NO_FRAMES, 0
        kept, size = len(self.pending), len(self._buffer)
        if at_rest and not kept:
            size = _SMALL_READ
        elif self._was_filled:
            size = max(size, min(8 * size, _LARGEST_BUFFER))
        elif not kept and self._last_read < _SMALL_READ:
            size = _USUAL_BUFFER
        if (size := max(size, self.need, kept + 1)) != len(self._buffer):
            self._buffer = self.keys.buffer(size)
        if kept:
            self._buffer[:kept] = self.pending
        self.pending = self._buffer[:kept]
        return self._buffer[kept:]

    def fill(self, count: int) -> None:
        self.pending = self._buffer[: len(self.pending) + count]
        self._last_read, self._was_filled = count, len(self.pending) == len(self._buffer)

    def is_exhausted(self) -> bool:
        """Whether `ahead` would give nothing."""
        return self.index == len(self._payloads) and self._fault is None and len(self.pending) < self.need

    def ahead(self) -> Sequence[Bytes]:
        """The payloads that come next, as far as they can be known. None is empty. `skip` passes them."""
        while self.index == len(self._payloads):
            if not self._open():
                return ()
        if self._inflater is not None:
            return [self._inflate(self._inflater, self._payloads[self.index])]
        return self._payloads[self.index :]

    def skip(self, count: int) -> None:
        """Must follow each `ahead` that gave anything."""
        self.index += count

    def _open(self) -> bool:
        self._payloads, self.index = [], 0
        if self._fault is not None:
            hide = self._length_is_secret and self._fault in _BEFORE_THE_MAC
            reason = _FAULTS[self._fault].format(limit=self._largest_packet)
            raise UnreadablePacket(reason, LARGEST_PAYLOAD - len(self.pending) if hide else None)
        if len(self.pending) < self.need:
            return False
        consumed, self.need, self._payloads, self.frames, self._fault = self.keys.open(self.pending)
        self.pending = self.pending[consumed:]
        self.size += consumed
        self.count += len(self._payloads)
        return True

    @staticmethod
    def _inflate(inflater: "zlib._Decompress", payload: Bytes) -> bytes:
        try:
            inflated = inflater.decompress(payload, LARGEST_PAYLOAD + 1)
        except zlib.error as error:
            raise UnreadablePacket(f"Bad compressed packet: {error}") from None
        if len(inflated) > LARGEST_PAYLOAD:
            raise UnreadablePacket("Bad compressed packet: it inflates past the limit of 256 KiB")
        if not inflated:
            raise UnreadablePacket(_FAULTS[pysecube.Fault.EMPTY])
        return inflated

    def seal(self, payloads: Sequence[bytes]) -> Sealed:
        if (deflater := self._deflater) is not None:
            payloads = [deflater.compress(each) + deflater.flush(zlib.Z_FULL_FLUSH) for each in payloads]
        sealed = self.keys.seal(payloads)
        self.size += len(sealed.wire)
        self.count += len(payloads)
        return sealed

    def _compresses(self, name: str) -> bool:
        return name != "none" and (self._logged_in or name != _DELAYED)

    # New keys get a new compression state (RFC 4253 section 6.2).
    def activate_out(self, agreement: Agreement) -> None:
        self.keys.activate_out()
        self._compression_out = agreement.compression_out
        self._deflater = zlib.compressobj() if self._compresses(self._compression_out) else None

    def activate_in(self, agreement: Agreement) -> None:
        self.keys.activate_in()
        self._compression_in = agreement.compression_in
        self._inflater = zlib.decompressobj() if self._compresses(self._compression_in) else None
        self._length_is_secret = agreement.cipher_in.endswith("-cbc") and "-etm@" not in str(agreement.mac_in)
        self.size = self.count = 0

    def log_in(self) -> None:
        self._logged_in = True
        if self._compression_out == _DELAYED:
            self._deflater = zlib.compressobj()
        if self._compression_in == _DELAYED:
            self._inflater = zlib.decompressobj()
