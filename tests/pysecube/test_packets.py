"""Batches, split streams and bad packets."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pysecube import Fault, Refused
from tests.pysecube.peer import MODES, NEWKEYS, keyed, u32

each_mode = pytest.mark.parametrize("suite", MODES, ids=str)


@each_mode
def test_any_split_of_the_stream_gives_the_same_packets(device, build, suite):
    @settings(derandomize=True, deadline=None, database=None, max_examples=25 if build.fast_link else 5)
    @given(st.lists(st.binary(min_size=1, max_size=80), max_size=8), st.randoms())
    def check(payloads, random):
        open_in_pieces(keyed(device, *suite), payloads, random)

    check()


def open_in_pieces(peer, payloads, random):
    wire, held, need, opened = peer.write(payloads), bytearray(), 1, []
    while wire:
        size = need - len(held) + random.choice([0, 0, 1, 7, 200])
        assert need <= len(held) + len(wire)
        held, wire = held + wire[:size], wire[size:]
        batch = peer.connection.open(held)
        opened, need = opened + batch.payloads, batch.need
        del held[: batch.consumed]
    assert (opened, held) == (payloads, b"")


@each_mode
@pytest.mark.parametrize("fault", list(Fault)[:5])
def test_a_fault_follows_the_good_packets_and_is_final(device, suite, fault):
    peer = keyed(device, *suite)
    good, packet = peer.write([b"good"]), peer.sending.frame(b"x" * 20)
    length = len(packet) - 4
    start = {
        Fault.LENGTH: u32(2**31),
        Fault.ALIGNMENT: u32(length + 1),
        Fault.PADDING: u32(length) + b"\3",
        Fault.EMPTY: u32(length) + bytes([length - 1]),
    }.get(fault, b"")
    bad = bytearray(peer.protect(start + packet[len(start) :]))
    bad[-1] ^= fault is Fault.MAC
    opened = peer.connection.open(good + bad)
    assert (opened.payloads, opened.consumed, opened.fault) == ([b"good"], len(good), fault)
    with pytest.raises(Refused, match="state"):
        peer.connection.open(good)
    assert peer.read(peer.connection.seal([b"bye"]).wire) == [b"bye"]


def test_batches_past_one_trip_arrive_whole_with_random_padding(device, build):
    peer, info = keyed(device), device.info
    largest = b"a" * (info.max_packet - 20)
    peer.converse([largest] * (3 if build.fast_link else 1) + [b"b"] * (info.max_frames * 5 // 2))
    assert len(set(peer.paddings)) == len(peer.paddings)
    for payloads in ([b"a", b""], [largest] * 3 + [largest + b"a"]):
        with pytest.raises(Refused, match="too long"):
            peer.connection.seal(payloads)
    peer.converse()


@each_mode
def test_the_old_keys_read_nothing_past_newkeys(device, suite):
    peer = keyed(device, *suite)
    peer.connection.kex_finish(**peer.begin(suite=suite))
    wire = peer.write_newkeys() + peer.write([b"a", b"b"])
    first = peer.connection.open(wire)
    peer.connection.activate_in()
    assert first.payloads + peer.connection.open(wire[first.consumed :]).payloads == [NEWKEYS, b"a", b"b"]
