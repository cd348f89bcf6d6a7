"""Tells watchers when a link ends. One thread sleeps in the library for them all, while there are any.

There is no lock, so a finalizer or a signal handler may cancel: each step is one operation on a dict.
"""

import _thread
import os
import sys
from collections.abc import Callable
from contextlib import suppress

from pysecube._link import Link, sleep, wake

_watchers: dict[object, tuple[Link, Callable[[], None]]] = {}
# The token of the thread on duty, which is the set of links that it sleeps on. Any other thread ends.
_duty: dict[None, set[Link]] = {}


def watch(link: Link, on_death: Callable[[], None]) -> Callable[[], None]:
    key = object()

    def cancel() -> None:
        if (gone := _watchers.pop(key, None)) and all(each is not gone[0] for each, _ in _entries()):
            _rouse()

    try:
        _watchers[key] = link, on_death
        if link not in _duty.get(None, ()):
            _rouse()
    except BaseException:
        _watchers.pop(key, None)
        _rouse()
        raise
    return cancel


def _entries() -> list[tuple[Link, Callable[[], None]]]:
    return list(_watchers.copy().values())


def _rouse() -> None:
    """Has the thread look at the watchers again, and starts one if they have none."""
    if not wake():
        _duty.clear()
    token: set[Link] = set()
    try:
        if _watchers and _duty.setdefault(None, token) is token:
            _start_thread(token)
    except BaseException as error:
        if _duty.get(None) is token:
            _duty.clear()
        if not isinstance(error, RuntimeError):
            raise


def _start_thread(token: set[Link]) -> None:
    """A greenlet would hold up all the others while it slept in C."""
    start = _thread.start_new_thread
    if gevent := sys.modules.get("gevent.monkey"):
        start = gevent.get_original("_thread", "start_new_thread")
    elif eventlet := sys.modules.get("eventlet.patcher"):
        start = eventlet.original("_thread").start_new_thread
    start(_serve, (token,))


def _serve(token: set[Link]) -> None:
    wakings = 0
    while _duty.get(None) is token:
        if links := _tell_of_ends():
            token |= links
            wakings = sleep(links, wakings)
            token.clear()  # First, so that whoever found its link there is among the watchers that are read.
        else:
            _duty.clear()
            if _watchers:  # One came just now, and may have counted on this thread.
                _duty.setdefault(None, token)


def _tell_of_ends() -> set[Link]:
    """Returns the links that still stand."""
    watchers = _watchers.copy()
    standing = {link for link in {link for link, _ in watchers.values()} if link.alive()}
    for key, (link, on_death) in watchers.items():
        if link not in standing and _watchers.pop(key, None) is not None:
            try:
                on_death()
            except Exception as error:
                with suppress(Exception):
                    sys.excepthook(type(error), error, error.__traceback__)
    return standing


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_duty.clear)
    os.register_at_fork(after_in_child=_watchers.clear)
