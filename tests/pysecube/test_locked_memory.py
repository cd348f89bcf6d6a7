"""What the kernel says of the soft device's memory."""

import re
from pathlib import Path

from pysecube import Device
from tests.pysecube.peer import X25519, keyed
from tests.support.device_service import public_socket_path, service


def test_the_work_buffer_is_locked():
    with public_socket_path() as path, service(path) as process, Device(f"unix:{path}") as device:
        status = Path(f"/proc/{process.pid}/status").read_text()
        try:
            maps = Path(f"/proc/{process.pid}/smaps").read_text()
        except PermissionError:  # only root sees the maps of a process that is not dumpable
            locked = [re.search(r"^VmLck:\s+(\d+)", status, re.M)[1]]
        else:
            areas = re.findall(r"^\w+-\w+ ([^\n]*)\nSize:\s+(\d+).*?^VmFlags:([^\n]*)", maps, re.M | re.S)
            locked = [size for name, size, flags in areas if "lo" in flags.split() and "[heap]" not in name]
        assert not device.memory_locked() or max(map(int, locked)) * 1024 >= device.info.max_batch


def locked_bytes(device):
    return 1024 * int(re.search(r"^VmLck:\s+(\d+)", Path(f"/proc/{device.pid}/status").read_text(), re.M)[1])


def test_memory_for_an_exchange_is_locked_and_used_again():
    count, agreement = 50, 5 * 1024
    with Device() as device:
        held = [keyed(device).connection]
        start = locked_bytes(device)
        held += [keyed(device).connection for _ in range(count)]
        one_by_one = locked_bytes(device)
        for connection in held[1:]:
            connection.kex_start(X25519)
        assert one_by_one - start < count * agreement
        assert not device.memory_locked() or locked_bytes(device) - one_by_one > (count - 2) * agreement
