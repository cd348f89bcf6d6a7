"""One connection's evidence: numbers its events, feeds the monitors, trace and log, and applies the mode."""

import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import inf
from typing import Any

from rvtee.evidence import log_record, observers
from rvtee.evidence.log_entry import LogEntry
from rvtee.evidence.sealing import DeviceSigner, SealError
from rvtee.monitors import Monitor, Verdict
from rvtee.monitors.fact import Fact
from rvtee.monitors.folder import Limits, flag
from rvtee.monitors.trace import DEFAULT_LIMITS, TraceWriter, mark_waived, replay
from rvtee.properties import events
from rvtee.settings import HOST_KNOWN, NO_SECRETS, Settings

log = logging.getLogger("rvtee")

_CLOSING_LEVELS = {"enforce": ("error",), "strict": ("error", "warning")}
_FLUSH_SECONDS = 0.1
_MOST_REMEMBERED = 100_000
# Another event follows each of these at once, and one write serves both.
_PRELUDES = {
    events.Offer,
    events.Agreement,
    events.Exchange,
    events.DeviceCommand,
    events.HostKey,
    events.Login,
}
_told: set[object] = set()


def first_time(subject: object) -> bool:
    """Whether the user has yet to hear of `subject` from this process."""
    if subject in _told:
        return False
    if len(_told) >= _MOST_REMEMBERED:
        _told.clear()
    _told.add(subject)
    return True


class Breach(Exception):
    """The mode demands that the connection close. `fields` is empty unless a property is the reason."""

    def __init__(self, text: str, fields: dict[str, Any]) -> None:
        super().__init__(text)
        self.fields = fields


def _cannot_log(settings: Settings, error: OSError) -> str:
    return (
        f"rvtee cannot write the connection log in {settings.log_dir}: {error.strerror or error}. "
        "Set log_dir to a writable folder, or to off."
    )


def _warn_of_lost_log(settings: Settings, trouble: str) -> None:
    if first_time(("log", settings.log_dir)):
        log.warning("%s Connections go on without it.", trouble)


def write_entry(entry: LogEntry, settings: Settings, ending: str, error: str | None) -> None:
    entry.conclude(ending, error)
    try:
        entry.write()
    except OSError as cause:
        _warn_of_lost_log(settings, _cannot_log(settings, cause))


def publish_entry(entry: LogEntry) -> None:
    try:
        entry.publish()
    except Exception as error:  # The program's own filter or exporter must not keep a connection open.
        if first_time("publish"):
            log.warning("rvtee could not hand a connection's record to logging or tracing: %r", error)


def _limits(settings: Settings) -> Limits:
    size = settings.trace_limit_bytes
    return Limits(min(DEFAULT_LIMITS.trace_bytes, size), size, settings.trace_limit_count)


