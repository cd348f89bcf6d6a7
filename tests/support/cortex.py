"""The Cortex-M4 image under QEMU, as a handler of L0 requests."""

import contextlib
import json
import socket
import struct
import subprocess
import threading
from pathlib import Path

from tests.support.token.volume import Volume
from tests.support.tools import need

IMAGE = Path(__file__).parents[2] / "build/firmware/rvtee-mps2.elf"
EXTENSION = 0x5256
RAM = {"val": 0x20000000, "size": 160 * 1024}
_HEADER = struct.Struct("<HH")


class Board:
    """`noise` is the file behind the board's random generator, or None for a generator that stays silent."""

    def __init__(self, folder, noise="/dev/urandom"):
        self._folder, self._noise = folder, noise
        self._turn = threading.Lock()

    def __enter__(self):
        assert IMAGE.exists(), "run `make firmware` first"
        with contextlib.ExitStack() as stack:
            uart, monitor = ([stack.enter_context(end) for end in socket.socketpair()] for _ in range(2))
            command = [need("qemu-system-arm"), "-machine", "mps2-an386", "-kernel", IMAGE, "-no-reboot"]
            command += ["-nodefaults", "-display", "none"]
            command += ["-chardev", f"socket,id=uart,fd={uart[1].fileno()}", "-serial", "chardev:uart"]
            command += ["-serial", f"pipe:{self._noise}" if self._noise else "null"]
            command += ["-chardev", f"socket,id=qmp,fd={monitor[1].fileno()}", "-mon", "qmp,mode=control"]
            self.process = stack.enter_context(
                subprocess.Popen(command, pass_fds=[uart[1].fileno(), monitor[1].fileno()])
            )
            stack.callback(self.process.kill)
            for ours, theirs in (uart, monitor):
                theirs.close()
                ours.settimeout(60)
            self._uart, self._monitor = (
                stack.enter_context(ours.makefile("rwb")) for ours, _ in (uart, monitor)
            )
            assert self._uart.read(1) == b"\0", "the image did not start"
            self._monitor.readline()
            self._tell_qemu("qmp_capabilities")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        with contextlib.suppress(BrokenPipeError):
            self._stack.close()

    def _tell_qemu(self, command, **arguments):
        self._monitor.write(json.dumps({"execute": command, "arguments": arguments}).encode())
        self._monitor.flush()
        assert "return" in json.loads(self._monitor.readline())

    def __call__(self, command, flags, payload):
        """Returns the L0 status and the payload of the response."""
        with self._turn:
            self._uart.write(_HEADER.pack(command, len(payload)) + payload)
            self._uart.flush()
            status, size = _HEADER.unpack(self._uart.read(_HEADER.size))
            return status, self._uart.read(size)

    def ram(self):
        """All of the chip's memory, as a debugger would read it."""
        self._tell_qemu("pmemsave", filename=str(self._folder / "ram"), **RAM)
        return (self._folder / "ram").read_bytes()


@contextlib.contextmanager
def plugged_in(folder, **options):
    """A mounted token with the image behind its magic file. It has a `board` and a `locator`."""
    with Board(folder, **options) as board, Volume(folder / "card", board) as token:
        token.board, token.locator = board, f"usb:{token.path}"
        yield token
