"""Keeps a folder of traces within bounds, with many processes at work and none waiting for another.

A writer locks its trace, and the kernel drops that lock when the process dies: unlocked means finished. Each
new trace, and each share of bytes, appends a mark to a tally file. A sweep frees a tenth of the limits and is
due when the marks could have used that up, so a connection pays for a listing only once in a long while.
"""

import fcntl
import os
import re
import stat
import time
from contextlib import suppress
from pathlib import Path

import msgspec

TALLY = ".tally"
SIGNATURE = b'{"format":"rvtee-trace"'
NAME = r"\d{8}T\d{6}\.\d{6}Z-\d+-[0-9a-f]{8}\.jsonl"
HEADER_GRACE_SECONDS = 3600
_PRIVATE = os.O_CLOEXEC | os.O_NOFOLLOW | os.O_NONBLOCK


class Limits(msgspec.Struct, frozen=True):
    trace_bytes: int = 64 << 20
    folder_bytes: int = 1 << 30
    folder_traces: int = 10_000

    @property
    def marks(self) -> int:
        """How many marks lie between two sweeps."""
        return max(1, self.folder_traces // 10)

    @property
    def share(self) -> int:
        """The bytes that one mark stands for."""
        return max(1, self.folder_bytes // 10 // self.marks)


def create(folder: Path) -> tuple[Path, int]:
    """A new, locked trace file and its descriptor."""
    _make_private(folder)
    seconds, micros = divmod(time.time_ns() // 1000, 1_000_000)
    stamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime(seconds))
    path = folder / f"{stamp}.{micros:06}Z-{os.getpid()}-{os.urandom(4).hex()}.jsonl"
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND | os.O_CLOEXEC, 0o600)
    # Where there are no locks the sweep cannot take one either, and leaves the trace alone.
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    return path, descriptor


def _make_private(folder: Path) -> None:
    if not folder.is_dir():
        _make_private(folder.parent)
        folder.mkdir(0o700, exist_ok=True)


def is_live(descriptor: int) -> bool:
    """Whether a writer may still add to this trace. Ask only once it has its header, and so its lock."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return True
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    return False


def charge(folder: Path, marks: int, limits: Limits) -> None:
    """Claim room before using it, and sweep if that is due."""
    try:
        tally = os.open(folder / TALLY, os.O_WRONLY | os.O_CREAT | os.O_APPEND | _PRIVATE, 0o600)
    except FileNotFoundError:
        return  # the folder was removed under a live trace, so there is nothing to bound
    try:
        before = os.fstat(tally).st_size
        if before == 0 or before + marks > limits.marks:
            os.ftruncate(tally, 0)
            os.write(tally, b"." * marks)
            _sweep(folder, limits)
        else:
            os.write(tally, b"." * marks)
    finally:
        os.close(tally)


def _sweep(folder: Path, limits: Limits) -> None:
    """Sweeps may overlap: each counts a trace that another has just removed as gone."""
    ours = re.compile(NAME).fullmatch
    traces = []
    with os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                if ours(entry.name) and stat.S_ISREG((status := entry.stat(follow_symlinks=False)).st_mode):
                    traces.append((status.st_mtime, entry.path, status.st_size))
    extra_traces = len(traces) - (limits.folder_traces - limits.marks)
    extra_bytes = sum(size for _, _, size in traces) - (limits.folder_bytes - limits.marks * limits.share)
    for modified, path, size in sorted(traces):
        if extra_traces <= 0 and extra_bytes <= 0:
            break
        if _remove_if_finished(path, modified):
            extra_traces -= 1
            extra_bytes -= size


def _remove_if_finished(path: str, modified: float) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY | _PRIVATE)
        try:
            start = os.read(descriptor, len(SIGNATURE))
            stillborn = not start and time.time() - modified > HEADER_GRACE_SECONDS
            if not (start == SIGNATURE or stillborn) or is_live(descriptor):
                return False
            os.unlink(path)
        finally:
            os.close(descriptor)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True