class Recorder:
    def __init__(
        self,
        settings: Settings,
        host: str,
        port: int | None,
        paramiko_version: str,
        *other_names: str,
        entry: LogEntry | None = None,
    ) -> None:
        """A waiver may also name the host by one of its `other_names`."""
        self.host = host
        self.waived = settings.waived(host, port, *other_names)
        self.host_unverified = False
        self.ended = False
        self.trace_path: str | None = None
        self.on_end: list[Callable[[observers.Observed], None]] = []
        self._settings = settings
        self._entry = None if settings.mode == "off" else entry
        self._identity = (host, port, paramiko_version)
        self._other_names = other_names
        self._sequel: Recorder | None = None
        self._properties = settings.properties()
        self._monitor = None if settings.mode in ("record", "off") else Monitor(self._properties)
        self._trace: TraceWriter | None = None
        self.signer = (
            DeviceSigner(settings, settings.trace_dir) if settings.seal and settings.trace_dir else None
        )
        self._lock = threading.RLock()
        self._next_id = 0
        # Wall-clock time for people, yet a step of that clock must not trip a deadline.
        self._epoch = time.time() - time.monotonic()
        self._flush_at = 0.0
        self._buffered = False
        # Closing takes a while, as it comes after the logging. No other thread's packet may pass meanwhile.
        self._grounds: tuple[str, dict[str, Any]] | None = None

    def _header(self) -> dict[str, object]:
        settings, (host, port, paramiko_version) = self._settings, self._identity
        return {
            "host": host,
            "port": port,
            "mode": settings.mode,
            "device": settings.device,
            "harden": settings.harden,
            "local_user": log_record.local_user(),
            "machine": log_record.machine(),
            "program": log_record.program(),
            "pid": os.getpid(),
            "paramiko": paramiko_version,
            "waived": [{"property": number, "reason": why} for number, why in self.waived.items()],
        }

    def open(self) -> None:
        """Starts the trace and the entry in the log. `end` must follow, also if this raises."""
        settings = self._settings
        with self._lock:
            if self.ended:
                return
            if settings.mode != "off" and settings.trace_dir is not None:
                try:
                    self._trace = TraceWriter(
                        settings.trace_dir, self._header(), _limits(settings), self.signer
                    )
                    self.trace_path = str(self._trace.path)
                except OSError as error:
                    self._lose_trace(self._cannot_write(error))
            if self._entry is not None:
                try:
                    self._entry.open(self.trace_path)
                except OSError as error:
                    self._lose_log(_cannot_log(settings, error))
        for observer in observers.on_connection:
            observer(self)

    def record(self, fact: Fact, bulk: bool = False) -> bool:
        """Returns false once the connection has ended, and raises `Breach` when it has to."""
        violations: Sequence[Verdict] = ()
        trouble = log_trouble = None
        with self._lock:
            if self.ended:
                return False
            if self._grounds is not None and isinstance(fact, events.Packets):
                raise Breach(*self._grounds)
            try:
                number = self._next_id
                self._next_id = number + 1
                now = self._epoch + time.monotonic()
                if self._monitor is not None:
                    violations = self._monitor.step(number, now, fact)
                if self._trace is not None:
                    may_wait = now < self._flush_at if bulk else type(fact) in _PRELUDES
                    self._buffered = buffered = may_wait and not violations
                    if not buffered:
                        self._flush_at = now + _FLUSH_SECONDS
                    self._trace.write(number, now, fact, buffered, bool(violations))
            except OSError as error:
                # Keeping the error would keep the caller's frames, and a command waits for its stdin to go.
                trouble = self._cannot_write(error)
            if (entry := self._entry) is not None:
                try:
                    if bulk:
                        entry.sizes[type(fact)] += fact.size or 0  # type: ignore[attr-defined]
                    else:
                        entry.note(fact)
                except OSError as error:
                    log_trouble = _cannot_log(self._settings, error)
            if violations:
                log_trouble = self._keep(violations) or log_trouble
        if violations:
            self._judge(violations)
        if trouble is not None:
            self._lose_trace(trouble)
        if log_trouble is not None:
            self._lose_log(log_trouble)
        return True

    def _keep(self, violations: Sequence[Verdict]) -> str | None:
        """Tells later packets, the sweep and the log of them. Returns any trouble with the log."""
        trouble = None
        for verdict in violations:
            waived = verdict.property in self.waived
            if not waived and self._closes(verdict):
                self._grounds = self._grounds or self._describe(verdict, closes=True)
            if self.trace_path is not None and not waived:
                with suppress(OSError):  # The trace itself has the violation.
                    flag(self.trace_path, verdict.level)
            if self._entry is not None:
                try:
                    self._entry.violated(verdict, waived)
                except OSError as error:
                    trouble = _cannot_log(self._settings, error)
        return trouble

    def record_late(self, fact: Fact) -> None:
        """A finished trace stays as it is, so a fact that comes after the end gets a trace of its own."""
        sequel = Recorder(self._settings, *self._identity, *self._other_names)
        try:
            sequel.open()
        except SealError as error:
            log.warning("%s", error)
            sequel = Recorder(self._settings._replace(trace_dir=None), *self._identity, *self._other_names)
            sequel.open()
        self._sequel = sequel
        try:
            sequel.record(fact)
        finally:
            sequel.end("closed")

    @property
    def deadline(self) -> float:
        """When `tick` is next needed, by the monotonic clock."""
        due = min(self._clock_due(), self._flush_at if self._buffered else inf) - self._epoch
        entry = self._entry
        return due if entry is None or due < entry.due else entry.due

    def _clock_due(self) -> float:
        monitor, trace = self._monitor, self._trace
        return min(monitor.deadline if monitor else inf, trace.seal_due if trace else inf)

    def tick(self) -> None:
        """An idle connection has no events, yet its deadlines pass and its trace must reach the disk."""
        if self._epoch + time.monotonic() > self._clock_due():
            self.record(events.Clock())
        try:
            with self._lock:
                self._buffered = False
                if self._trace is not None:
                    self._trace.flush()
        except OSError as error:
            self._lose_trace(self._cannot_write(error))
        try:
            with self._lock:
                if self._entry is not None and time.monotonic() >= self._entry.due:
                    self._entry.save()
        except OSError as error:
            self._lose_log(_cannot_log(self._settings, error))

    def end(self, cause: str, error: BaseException | None = None) -> None:
        with self._lock:
            if self.ended:
                return
            name, entry = type(error).__name__ if error else None, self._entry
            try:
                self.record(events.End(cause=cause, error=name))
            except Breach:
                pass  # It is logged, and the connection is closing already.
            finally:
                self.ended = True
                self._close_trace()
                if entry is not None:
                    self._entry = None
                    write_entry(entry, self._settings, cause, name)
            for callback in self.on_end:
                callback(self)
        if entry is not None:
            publish_entry(entry)

    def abandon(self) -> None:
        """In a forked child: the trace and the entry are the parent's."""
        self._lock = threading.RLock()
        self.ended = True
        self.signer = self._entry = None
        if self._trace is not None:
            self._trace.abandon()
            self._trace = None

    def verdicts(self) -> list[Verdict]:
        with self._lock:
            if self._monitor is not None:
                found = self._monitor.verdicts()
            elif self.trace_path is not None:
                self.tick()
                found = list(replay(self.trace_path, self._properties).verdicts)
            else:
                found = Monitor(self._properties).verdicts(complete=False)
        late = {each.property: each for each in self._sequel.violations()} if self._sequel else {}
        return mark_waived((late.get(each.property, each) for each in found), self._header())

    def violations(self) -> list[Verdict]:
        return [each for each in self.verdicts() if each.verdict == "violated"]

    def _judge(self, violations: Sequence[Verdict]) -> None:
        breach = None
        for verdict in violations:
            if verdict.property in self.waived:
                continue
            closes = self._closes(verdict)
            # Word of an unknown host must not silence word of its changed key.
            detail = verdict.message if verdict.property in (HOST_KNOWN, NO_SECRETS) else None
            if not closes and not first_time((self.host, verdict.property, detail)):
                continue
            text, fields = self._describe(verdict, closes)
            # A log record has a `name` of its own.
            extra = {"property_name" if key == "name" else key: value for key, value in fields.items()}
            log.log(logging.ERROR if verdict.level == "error" else logging.WARNING, "%s", text, extra=extra)
            if closes and breach is None:
                breach = Breach(text, fields)
        if breach is not None:
            raise breach

    def _closes(self, verdict: Verdict) -> bool:
        levels, host_keys = _CLOSING_LEVELS.get(self._settings.mode, ()), self._settings.host_keys
        if verdict.property == HOST_KNOWN:
            return bool(levels) and host_keys == "known"
        return verdict.level in levels and not (verdict.property == NO_SECRETS and host_keys == "any")

    def _describe(self, verdict: Verdict, closes: bool) -> tuple[str, dict[str, Any]]:
        advice = next(each.advice for each in self._properties if each.number == verdict.property)
        parts = [
            f"rvtee: property {verdict.property} ({verdict.name}) violated at event {verdict.event} "
            f"of the connection to {self.host!r}: {verdict.message.rstrip('.')}.",
            "The connection is closed." if closes else "",
            advice,
            f"Trace: {self.trace_path}" if self.trace_path else "",
        ]
        return " ".join(filter(None, parts)), {
            "property": verdict.property,
            "name": verdict.name,
            "level": str(verdict.level),
            "event": verdict.event,
            "host": self.host,
            "trace": self.trace_path,
        }

    def _close_trace(self) -> None:
        with self._lock:
            trace, self._trace = self._trace, None
        if trace is not None:
            try:
                trace.close()
            except OSError as error:
                self._warn_of_lost_trace(self._cannot_write(error))
        if self.signer is not None:
            self.signer.close()

    def _lose_trace(self, trouble: str) -> None:
        try:
            if self._settings.mode == "strict":
                raise self._breach(f"{trouble} Strict mode allows no connection without one.")
            self._warn_of_lost_trace(trouble)
        finally:
            self._close_trace()

    def _lose_log(self, trouble: str) -> None:
        if self._settings.mode == "strict":
            raise self._breach(f"{trouble} Strict mode allows no connection without it.")
        _warn_of_lost_log(self._settings, trouble)

    def _breach(self, text: str) -> Breach:
        self._grounds = self._grounds or (text, {})
        return Breach(text, {})

    def _warn_of_lost_trace(self, trouble: str) -> None:
        if first_time(self._settings.trace_dir):
            log.warning("%s Connections go on without one.", trouble)

    def _cannot_write(self, error: OSError) -> str:
        return (
            f"rvtee cannot write a trace in {self._settings.trace_dir}: {error.strerror or error}. "
            "Set trace_dir to a writable folder, or to off."
        )
