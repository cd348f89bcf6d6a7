"""A token's card, mounted through FUSE, with any firmware behind its magic file."""

import contextlib
import multiprocessing
import os
import subprocess
import sys
import threading
from pathlib import Path

from tests.support.token.sectors import respond
from tests.support.tools import lacking, need, wait_until

ROOT = Path(__file__).parents[3]


class Unplug(Exception):
    """Raised by a handler to pull the token out in the middle of a request."""


class Volume:
    """Mounted at `path` inside a `with` block, or from `plug` to `unplug`.

    `handler(command, flags, payload)` returns the L0 status and payload. It runs in a thread of this process,
    and the token is busy meanwhile. Its attribute `serial`, if it has one, shows in the discovery block.
    `requests` counts round trips.
    """

    def __init__(self, path, handler):
        self.path, self.handler = Path(path), handler
        self.requests = 0
        self._process = self._error = None

    def plug(self):
        self._fusermount = need("fusermount3")
        if not os.access("/dev/fuse", os.R_OK | os.W_OK):
            lacking("this user cannot open /dev/fuse")
        self.path.mkdir(exist_ok=True)
        ours, theirs = multiprocessing.Pipe()
        ours.send(self._serial())
        with theirs:
            command = [
                sys.executable,
                "-m",
                "tests.support.token.filesystem",
                self.path,
                str(theirs.fileno()),
            ]
            self._process = subprocess.Popen(
                command, cwd=ROOT, stdin=subprocess.PIPE, pass_fds=[theirs.fileno()]
            )
        self._thread = threading.Thread(target=self._serve, args=[ours, self._process], daemon=True)
        self._thread.start()
        wait_until(lambda: os.path.ismount(self.path) or self._process.poll() is not None, what="the mount")
        assert self._process.poll() is None, "FUSE could not mount"

    def unplug(self):
        process, self._process = self._process, None
        if process is not None:
            with process:
                process.kill()
            subprocess.run([self._fusermount, "-uzq", self.path], check=False)
            self._thread.join()
        error, self._error = self._error, None
        if error is not None:
            raise error

    def answer(self, blocks):
        """The response's blocks. A test may replace this, to see or spoil the framing."""
        return respond(self.handler, blocks)

    def _serial(self):
        return getattr(self.handler, "serial", bytes(32))

    def _serve(self, filesystem, process):
        with filesystem, contextlib.suppress(EOFError, OSError):
            while True:
                blocks = filesystem.recv()
                self.requests += 1
                try:
                    response = self.answer(blocks)
                except Exception as error:
                    self._error = None if isinstance(error, Unplug) else error
                    process.kill()
                    return
                filesystem.send((response, self._serial()))

    def __enter__(self):
        self.plug()
        return self

    def __exit__(self, *exception):
        self.unplug()
