"""An exception from a signal handler, at each point of a read or a send where one can land."""

import contextlib
import gc
import itertools
import sys

import pytest

import rvtee  # noqa: F401
from tests.support.tools import wait_until

TEXT = "".join(f"{number:04}" for number in range(1000)).encode()


class Interrupt(BaseException):
    pass


def interrupted(call, point):
    """Python runs handlers as a function begins, as a built-in returns, and in the wait for a lock."""
    points = itertools.count()

    def profile(frame, event, function):
        name = function.__name__ if event.startswith("c_") else None
        may_land = event == "call" or (event, name) == ("c_call", "acquire") or event == "c_return"
        if may_land and name != "__enter__" and next(points) == point:
            raise Interrupt

    gc.disable()  # A finalizer would swallow it.
    try:
        sys.setprofile(profile)
        call()
    except Interrupt:
        pass
    finally:
        sys.setprofile(None)
        gc.enable()
    return next(points) > point


def time_out(channel, method, argument):
    channel.settimeout(0.005)
    try:
        method(argument)
    except TimeoutError:
        return
    raise AssertionError("it did not wait")


def finish(channel):
    """Lets the command end, and returns the rest of its output."""
    if not channel.lock.acquire(timeout=5):
        channel.lock.release()
        pytest.fail("the channel's lock is still held")
    channel.lock.release()
    channel.settimeout(20)
    channel.sendall("\n")
    rest = channel.makefile().read()
    assert channel.recv_exit_status() == 0
    return rest


@contextlib.contextmanager
def buffered_read(channel):
    for chunk in (TEXT[:2000], TEXT[2000:]):
        channel.in_buffer.feed(chunk)
    yield lambda: channel.recv(3000)
    assert finish(channel) in [TEXT[taken:] + b"end\n" for taken in (0, 2000, 3000)]


@contextlib.contextmanager
def waiting_read(channel):
    yield lambda: time_out(channel, channel.recv, 100)
    assert finish(channel) == b"end\n"


@contextlib.contextmanager
def send(channel):
    window = channel.out_window_size
    yield lambda: channel.send(b"x")
    spent = window - channel.out_window_size
    assert (spent, finish(channel)) in [(0, b"end\n"), (0, b"endx\n"), (1, b"endx\n")]


@contextlib.contextmanager
def waiting_send(channel):
    window, channel.out_window_size = channel.out_window_size, 0
    yield lambda: time_out(channel, channel.send, b"x")
    channel.out_window_size = window
    assert finish(channel) == b"end\n"


@contextlib.contextmanager
def exit_status(channel):
    finish(channel)
    wait_until(lambda: channel.closed)
    yield channel.recv_exit_status
    assert channel.status_event._cond.acquire(timeout=5)
    channel.status_event._cond.release()


@pytest.mark.parametrize("trial", [buffered_read, waiting_read, send, waiting_send, exit_status])
def test_the_channel_goes_on_wherever_an_interrupt_lands(sshd, trial):
    with sshd.connect() as client:
        point, landed = 0, True
        while landed:
            channel = client.get_transport().open_session()
            channel.exec_command("read line; echo end$line")
            with trial(channel) as call:
                point, landed = point + 1, interrupted(call, point)
    assert point > 10
