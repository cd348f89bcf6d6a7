"""All that is on record for a host: the program's keys, OpenSSH's files and rvtee's own."""

import re
from collections.abc import Sequence
from pathlib import Path

from rvtee.openssh.known_hosts import saving, user_files
from rvtee.openssh.known_hosts.keys import CERTIFICATE_SUFFIX, as_text, plain_key
from rvtee.openssh.known_hosts.lines import Line, covering, parse
from rvtee.openssh.known_hosts.names import DEFAULT_PORT, Destination, known_as
from rvtee.openssh.known_hosts.revocations import revocation
from rvtee.openssh.known_hosts.trust import CONTRADICTED, IS_REVOKED, KNOWN, UNKNOWN, Finding, Trust

# Nothing that known_hosts would read as a pattern, a list, a marker, a hash or a comment.
_PLAIN_NAME = re.compile(r"[\w.:%/+=~-]+")


class Records:
    """What was on record for a host before connecting. A key that a policy stores later does not count.

    `supplied` has the program's keys. They overrule OpenSSH's files, unless the program `defers` to those,
    and those overrule rvtee's own file, `memory`. A revocation in any of them overrules all.
    """

    __slots__ = (
        "_defers", "_has_name", "_listed", "_memory", "_names", "_remembered", "_revocations", "_supplied"
    )  # fmt: skip

    def __init__(self, to: Destination, supplied: Trust | None, defers: bool, memory: Path | None) -> None:
        self._supplied, self._defers, self._memory = supplied, defers, str(memory) if memory else None
        files = user_files.files_for(to)
        self._revocations = files.revocations
        self._has_name = to.host is not None
        port = to.port or DEFAULT_PORT
        # With no name, only a line for every host can apply.
        self._names = [(to.host or "", port)]
        if files.alias:
            self._names = [(files.alias, DEFAULT_PORT)]
        elif to.named_by == "resolver" and to.peer:
            self._names.append((to.peer, port))
        listed, own = (
            user_files.sources(files.known_hosts),
            user_files.sources([str(memory)] if memory else []),
        )
        self._listed = [Trust(*name, listed) for name in self._names]
        self._remembered = [Trust(*name, own) for name in self._names]

    def find(self, offered: bytes) -> Finding:
        supplied = self._supplied.find(offered) if self._supplied else Finding(UNKNOWN)
        listed = [trust.find(offered) for trust in self._listed]
        others = listed + [trust.find(offered) for trust in self._remembered]
        for found in (*others, supplied):
            if found.standing == IS_REVOKED:
                return found
        for path in self._revocations:
            try:
                if line := revocation(Path(path).read_bytes(), path, offered):
                    return Finding(IS_REVOKED, line)
            except (OSError, ValueError) as error:
                cause = getattr(error, "strerror", None) or error
                return Finding(None, trouble=f"RevokedHostKeys names {path}, which is unreadable: {cause}")
        if supplied.standing == KNOWN:
            return supplied
        if supplied.standing == CONTRADICTED:
            # The same key in one of OpenSSH's files has a line to show.
            same = listed[0].line and supplied.line and listed[0].line.key == supplied.line.key
            return (
                listed[0] if self.is_vouched_for(offered) or (same and not _is_placed(supplied)) else supplied
            )
        if not self._has_name:
            return Finding(None)
        return next((found for found in others if found.standing != UNKNOWN), others[0])

    def is_vouched_for(self, offered: bytes) -> bool:
        """Whether OpenSSH's files know the key, and the program has asked for them."""
        return self._defers and self._listed[0].find(offered).standing == KNOWN

    def algorithm_order(self, algorithms: Sequence[str]) -> Sequence[str]:
        """A server has keys of several types, and one that is not listed would pass for a changed one."""
        if self._revocations:  # A revoked certificate or authority shows only in a certificate.
            plain = [name for name in algorithms if not name.endswith(CERTIFICATE_SUFFIX)]
            algorithms = [name + CERTIFICATE_SUFFIX for name in plain] + plain
        for trust in reversed([*self._listed, *self._remembered]):
            algorithms = trust.algorithm_order(algorithms) if trust else algorithms
        return algorithms

    def remember(self, offered: bytes) -> Finding:
        """Files a first key, unless another process has filed one since. Returns how it stood just before."""
        host, port = self._names[0]
        found = Finding(UNKNOWN)

        def change(content: bytes) -> bytes:
            nonlocal found
            lines = parse(content, self._memory)
            found = Trust(host, port, [lambda name: covering(name, lines)]).find(offered)
            if found.standing == UNKNOWN:
                lines.append(
                    Line(b"%s %s\n" % (known_as(host.lower(), port).encode(), as_text(plain_key(offered))))
                )
            return saving.join(lines)

        if self._memory is None:
            return Finding(UNKNOWN, trouble="there is no folder to remember its key in. Set state_dir")
        if not _PLAIN_NAME.fullmatch(host):
            return Finding(
                UNKNOWN, trouble="known_hosts cannot hold its name, so its key cannot be remembered"
            )
        try:
            Path(self._memory).parent.mkdir(0o700, parents=True, exist_ok=True)
            saving.update(self._memory, change)
        except OSError as error:
            trouble = f"its key cannot be remembered in {self._memory}: {error.strerror}"
            return Finding(UNKNOWN, trouble=f"{trouble}. Set state_dir to a writable folder")
        return found


def _is_placed(found: Finding) -> bool:
    return found.line is not None and found.line.file is not None
