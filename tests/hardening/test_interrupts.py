"""An exception from a signal handler, at each point of a read or a send where one can land."""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import rvtee  # noqa: F401
from tests.support.evidence import output
from tests.support.tools import wait_until


class Interrupt(BaseException):
    pass


def interrupted(call, point):
    """Python runs handlers as a function begins, as a built-in returns, and in the wait for a lock."""
    points = itertools.count()

    def profile(frame, event, function):
        may_land = event in ("call", "c_return") or (event == "c_call" and function.__name__ == "acquire")
        if may_land and next(points) == point:
            raise Interrupt

    try:
        sys.setprofile(profile)
        call()
    except Interrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


def buffered_read(client):
    channel = client.get_transport().open_session()
    channel.exec_command("printf %2000s; read line; printf %2000s; read line; echo end")
    channel.sendall("\n")
    wait_until(lambda: len(channel.in_buffer) == 4000)
    return channel, lambda: channel.recv(3000)


def waiting_read(client):
    channel = client.get_transport().open_session()
    channel.exec_command("read line; echo end")
    return channel, lambda: time_out(channel, channel.recv, 100)


def send(client):
    channel = client.get_transport().open_session()
    channel.exec_command("read line; echo end$line")
    return channel, lambda: channel.send(b"x")


def waiting_send(client):
    channel, _ = send(client)

    def call():
        window, channel.out_window_size = channel.out_window_size, 0
        try:
            time_out(channel, channel.send, b"x")
        finally:
            channel.out_window_size = window

    return channel, call


def time_out(channel, method, argument):
    channel.settimeout(0.005)
    try:
        method(argument)
    except TimeoutError:
        return
    raise AssertionError("it did not wait")


@pytest.mark.parametrize("prepare", [buffered_read, waiting_read, send, waiting_send])
def test_the_channel_goes_on_wherever_an_interrupt_lands(sshd, prepare):
    def finish():
        channel.settimeout(20)
        channel.sendall("\n")
        return channel.makefile().read().strip(), channel.recv_exit_status()

    with sshd.connect() as client, ThreadPoolExecutor(1) as pool:
        for point in itertools.count():
            channel, call = prepare(client)
            window = channel.out_window_size
            landed = interrupted(call, point)
            if not channel.lock.acquire(timeout=5):
                channel.lock.release()
                pytest.fail(f"the channel's lock is still held after point {point}")
            channel.lock.release()
            spent = window - channel.out_window_size
            text, status = pool.submit(finish).result()
            assert (text.rstrip(b"x"), status) == (b"end", 0), point
            assert spent <= text.count(b"x"), point
            if not landed:
                break
        assert point > 10
        assert output(client, "echo on") == b"on\n"
