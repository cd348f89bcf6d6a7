"""The token's side of the magic file: binding, discovery and L0 framing, a 512-byte sector at a time."""

import struct

BLOCK = 512
MAGIC = bytes.fromhex("3cab78b6026447e93026d41fad68222741a432babe5483eeab6b62cef05c0791")
DISCOVERY = 15
HEADER = struct.Struct("<HHHI6x")


def split(data):
    return [data[start : start + BLOCK] for start in range(0, len(data), BLOCK)]


def frame(first, second, token, payload):
    """The blocks of a message. `first` and `second` are command and flags, or ready and status."""
    rest = payload[BLOCK - HEADER.size :]
    body = payload[: BLOCK - HEADER.size] + b"".join(
        struct.pack("<I", (token + number) % 2**32) + rest[start : start + BLOCK - 4]
        for number, start in enumerate(range(0, len(rest), BLOCK - 4), 1)
    )
    message = HEADER.pack(first, second, HEADER.size + len(body), token) + body
    return [block.ljust(BLOCK, b"\0") for block in split(message)]


def unframe(blocks):
    """The arguments of `frame`, or None if a continuation block carries the wrong token."""
    first, second, length, token = HEADER.unpack_from(blocks[0])
    head, *rest = split(b"".join(blocks)[: max(length, HEADER.size)])
    if any(block[:4] != struct.pack("<I", (token + number) % 2**32) for number, block in enumerate(rest, 1)):
        return None
    return first, second, token, head[HEADER.size :] + b"".join(block[4:] for block in rest)


def respond(handler, blocks):
    """The blocks with which `handler` answers those of a request."""
    if (request := unframe(blocks)) is None:
        return []
    command, flags, token, payload = request
    status, answer = handler(command, flags, payload)
    return frame(1, status, token, answer)


class Sectors:
    """The file's sixteen sectors. `submit` gets the blocks of each whole request, and `finish` answers it."""

    def __init__(self, submit, serial=bytes(32)):
        self.submit, self.serial = submit, serial
        self.card, self.bound = {}, set()
        self.request, self.response, self.busy = {}, [], False

    def write(self, index, block):
        if block[:480] == MAGIC * 15 and block[-1] == index:
            self.bound = {index} if len(self.bound) == 16 else self.bound | {index}
            self.card[index] = block
        elif len(self.bound) < 16:
            self.card[index] = block
        elif not self.busy and index != DISCOVERY:
            self._gather(index, block)

    def _gather(self, index, block):
        if index == 0:
            self.request, self.response = {}, []
        self.request[index] = block
        if 0 in self.request:
            wanted = range(max(1, -(-HEADER.unpack_from(self.request[0])[2] // BLOCK)))
            if all(each in self.request for each in wanted):
                blocks, self.request, self.busy = [self.request[each] for each in wanted], {}, True
                self.submit(blocks)

    def finish(self, response, serial):
        self.response, self.serial, self.busy = response, serial, False

    def read(self, index):
        if len(self.bound) < 16:
            return self.card.get(index, bytes(BLOCK))
        if index == DISCOVERY:
            known = MAGIC[16:] + MAGIC[:16] + self.serial + b"Hello SEcube".ljust(34, b"\0")
            return known.ljust(BLOCK, b"\xa5")
        if self.busy:
            return bytes(2).ljust(BLOCK, b"\xa5")
        return self.response[index] if index < len(self.response) else bytes(BLOCK)
