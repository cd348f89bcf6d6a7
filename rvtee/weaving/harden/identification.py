"""Reads the lines up to the server's version: bounded, and in any encoding (RFC 4253 section 4.2)."""

import time
from typing import TYPE_CHECKING

from paramiko.common import DEBUG, INFO
from paramiko.ssh_exception import IncompatiblePeer, ProxyCommandFailure, SSHException

from rvtee.weaving.errors import PeerFault
from rvtee.weaving.loom import substitute
from rvtee.weaving.messages import excerpt

if TYPE_CHECKING:
    from rvtee.weaving.connection import Connection

LONGEST_LINE = 8192
MOST_LINES = 1024
# Stock Paramiko allows this for each line after the first. Allowed once, it cannot be strung out by a tarpit.
_GRACE_SECONDS = 2


class _WireLine(str):
    """Text that encodes to the very bytes that it came from, since the exchange hash covers them."""

    raw: bytes

    def encode(self, encoding: str = "utf-8", errors: str = "strict") -> bytes:
        return self.raw


def attach(connection: "Connection") -> None:
    transport = connection.transport
    packetizer = transport.packetizer

    def readline(timeout: float) -> str:
        deadline = time.monotonic() + timeout
        pending = packetizer._Packetizer__remainder
        while b"\n" not in pending[:LONGEST_LINE]:
            if len(pending) >= LONGEST_LINE:
                raise PeerFault(
                    f"Error reading SSH protocol banner: a line is longer than {LONGEST_LINE} bytes"
                )
            if (remaining := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            pending += packetizer._read_timeout(remaining)
        raw, _, packetizer._Packetizer__remainder = pending.partition(b"\n")
        if b"\0" in raw:
            raise PeerFault("Error reading SSH protocol banner: a line has a NUL in it")
        raw = raw.removesuffix(b"\r")
        line = _WireLine(raw.decode(errors="replace"))
        line.raw = raw
        return line

    def next_line(deadline: float) -> str:
        try:
            line: str = packetizer.readline(deadline - time.monotonic())
        except (ProxyCommandFailure, SSHException):
            raise
        except TimeoutError as error:
            raise SSHException("Error reading SSH protocol banner: timed out") from error
        except (OSError, EOFError) as error:
            reason = str(error) or "the server closed the connection"
            raise SSHException(f"Error reading SSH protocol banner: {reason}") from error
        return line

    def check_banner() -> None:
        deadline = time.monotonic() + transport.banner_timeout
        last_deadline = deadline + _GRACE_SECONDS
        for _ in range(MOST_LINES):
            line = next_line(deadline)
            if line.startswith("SSH-"):
                break
            transport._log(DEBUG, "Banner: %s", excerpt(line))
            deadline = last_deadline
        else:
            raise PeerFault(f"Error reading SSH protocol banner: no version within {MOST_LINES} lines")
        transport.remote_version = line
        fields = line.partition(" ")[0].split("-", 2)
        if len(fields) < 3:
            raise PeerFault(f"Invalid SSH banner {excerpt(line)}")
        if fields[1] not in ("2.0", "1.99"):
            raise IncompatiblePeer(f"Incompatible version ({excerpt(fields[1])[1:-1]} instead of 2.0)")
        transport._log(INFO, "Connected (version %s, client %s)", fields[1], excerpt(fields[2])[1:-1])

    packetizer.readline = readline
    substitute(transport, "_check_banner", check_banner)
