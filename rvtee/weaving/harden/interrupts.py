"""Holds Ctrl-C back for the moment of sealing. A sealed packet that is lost takes the connection with it."""

# The public module's functions convert to and from enums, which costs more than the system calls.
import _signal  # type: ignore[import-not-found]
from collections.abc import Callable
from typing import Any

_SIGINT, _DEFAULT = _signal.SIGINT, _signal.default_int_handler


def uninterrupted(action: Callable[..., None], *args: Any) -> None:
    """Only for an action that does not block. A program's own handler is left in place."""
    pressed = []
    try:
        held = _signal.getsignal(_SIGINT) is _DEFAULT and _signal.signal(
            _SIGINT, lambda *_: pressed.append(1)
        )
    except ValueError:  # Only the main thread can set a handler, and only it is interrupted.
        held = False
    try:
        action(*args)
    finally:
        if held:
            _signal.signal(_SIGINT, _DEFAULT)
        if pressed:
            raise KeyboardInterrupt
