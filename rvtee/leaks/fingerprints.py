"""Recognises received plaintext by keyed hashes of its pieces, in bounded memory.

Each piece of 48 bytes that starts at a multiple of 16 in a stream is remembered. Any run of 63 bytes or more
holds a whole such piece, and what is sent is searched at every offset.
"""

import binascii
import re
import struct
from collections import Counter
from collections.abc import Iterator
from itertools import repeat
from operator import itemgetter
from typing import Generic, TypeVar

Owner = TypeVar("Owner")

PIECE = 48
STRIDE = 16
WINDOW_BYTES = 4 << 20
# What a search must see again of the previous send: 64 bytes in hex, with line breaks.
OVERLAP = 160

_PIECES = struct.Struct(f"{PIECE}s")
_FIRST = itemgetter(0)
_BASE64 = re.compile(rb"[A-Za-z0-9+/]{%d,}" % (PIECE * 4 // 3))
_HEX = re.compile(rb"[0-9A-Fa-f]{%d,}" % (PIECE * 2))
_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def _pieces(data: bytes, start: int) -> Iterator[bytes]:
    end = start + max(0, len(data) - start) // PIECE * PIECE
    return map(_FIRST, _PIECES.iter_unpack(memoryview(data)[start:end]))


def _is_telling(piece: bytes) -> bool:
    """Runs of zeros, padding and rulers turn up everywhere."""
    counts = Counter(piece)
    return len(counts) > 4 and max(counts.values()) <= PIECE * 3 // 4


def _decodings(data: bytes) -> Iterator[tuple[str, bytes]]:
    yield "raw", data
    unwrapped = data.translate(_URL_SAFE, b"\r\n")
    for run in _HEX.findall(unwrapped):
        for start in range(2):
            yield "hex", binascii.a2b_hex(run[start : len(run) - (len(run) - start) % 2])
    for run in _BASE64.findall(unwrapped):
        for start in range(4):
            digits = run[start : len(run) - ((len(run) - start) % 4 == 1)]
            yield "base64", binascii.a2b_base64(digits + b"==")


class Fingerprints(Generic[Owner]):
    """Threads may share it. It remembers the last `window` bytes at least, and twice that at most."""

    def __init__(self, window: int = WINDOW_BYTES) -> None:
        self._most = window // STRIDE
        self._newer: dict[int, Owner] = {}
        self._older: dict[int, Owner] = {}

    def remember(self, data: bytes, owner: Owner) -> bytes:
        """Returns the last few bytes, which must come again in front of the stream's next data."""
        if len(self._newer) >= self._most:
            self._older, self._newer = self._newer, {}
        for start in range(0, PIECE, STRIDE):
            self._newer.update(zip(map(hash, _pieces(data, start)), repeat(owner)))
        return data[max(0, (len(data) - PIECE) // STRIDE + 1) * STRIDE :]

    def find(self, data: bytes) -> dict[Owner, str]:
        """Whose plaintext is in `data`, and in which encoding."""
        found: dict[Owner, str] = {}
        generations = [each for each in (self._newer, self._older) if each]
        for encoding, decoded in _decodings(data) if generations else ():
            for start in range(min(PIECE, len(decoded) - PIECE + 1)):
                hashes = list(map(hash, _pieces(decoded, start)))
                for known in generations:
                    if not known.keys().isdisjoint(hashes):
                        for key, piece in zip(hashes, _pieces(decoded, start), strict=True):
                            if key in known and known[key] not in found and _is_telling(piece):
                                found[known[key]] = encoding
        return found
