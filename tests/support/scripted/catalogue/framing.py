"""The binary packet protocol under each kind of cipher, and compression: RFC 4253 section 6."""

import os
import time
import zlib

from tests.support.scripted import FIRST_HALF, OUTPUT, SECOND_HALF, Msg, encode
from tests.support.scripted.catalogue.case import LOOSE, Group, Outcome, Program, ordinary, sends
from tests.support.scripted.ciphers import CHACHA

cases = Group("Packets")
survives, refuses = cases.survives, cases.refuses
ETM = "hmac-sha2-256-etm@openssh.com"
MODES = {
    "CTR": {"cipher": "aes128-ctr"},
    "CTR with EtM": {"cipher": "aes128-ctr", "mac": ETM},
    "CBC": {"cipher": "aes128-cbc"},
    "CBC with EtM": {"cipher": "aes128-cbc", "mac": ETM},
    "GCM": {"cipher": "aes128-gcm@openssh.com"},
    "ChaCha20": {"cipher": CHACHA},
}
PACKET_LIMIT = 256 * 1024
BAD_MAC = "MAC|tag|authentic"
BAD_LENGTH = "length|large|long|block|align"


def ignorable(peer, padding, misalign=0):
    """The body of an IGNORE with this much padding, sized to be `misalign` bytes past a whole block."""
    filler = 32 + peer.shortfall(6 + 32 + padding) + misalign
    return peer.pad(bytes([Msg.IGNORE]) + encode(bytes(filler)), padding)


def flip(packet, index):
    packet = bytearray(packet)
    packet[index] ^= 1
    return packet


def flipped_mac(peer):
    return flip(peer.seal(Msg.DATA, peer.channel.id, b"forged" * 10), -1)


def flipped_text(peer):
    return flip(peer.seal(Msg.DATA, peer.channel.id, b"forged" * 10), 40)


def huge_length(peer):
    return peer.frame(ignorable(peer, 4), length=2**31 + peer.shortfall(2**31))


def just_too_long(peer):
    return peer.seal(Msg.IGNORE, bytes(PACKET_LIMIT))


def zero_length(peer):
    return peer.frame(ignorable(peer, 4), length=0)


def misaligned(peer):
    return peer.frame(ignorable(peer, 4, misalign=3))


def short_padding(peer):
    return peer.frame(ignorable(peer, 3))


def overlong_padding(peer):
    return peer.frame(b"\xff" + ignorable(peer, 4)[1:])


def no_payload(peer):
    return peer.frame(peer.pad(b"", 16 + peer.shortfall(17)))


def dropped(peer):
    peer.seal(Msg.IGNORE, "")
    return peer.seal(Msg.DATA, peer.channel.id, b"after the gap")


def replayed(peer):
    return peer.seal(Msg.IGNORE, "") * 2


def writes(make, step="finish", then=b""):
    def script(peer):
        peer.until(step)
        peer.write(make(peer) + then)

    return script


def refuses_packet(name, cause, make, mode, stock_violates=(), authentic=False):
    # Under plain CBC a client that finds a bad length or MAC reads on, and then leaves without a word.
    discards = mode == "CBC" and not authentic
    refuses(
        f"{name} ({mode})",
        f"{cause}|corrupt" if discards else cause,
        writes(make, then=bytes(PACKET_LIMIT if discards else 0)),
        server=MODES[mode],
        disconnect=not discards,
        stock_violates=stock_violates,
        warns=(25,) if "CBC" in mode else (),
    )


for mode in MODES:
    stock = mode != "ChaCha20"
    refuses_packet("a flipped bit in the MAC", BAD_MAC, flipped_mac, mode)
    refuses_packet("a length of 2 GiB", BAD_LENGTH, huge_length, mode)
    refuses_packet("3 bytes of padding", "padding", short_padding, mode, (14,) * stock, authentic=True)
    accepted = mode in ("CTR with EtM", "GCM")
    refuses_packet("a misaligned packet", BAD_LENGTH, misaligned, mode, (15,) * accepted)
for mode in ("CTR", "GCM"):
    refuses_packet("a flipped bit in the data", BAD_MAC, flipped_text, mode)
    refuses_packet("a packet just over 256 KiB", BAD_LENGTH, just_too_long, mode, (31,))
    refuses_packet("a length of 0", BAD_LENGTH, zero_length, mode)
    refuses_packet("padding longer than its packet", "padding", overlong_padding, mode)
    refuses_packet("a packet with no payload", "padding|payload|empty", no_payload, mode)
