"""Hides from the network why a CBC packet was refused (CVE-2008-5161).

Without encrypt-then-MAC the length is decrypted before anything is verified, so the moment of closing would
tell an attacker bits of a chosen block. A bad length and a bad MAC therefore both close after the same count.
"""

import contextlib
import socket
import threading
import time

_DISCARD_BYTES = 256 << 10
_PATIENCE_SECONDS = 30


def discard_then_close(sock: object, already_read: int) -> None:
    """Keeps a copy of the socket open in the background, as the caller gets its error at once."""
    if isinstance(sock, socket.socket):
        with contextlib.suppress(OSError, NotImplementedError):
            arguments = (sock.dup(), _DISCARD_BYTES - already_read)
            threading.Thread(target=_discard, args=arguments, name="rvtee-discard", daemon=True).start()


def _discard(sock: socket.socket, remaining: int) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with sock, contextlib.suppress(OSError):
        while remaining > 0 and (patience := deadline - time.monotonic()) > 0:
            sock.settimeout(patience)
            if not (chunk := sock.recv(remaining)):
                return
            remaining -= len(chunk)
