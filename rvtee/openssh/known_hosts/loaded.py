"""What a program's key store has read, so that it can save only its changes and other lines survive."""

import functools
import logging
import os
from codecs import BOM_UTF8
from collections.abc import Callable, Container

from rvtee.openssh.known_hosts import saving
from rvtee.openssh.known_hosts.keys import as_text, can_be_used
from rvtee.openssh.known_hosts.lines import Line, parse
from rvtee.openssh.known_hosts.saving import Claim, all_claims, claims, without

FileName = int | str | bytes | os.PathLike[str] | os.PathLike[bytes]


@functools.lru_cache(maxsize=64)
def warn_once(message: str) -> None:
    logging.getLogger("rvtee").warning("%s", message)


class _File:
    """A claim in `shared` that the store no longer makes was deleted."""

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.shared: set[Claim] = set()


def _identity(filename: FileName) -> str:
    return f"descriptor {filename}" if isinstance(filename, int) else os.path.realpath(os.fsdecode(filename))


class Loaded:
    """The store keeps its plain keys itself. `extra` has the markers, and the keys that it cannot use."""

    def __init__(self) -> None:
        self.extra: list[Line] = []
        self._files: dict[str, _File] = {}

    def has_seen(self, filename: FileName) -> bool:
        return _identity(filename) in self._files

    def load(
        self, filename: FileName, entries: list[Line], add: Callable[[Line], None], keep_deletions: bool
    ) -> None:
        """Calls `add` for each plain key that is not among the store's `entries`."""
        with open(filename, "rb") as stream:
            lines = parse(stream.read(), None if isinstance(filename, int) else os.fsdecode(filename))
        file = self._files.setdefault(_identity(filename), _File())
        skipped = (set(file.shared) if keep_deletions else set()) | all_claims([*entries, *self.extra])
        stated: set[Claim] = set()
        for line in lines:
            if not (made := claims(line)):
                continue
            if new := without(skipped, line):
                (add if not new.marker and can_be_used(new.key) else self.extra.append)(new)
            skipped.update(made)
            stated.update(made)
        # Last, lest another thread that saves now take a claim not yet entered for a deleted one.
        file.shared = file.shared | stated
        file.lines = lines

        broken = [number for number, line in enumerate(lines, 1) if not line.hosts and line.is_broken]
        if broken:
            shown = ", ".join(map(str, broken[:10])) + (" and more" if broken[10:] else "")
            warn_once(f"{filename!r}: ignoring what is not a usable host key, at line {shown}")
        if lines and lines[0].text.startswith(BOM_UTF8) and lines[0].hosts and not lines[0].marker:
            warn_once(
                f"{filename!r}: a byte order mark hides the first name, from ssh too; save it without one"
            )

    def save(self, filename: FileName, entries: Callable[[], list[Line]], merge: bool) -> None:
        """Without `merge`, what the file held is overwritten. `entries` is asked under the file's lock."""
        identity = _identity(filename)
        held: set[Claim] = set()

        def change(content: bytes) -> bytes:
            files = dict(self._files)
            shared = {claim for file in files.values() for claim in file.shared}
            own = entries()
            held.update(all_claims([*own, *self.extra]))
            deleted = (files[identity].shared if identity in files else set()) & (shared - held)
            lines = _less(deleted, parse(content)) if merge else []
            for other, file in files.items():
                if other != identity or not content:
                    lines += _missing_from(lines, _less(all_claims(file.lines) - held, file.lines))
            added = _missing_from(lines, own)
            return saving.join(lines + [written for line in added if (written := _with_text(line))])

        if isinstance(filename, int):
            with open(filename, "wb") as stream:
                stream.write(change(b""))
            return
        saving.update(os.fsdecode(filename), change)
        self._files.setdefault(identity, _File()).shared = held


def _less(unwanted: Container[Claim], lines: list[Line]) -> list[Line]:
    return [kept for line in lines if (kept := without(unwanted, line))]


def _missing_from(present: list[Line], lines: list[Line]) -> list[Line]:
    remarks = {line.text.strip() for line in present if not claims(line)}
    return [
        line for line in _less(all_claims(present), lines) if claims(line) or line.text.strip() not in remarks
    ]


def _with_text(line: Line) -> Line | None:
    hosts = ",".join(line.hosts).encode(errors="surrogateescape")
    if hosts.split() != [hosts] or hosts.startswith((b"@", b"#")):
        warn_once(f"Not saving the host key of {hosts!r}: that name would be read back as something else")
        return None
    return line._replace(text=b"%s %s\n" % (hosts, as_text(line.key)))
