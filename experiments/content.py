"""Test content that can be checked as it streams by, at almost no cost and in constant memory."""

import base64
import random

_PERIOD = 1_000_003  # a prime, so that no packet or block size hides a dropped or repeated piece
_LINE = 8000  # Docker splits longer log lines
_TEXT = base64.b64encode(random.Random(0).randbytes(_PERIOD))
_TWICE = b"\n".join(_TEXT[start : start + _LINE] for start in range(0, _PERIOD, _LINE))[:_PERIOD] * 2
del _TEXT


def blocks(size, block=_PERIOD):
    for offset in range(0, size, block):
        start = offset % _PERIOD
        yield memoryview(_TWICE)[start : start + min(block, size - offset)]


def write(path, size):
    with open(path, "wb") as file:
        file.writelines(blocks(size))


class Checker:
    offset = 0

    def take(self, chunk):
        for start in range(0, len(chunk), _PERIOD):
            piece = memoryview(chunk)[start : start + _PERIOD]
            assert _TWICE.startswith(piece, self.offset % _PERIOD), f"wrong content after byte {self.offset}"
            self.offset += len(piece)

    def finish(self, size):
        assert self.offset == size, f"{self.offset} bytes of {size}"


def check(chunks, size):
    checker = Checker()
    for chunk in chunks:
        checker.take(chunk)
    checker.finish(size)


def check_file(path, size):
    with open(path, "rb") as file:
        check(iter(lambda: file.read(1 << 18), b""), size)
