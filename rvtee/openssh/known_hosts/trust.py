"""The OpenSSH client's decision on a host key, from the lines that speak of the host."""

import functools
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from rvtee.openssh.known_hosts.keys import (
    CERTIFICATE_SUFFIX,
    Certificate,
    certificate_in,
    is_sound,
    key_type,
    plain_key,
    type_of,
)
from rvtee.openssh.known_hosts.lines import AUTHORITY, REVOKED, Line
from rvtee.openssh.known_hosts.names import known_as

KNOWN = "known"
UNKNOWN = "unknown"
CONTRADICTED = "contradicted"
IS_REVOKED = "revoked"

Source = Callable[[str], Iterable[Line]]
"""Gives the lines that speak of a name."""


class Finding(NamedTuple):
    """How a key stands, by which line, and under which name. With no standing, `trouble` says why."""

    standing: str | None
    line: Line | None = None
    name: str | None = None
    trouble: str | None = None


def _lines_on(name: str, sources: Sequence[Source]) -> tuple[Line, ...]:
    return tuple([line for source in sources for line in source(name)])


class Trust:
    """What the sources say of one server at this moment. Later changes to them do not count."""

    __slots__ = ("_host", "_lines", "_name", "_portless")

    def __init__(self, host: str, port: object, sources: Sequence[Source]) -> None:
        self._host = host
        self._name = name = known_as(host, port)
        self._lines = _lines_on(name, sources)
        self._portless = _lines_on(host, sources) if name != host else ()

    def __bool__(self) -> bool:
        return bool(self._lines or self._portless)

    def find(self, offered: bytes) -> Finding:
        """Judges a key or certificate whose private half the server has proved to hold."""
        key, certificate = plain_key(offered), certificate_in(offered)
        found = self._find_in(self._lines, key, certificate)
        if found.standing in (KNOWN, IS_REVOKED):
            return found
        # Lines without the port can vouch for a key but not contradict one: another port may be
        # another server. They can vouch for a certificate even when plain keys are filed under the port.
        portless = self._find_in(self._portless, key, certificate, plain=found.standing == UNKNOWN)
        return portless if portless.standing in (KNOWN, IS_REVOKED) else found

    def _find_in(
        self, lines: Sequence[Line], key: bytes, certificate: Certificate | None, plain: bool = True
    ) -> Finding:
        authority = certificate.authority if certificate else None
        for line in lines:
            if line.marker == REVOKED and line.key in (key, authority):
                return Finding(IS_REVOKED, line, self._name)
        listed = [line for line in lines if plain and not line.marker]
        for line in lines:
            if line.marker == AUTHORITY and certificate and line.key == authority:
                if certificate.vouches_for(self._host, time.time()):
                    return Finding(KNOWN, line, self._name)
            elif plain and not line.marker and line.key == key:
                return Finding(KNOWN, line, self._name)
        # Any listed key contradicts every other. One of the same type is the best to show.
        for line in sorted(listed, key=lambda line: type_of(line.key) != type_of(key)):
            if is_sound(line.key):
                return Finding(CONTRADICTED, line, self._name)
        return Finding(UNKNOWN, None, self._name)

    def algorithm_order(self, algorithms: Sequence[str]) -> Sequence[str]:
        """Host key algorithms and their certificate forms, those that can be checked first."""
        markers = frozenset([line.marker for line in self._lines + self._portless])
        types = frozenset(
            [type_of(line.key) for line in self._lines if not line.marker and is_sound(line.key)]
        )
        return _ordered(tuple(algorithms), markers, types)


@functools.lru_cache(maxsize=64)  # A fleet's hosts have few different types of keys.
def _ordered(algorithms: tuple[str, ...], markers: frozenset[str], types: frozenset[str]) -> tuple[str, ...]:
    plain = [name for name in algorithms if not name.endswith(CERTIFICATE_SUFFIX)]
    certified = [name + CERTIFICATE_SUFFIX for name in plain]
    # A revoked authority shows only in a certificate.
    asked = certified + plain if markers & {AUTHORITY, REVOKED} else []

    def cannot_be_checked(name: str) -> bool:
        return key_type(name) not in types and not (
            AUTHORITY in markers and name.endswith(CERTIFICATE_SUFFIX)
        )

    return tuple(sorted(dict.fromkeys([*asked, *algorithms, *certified]), key=cannot_be_checked))
