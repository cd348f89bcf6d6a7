"""The process behind a Volume. It never waits long for the test's process, which may be its own client."""

import errno
import os
import stat
import sys
import threading
from multiprocessing.connection import Connection

import mfusepy

from tests.support.token.sectors import BLOCK, Sectors, split

NAME = "/.se3magic"


class Card(mfusepy.Operations):
    """A root folder that can hold the magic file. The kernel caches it, as it would a card's."""

    use_ns = True

    def __init__(self, firmware):
        self.firmware = firmware
        self.sectors = Sectors(firmware.send, firmware.recv())
        self.size = None

    def getattr(self, path, fh=None):
        owner = {"st_uid": os.getuid(), "st_gid": os.getgid(), "st_nlink": 1}
        if path == "/":
            return {"st_mode": stat.S_IFDIR | 0o700, **owner}
        if path != NAME or self.size is None:
            raise mfusepy.FuseOSError(errno.ENOENT)
        return {"st_mode": stat.S_IFREG | 0o600, "st_size": self.size, **owner}

    def readdir(self, path, fh):
        return [".", "..", *([] if self.size is None else [NAME[1:]])]

    def create(self, path, mode, fi=None):
        if path != NAME:
            raise mfusepy.FuseOSError(errno.EACCES)
        self.size = 0
        return 0

    def _blocks(self, offset, size, patience):
        if offset % BLOCK or size % BLOCK:
            raise mfusepy.FuseOSError(errno.EINVAL)
        if self.sectors.busy and self.firmware.poll(patience):
            self.sectors.finish(*self.firmware.recv())
        return range(offset // BLOCK, (offset + size) // BLOCK)

    def read(self, path, size, offset, fh):
        return b"".join(map(self.sectors.read, self._blocks(offset, min(size, self.size - offset), 0.005)))

    def write(self, path, data, offset, fh):
        for index, block in zip(self._blocks(offset, len(data), 0), split(data), strict=True):
            self.sectors.write(index, block)
        self.size = max(self.size, offset + len(data))
        return len(data)


def end_with_parent():
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=end_with_parent, daemon=True).start()
    card = Card(Connection(int(sys.argv[2])))
    mfusepy.FUSE(card, sys.argv[1], foreground=True, nothreads=True, auto_unmount=True)
