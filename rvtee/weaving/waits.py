"""What a thread waits on. None takes a lock to be set, so an exception may land in a waiter anywhere."""

import threading
from collections.abc import Callable
from math import inf
from time import monotonic
from typing import TypeVar

_T = TypeVar("_T")


class Receipt:
    """Tells one waiting thread that its bytes are in the kernel or its answer has come, or else the end."""

    __slots__ = ("_latch", "answer", "earned")

    def __init__(self) -> None:
        self.earned = False
        self.answer: bytes | None = None
        self._latch = threading.Lock()
        self._latch.acquire()

    def settle(self, earned: bool = True) -> None:
        self.earned |= earned
        try:  # noqa: SIM105 (this is a hot path)
            self._latch.release()
        except RuntimeError:  # The end and the answer may cross.
            pass

    def wait(self, seconds: float | None) -> None:
        self._latch.acquire(timeout=-1 if seconds is None else min(seconds, threading.TIMEOUT_MAX))


class Waiters:
    """For a `threading.Condition`, whose waiter takes the lock back on waking.

    An exception at that moment has the waiter release a lock that another thread holds.
    """

    __slots__ = ("_waiting",)

    def __init__(self) -> None:
        self._waiting: list[Receipt] = []

    def wake(self) -> None:
        """Comes after the change that they wait for."""
        for receipt in self._waiting.copy():
            receipt.settle()

    def until(
        self,
        attempt: Callable[[], _T | None],
        seconds: float | None,
        look_at: Callable[[], float] = lambda: inf,
    ) -> _T | None:
        """Tries at once, at each waking and at the time `look_at`, until it gets something or time is up."""
        deadline = inf if seconds is None else monotonic() + seconds
        self._waiting.append(receipt := Receipt())
        try:
            while (found := attempt()) is None and (now := monotonic()) < deadline:
                wake_at = min(deadline, look_at())
                receipt.wait(None if wake_at == inf else max(0, wake_at - now))
        finally:
            self._waiting.remove(receipt)
        return found


class Flag(Waiters):
    """A `threading.Event` that is never cleared, in a tenth of the memory."""

    __slots__ = ("_is_set",)

    def __init__(self) -> None:
        super().__init__()
        self._is_set = False

    def is_set(self) -> bool:
        return self._is_set

    def set(self) -> None:
        self._is_set = True
        self.wake()

    def wait(self, seconds: float | None = None) -> None:
        self.until(lambda: self._is_set or None, seconds)
