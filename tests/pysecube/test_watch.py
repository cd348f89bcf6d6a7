"""Hearing of a device's death without asking."""

import os
import queue
import signal

import pytest

from pysecube import Device, DeviceFailure
from rvtee.keys import devices
from tests.support.programs import run_program

PRELUDE = """
import os, psutil, signal, threading, time
from rvtee.keys import devices
me = psutil.Process()
def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
"""


def hang(device):
    os.kill(device.pid, signal.SIGSTOP)
    with pytest.raises(DeviceFailure):
        device.connect()


@pytest.mark.parametrize("end", [lambda device: os.kill(device.pid, signal.SIGKILL), Device.close, hang])
def test_each_watcher_of_that_device_is_told_once(end):
    told = queue.SimpleQueue()
    with Device(timeout=1) as device, Device() as other:
        devices.watch(other, lambda: told.put("other"))
        cancels = [devices.watch(device, lambda n=n: told.put(n)) for n in range(3)]
        cancels[1]()
        end(device)
        assert [told.get(timeout=20), told.get(timeout=20)] == [0, 2]
        devices.watch(device, lambda: told.put("late"))
        assert told.get(timeout=20) == "late"
    assert told.get(timeout=20) == "other"
    assert told.empty()


def test_one_silent_thread_serves_all_and_goes_with_the_last():
    source = """
device = devices.get("soft")
descriptors = me.num_fds()
for _ in range(3):
    cancels = [devices.watch(device, print) for _ in range(100)]
    until(lambda: me.num_fds() > descriptors)  # The thread opens one as it goes to sleep.
    assert (me.num_threads(), len(threading.enumerate()), me.num_fds()) == (2, 1, descriptors + 1)
    (thread,) = (psutil.Process(each.id) for each in me.threads() if each.id != me.pid)
    until(lambda: thread.status() == psutil.STATUS_SLEEPING)
    switches = thread.num_ctx_switches()
    cancels.append(devices.watch(device, print))  # Nor does a further watcher of that device wake it.
    time.sleep(0.3)
    assert thread.num_ctx_switches() == switches
    for cancel in cancels * 2:
        cancel()
    assert me.num_fds() == descriptors
    until(lambda: me.num_threads() == 1)
"""
    assert run_program(PRELUDE + source).stdout == ""


@pytest.mark.parametrize("order", ["{patch}\n{imports}", "{imports}\n{patch}"])
def test_under_gevent(order):
    patch, imports = "from gevent import monkey; monkey.patch_all()", PRELUDE + "import pysecube._watch"
    source = """
told = []
devices.watch(devices.get("soft"), lambda: told.append(1))
time.sleep(0.05)
os.kill(devices.get("soft").pid, signal.SIGKILL)
until(lambda: told)
"""
    run_program(order.format(patch=patch, imports=imports) + source)


@pytest.mark.parametrize(
    "upheaval", ["os.fork() and sys.exit(os.wait()[1] or len(old))", "os.closerange(3, 1024)"]
)
def test_watching_starts_afresh(upheaval):
    source = f"""
old, told = [], []
devices.watch(devices.get("soft"), lambda: old.append(1))
time.sleep(0.05)
{upheaval}
files = [open(os.devnull) for _ in range(8)]
devices.watch(devices.get("soft"), lambda: told.append(1))
time.sleep(0.05)
os.kill(devices.get("soft").pid, signal.SIGKILL)
until(lambda: told)
assert len(old) == {"closerange" in upheaval}
[file.read() for file in files]
"""
    run_program(PRELUDE + source)