for mode in ("CTR with EtM", "GCM"):
    refuses_packet("a dropped packet", BAD_MAC, dropped, mode)
    refuses_packet("a replayed packet", BAD_MAC, replayed, mode)
for name, cause, make, violates in [
    ("a length of 2 GiB", BAD_LENGTH, huge_length, ()),
    ("3 bytes of padding", "padding", short_padding, (14,)),
    ("a misaligned packet", BAD_LENGTH, misaligned, ()),
]:
    refuses(f"{name} (before the keys)", cause, writes(make, "offer"), server=LOOSE, stock_violates=violates)

survives("255 bytes of padding", writes(lambda peer: peer.frame(ignorable(peer, 255))))
survives("a packet just under 256 KiB", sends(Msg.IGNORE, bytes(PACKET_LIMIT - 64)))


@survives("10,000 IGNOREs")
def many_ignores(peer):
    peer.until("finish")
    with peer.one_segment():
        for _ in range(10_000):
            peer.send(Msg.IGNORE, "")


@survives("a packet sent byte by byte")
def trickled_packet(peer):
    peer.skip("begin")
    for byte in peer.seal(Msg.DATA, peer.channel.id, FIRST_HALF[:20]):
        peer.write(bytes([byte]))
        time.sleep(0.001)
    peer.output(FIRST_HALF[20:])


@survives("a server that looks for random padding (CTR)")
def checks_padding(peer):
    peer.until("finish")
    paddings = [packet.padding[:4] for packet in peer.heard if packet.encrypted]
    assert len(set(paddings)) == len(paddings) > 3, "the padding repeats"


ZLIB = {"server": {"compression": "zlib@openssh.com"}, "program": Program(compress=True)}
INFLATES = "OpenSSH inflates far past 256 KiB. rvtee holds a packet to that limit after inflation too."
NOISE = os.urandom(100_000)
survives("delayed compression", ordinary, **ZLIB)
survives(
    "compression from the first NEWKEYS", ordinary, server={"compression": "zlib"}, program=ZLIB["program"]
)


@survives(
    "compressed output that grows, and output that shrinks", output=NOISE + OUTPUT * 100 + SECOND_HALF, **ZLIB
)
def compressed_output(peer):
    peer.skip("begin")
    peer.output(NOISE + OUTPUT * 100)


@survives("compressed packets in one segment with USERAUTH_SUCCESS", **ZLIB)
def compressed_at_once(peer):
    peer.skip("login")
    peer.await_credentials()
    with peer.one_segment():
        peer.admit()
        peer.send(Msg.DEBUG, False, "compressed already", "")


@refuses(
    "240 KB of zlib that expand to 240 MB",
    "compress|inflat",
    ssh=(Outcome.HANG, Outcome.REFUSED),
    why=INFLATES,
    **ZLIB,
)
def bomb(peer):
    peer.until("finish")
    start = peer.compress(bytes([Msg.IGNORE]) + encode(240 << 20))
    stream = peer.outbound.zlib
    # After a full flush the same input gives the same block, so one megabyte stands for them all.
    start += stream.flush(zlib.Z_FULL_FLUSH)
    megabyte = stream.compress(bytes(1 << 20)) + stream.flush(zlib.Z_FULL_FLUSH)
    peer.write(peer.frame(peer.pad(start + megabyte * 240)))


refuses(
    "a packet that expands to 1 MB",
    "compress|inflat",
    sends(Msg.IGNORE, bytes(1 << 20)),
    stock_violates=(31,),
    ssh=(Outcome.RIGHT,),
    why=INFLATES,
    **ZLIB,
)
refuses(
    "a broken zlib stream", "compress|inflat", writes(lambda peer: peer.frame(peer.pad(b"\xff" * 20))), **ZLIB
)
refuses(
    "a packet that expands to nothing",
    "compress|inflat|payload|empty",
    writes(lambda peer: peer.frame(peer.pad(peer.outbound.zlib.flush(zlib.Z_SYNC_FLUSH)))),
    **ZLIB,
)
