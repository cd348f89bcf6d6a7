"""Advice on functions that all connections share, which reports to the one concerned."""

import hmac
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from paramiko import Channel, util

from rvtee.weaving.loom import Advice, Proceed

on_comparison: ContextVar[Callable[[bool], None] | None] = ContextVar("comparison", default=None)


def _compare(proceed: Proceed, a: bytes, b: bytes) -> Any:
    if listener := on_comparison.get():
        listener(hmac.compare_digest(a, b))
    return proceed(a, b)


def _channel_log(proceed: Proceed, channel: Any, level: int, text: str, *args: Any) -> None:
    if listener := getattr(channel.transport, "_rvtee_log_listener", None):
        listener(channel.logger, level, text)
    proceed(channel, level, text, *args)


ADVICE = [Advice(util, "constant_time_bytes_eq", _compare), Advice(Channel, "_log", _channel_log)]
