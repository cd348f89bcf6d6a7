"""Lets the window adjustments that answer an upload gather. Each read would take the GIL from the sender."""

import contextlib
import threading

# An upload is a streak of sends of at least this size.
_LARGE_SEND = 1 << 13
_STREAK = 1 << 17
_SECONDS = 0.002


class UploadPause:
    def __init__(self) -> None:
        self.due = False
        self._streak = 0
        self._pausing = False
        # A bare lock, since a finalizer may send, and so end the pause, from inside any other kind of wait.
        self._gate = threading.Lock()
        self._gate.acquire()

    def note_send(self, size: int) -> None:
        if size >= _LARGE_SEND:
            self._streak += size
            self.due = self._streak >= _STREAK
        elif self._streak:
            self._streak = 0
            self.end()

    def take(self) -> None:
        """The reader pauses once for what was sent since it last did."""
        self._pausing = True
        if self.due:
            self.due = False
            self._gate.acquire(timeout=_SECONDS)
        self._pausing = False

    def end(self) -> None:
        """Someone needs what the server says next."""
        self.due = False
        if self._pausing:
            self._pausing = False
            with contextlib.suppress(RuntimeError):  # Another thread was quicker.
                self._gate.release()
