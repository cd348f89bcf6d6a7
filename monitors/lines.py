"""Reads the lines of a trace, in pieces of any size and in bounded memory."""

import re
from collections.abc import Iterable, Iterator
from functools import cache, reduce
from operator import or_
from typing import Any

import msgspec

from rvtee.monitors.fact import VOCABULARY, Event, Fact

FORMAT = "rvtee-trace"
VERSION = 1
LONGEST_LINE = 1 << 20
LAST_EVENT = "end"
UNDECODABLE = (msgspec.DecodeError, UnicodeError, RecursionError)


class TraceError(ValueError):
    """Input that is no readable trace. `line` counts from 1."""

    def __init__(self, reason: str, line: int | None = None) -> None:
        super().__init__(reason if line is None else f"line {line}: {reason}")
        self.reason = reason
        self.line = line


class Truncated(Fact):
    """Recording stopped here, at a limit of so many bytes, while the connection went on."""

    what = "truncated"

    limit: int


class _Waiver(msgspec.Struct):
    property: int
    reason: str | None = None


class _Header(msgspec.Struct):
    """The fields that a reader relies on. Others are passed on as they are."""

    host: str | None = None
    port: int | None = None
    waived: list[_Waiver] | None = None


@cache
def _decoder(kinds: tuple[type[Fact], ...]) -> "msgspec.json.Decoder[Event]":
    lines = [
        msgspec.defstruct(kind.__name__, [("watch", kind)], bases=(Event,), tag_field="what", tag=kind.what)
        for kind in kinds
    ]
    return msgspec.json.Decoder(reduce(or_, lines))


def describe_failure(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "the JSON is nested too deeply"
    if isinstance(error, UnicodeError):
        return "the text is not valid UTF-8"
    if str(error).endswith("`$.what`"):
        return f"unknown kind of event, perhaps from a newer rvtee: {str(error)[:200]}"
    return f"damaged event: {str(error)[:200]}"


def is_cut_short(line: bytes) -> bool:
    """Whether more bytes could have made this line whole."""
    for ending in (b"", b"0", b"0000"):  # the parser calls a number or an escape that stops early malformed
        try:
            msgspec.json.decode(line.rstrip() + ending, type=msgspec.Raw)
        except UNDECODABLE as error:
            if "truncated" in str(error):
                return line.lstrip().startswith(b"{")
    return False


class LineReader:
    """`complete` says that the last event is the end. `ended` also accepts that line when it is cut short."""

    def __init__(self) -> None:
        self.header: dict[str, Any] = {}
        self.events = 0
        self.complete = False
        self.ended = False
        self.capped = False
        self._decoder = _decoder(tuple(VOCABULARY.values()))
        self._lines = 0
        self._rest = b""
        self._cut_line: int | None = None
        self._latest = (b"", 1)  # the text of the latest events, and its first line's number

    def batches(self, chunks: Iterable[bytes]) -> Iterator[list[Event]]:
        try:
            for chunk in chunks:
                yield self.feed(chunk)
        except TraceError as error:
            raise TraceError(error.reason, error.line or self._lines + 1) from None
        yield self.finish()

    def feed(self, chunk: bytes) -> list[Event]:
        """The events of the lines that this piece, itself shorter than the longest line, completes."""
        data = self._rest + chunk
        if len(data) > LONGEST_LINE and data.find(b"\n", 0, LONGEST_LINE + 1) < 0:
            raise TraceError("the line is longer than 1 MiB", self._lines + 1)
        end = data.rfind(b"\n") + 1
        self._rest = data[end:]
        return self._decode(data[:end])

    def finish(self) -> list[Event]:
        events = self._decode(self._rest + b"\n") if self._rest else []
        self._rest = b""
        if not self.header:
            raise TraceError("the file is empty", 1)
        return events

    def line_of(self, position: int) -> int | None:
        """Where the event at this position among the latest stands in the file."""
        data, first = self._latest
        numbers = [number for number, line in enumerate(data.split(b"\n"), first) if line.strip()]
        return numbers[position] if position < len(numbers) else None

    def _decode(self, data: bytes) -> list[Event]:
        while data and not self.header:
            line, _, data = data.partition(b"\n")
            self._lines += 1
            if line.strip():
                self.header = self._read_header(line)
        try:
            events = self._decoder.decode_lines(data) if self._cut_line is None else self._one_by_one(data)
        except UNDECODABLE:
            events = self._one_by_one(data)
        self._latest = (data, self._lines + 1)
        self._lines += len(data) - len(data.replace(b"\n", b""))  # several times as fast as `count`
        if events:
            self.events += len(events)
            self.capped = isinstance(events[-1].watch, Truncated)
            self.complete = events[-1].watch.what == LAST_EVENT
            self.ended = self.complete or (self.ended and self._cut_line is not None)
        return events

    def _one_by_one(self, data: bytes) -> list[Event]:
        """Find the line at fault. Only the last may be cut short."""
        events = []
        for number, line in enumerate(data.split(b"\n"), self._lines + 1):
            if not line.strip():
                continue
            if self._cut_line is not None:
                raise TraceError("damaged event: the line stops early", self._cut_line)
            try:
                events.append(self._decoder.decode(line))
            except UNDECODABLE as error:
                if FORMAT.encode() in line:
                    raise TraceError("a second header: a file holds one connection", number) from None
                if not is_cut_short(line):
                    raise TraceError(describe_failure(error), number) from None
                self._cut_line = number
                self.ended |= bool(re.search(rf'"what":\s*"{LAST_EVENT}"'.encode(), line))
        return events

    def _read_header(self, line: bytes) -> dict[str, Any]:
        try:
            header = msgspec.json.decode(line)
        except RecursionError as error:
            raise TraceError(describe_failure(error), self._lines) from None
        except UNDECODABLE:
            header = None
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise TraceError(f'not a trace: it lacks the header with "format": "{FORMAT}"', self._lines)
        version = header.get("version")
        if type(version) is not int or version != VERSION:
            reason = f"unknown format version {version!r:.40}; this rvtee reads version {VERSION}"
            raise TraceError(reason, self._lines)
        try:
            msgspec.convert(header, _Header)
        except msgspec.ValidationError as error:
            raise TraceError(f"damaged header: {error}", self._lines) from None
        return header
