"""What a hardened `HostKeys` holds and hands out: its entries, and one host's view of them."""

from collections.abc import Iterator, MutableMapping, Sequence
from typing import TYPE_CHECKING

import paramiko
from paramiko.hostkeys import HostKeyEntry

from rvtee.openssh.known_hosts import names
from rvtee.openssh.known_hosts.keys import type_of
from rvtee.openssh.known_hosts.lines import REVOKED, Line, covering
from rvtee.openssh.known_hosts.loaded import Loaded
from rvtee.weaving import versions

if TYPE_CHECKING:
    from rvtee.weaving import surface


def extra_lines(store: object) -> Sequence[Line]:
    """Most clients have a store that has read nothing, and asking must not give it a `Loaded`."""
    return loaded_by(store).extra if "_rvtee_loaded" in getattr(store, "__dict__", ()) else ()


def loaded_by(store: object) -> Loaded:
    loaded: Loaded = getattr(store, "__dict__", {}).setdefault("_rvtee_loaded", Loaded())
    return loaded


class OpaqueKey(paramiko.PKey):
    """A listed key that Paramiko cannot use. It can be shown and saved, and it verifies nothing."""

    def __init__(self, blob: bytes) -> None:
        self._blob = blob
        self.public_blob = None

    @property
    def _fields(self) -> tuple[bytes]:
        return (self._blob,)

    def asbytes(self) -> bytes:
        return self._blob

    def get_name(self) -> str:
        return type_of(self._blob)

    def get_bits(self) -> int:
        return 0


def as_pkey(blob: bytes) -> paramiko.PKey:
    try:
        return versions.public_key(blob)
    except (paramiko.SSHException, ValueError):
        return OpaqueKey(blob)


class LazyEntry(HostKeyEntry):
    """Builds its key on first use: checking a curve point costs far more than reading a line."""

    def __init__(self, line: Line) -> None:
        self.valid = True
        self.hostnames = list(line.hosts)
        self.line = line

    def __getattr__(self, name: str) -> paramiko.PKey:
        if name != "key":
            raise AttributeError(name)
        self.key = as_pkey(self.line.key)
        return self.key


def line_of(entry: HostKeyEntry) -> Line:
    """An entry as it is now, without text. A program may have put several names in one."""
    hosts = tuple(",".join(entry.hostnames or ()).split(","))
    if isinstance(entry, LazyEntry) and (
        "key" not in vars(entry) or (entry.key and entry.key.asbytes() == entry.line.key)
    ):
        return entry.line._replace(text=b"", hosts=hosts)
    return Line(b"", "", hosts, b"" if entry.key is None else entry.key.asbytes())


class HostView(MutableMapping[str, paramiko.PKey]):
    """One host's keys by type, its own before those of a pattern. A change touches no other host."""

    def __init__(self, store: "surface.HostKeys", hostname: str) -> None:
        self._hostkeys = store
        self._hostname = hostname
        entries = list(store._entries)
        fields = [entry.hostnames or () for entry in entries]
        # Iterating over a store yields hashes and negations too, and each of those must find its entry.
        selected = {} if hostname.startswith(("|", "!")) else names.select(hostname, fields)
        literal = [index for index, field in enumerate(fields) if hostname in field]
        if hostname.startswith(("|", "!")):
            selected = dict.fromkeys(literal, hostname)
        self.is_listed = bool(selected or literal)
        order = sorted(selected, key=lambda index: self._is_shared(selected[index]))
        self.covering = [entries[index] for index in order]

        extra = covering(hostname, extra_lines(store))
        revoked = {line.key for line in extra if line.marker == REVOKED}
        self._entries = [
            entry
            for entry in self.covering
            if entry.key is not None
            and not isinstance(entry.key, OpaqueKey)
            and entry.key.asbytes() not in revoked
        ]

    def _is_shared(self, item: str) -> bool:
        return item != self._hostname and names.is_pattern(item)

    def _own_names(self, entry: HostKeyEntry) -> list[str]:
        return [
            item
            for item in entry.hostnames
            if item == self._hostname
            or (not self._is_shared(item) and names.select(self._hostname, [[item]]))
        ]

    def withdraw(self, entry: HostKeyEntry) -> None:
        """Makes an entry stop covering this host."""
        own = self._own_names(entry)
        entry.hostnames = [item for item in entry.hostnames if item not in own]
        if not names.is_pattern(self._hostname) and names.select(self._hostname, [entry.hostnames]):
            entry.hostnames.append(f"!{self._hostname}")
        if all(item.startswith("!") for item in entry.hostnames) and entry in self._hostkeys._entries:
            self._hostkeys._entries.remove(entry)

    def _first(self, key_type: str) -> HostKeyEntry | None:
        return next((entry for entry in self._entries if entry.key.get_name() == key_type), None)

    def keys(self) -> list[str]:  # type: ignore[override]  # Paramiko indexes it
        return [entry.key.get_name() for entry in self._entries]

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, key_type: str) -> paramiko.PKey:
        if (entry := self._first(key_type)) is None:
            raise KeyError(key_type)
        return entry.key

    def __delitem__(self, key_type: str) -> None:
        if (entry := self._first(key_type)) is None:
            raise KeyError(key_type)
        self._entries.remove(entry)
        self.withdraw(entry)

    def __setitem__(self, key_type: str, key: paramiko.PKey) -> None:
        entry = self._first(key_type)
        if entry is not None and self._own_names(entry) and not any(map(self._is_shared, entry.hostnames)):
            entry.key = key  # as in Paramiko, the other names on the line are the same server's
            return
        if entry is not None:
            del self[key_type]
        added = HostKeyEntry([self._hostname], key)
        self._entries.append(added)
        self._hostkeys._entries.append(added)
