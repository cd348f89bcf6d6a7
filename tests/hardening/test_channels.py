"""A hardened channel behaves as Paramiko's does, less its faults."""

import itertools
import random
import select
import threading
import time
import weakref

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from paramiko.buffered_pipe import BufferedPipe, PipeTimeout

from rvtee.session.interfaces import Outgoing
from rvtee.session.session import BATCH_BYTES
from rvtee.weaving.pipe import ChunkPipe, Streams, join
from tests.support.evidence import violated
from tests.support.tools import wait_until


@pytest.fixture
def client(sshd):
    with sshd.connect() as client:
        yield client
    assert not violated(client)


def start(client, command, **options):
    channel = client.get_transport().open_session(**options)
    channel.exec_command(command)
    return channel


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(["feed", "feed", "read", "read", "empty"]), st.integers(1, 3000))))
def test_pipe_gives_what_paramikos_gives(steps):
    def play(pipe):
        generator, event = random.Random(0), threading.Event()
        pipe.set_event(event)
        for action, size in steps:
            try:
                if action == "feed":
                    pipe.feed(generator.randbytes(size))
                else:
                    yield pipe.read(size, 0.0) if action == "read" else pipe.empty()
            except PipeTimeout:
                yield "timeout"
            yield len(pipe), pipe.read_ready(), event.is_set()

    streams = Streams(1 << 21, print)
    assert list(play(ChunkPipe(streams, streams.stdout))) == list(play(BufferedPipe()))


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from([0, 1, 32_768, 131_072, 262_000])), st.sampled_from([131_072, 200_000]))
def test_a_batch_is_cut_into_chunks_of_the_size_that_is_read(sizes, read_size):
    parts = [memoryview(random.Random(seed).randbytes(size)) for seed, size in enumerate(sizes)]
    *whole, last = join(parts, read_size)
    assert b"".join([*whole, last]) == b"".join(parts)
    assert {len(chunk) for chunk in whole} <= {read_size}
    assert len(last) <= read_size


def test_a_download_is_whole_whatever_sizes_the_program_reads(client, tmp_path):
    (tmp_path / "file").write_bytes(content := random.Random(0).randbytes(20 << 20))
    channel, sizes = start(client, f"cat {tmp_path}/file"), itertools.cycle([131_072, 7, 200_001, 1 << 22])
    assert b"".join(iter(lambda: channel.recv(next(sizes)), b"")) == content


def test_a_read_size_that_is_no_integer_does_not_end_the_connection(client):
    channel = start(client, "read line; head -c 2000000 /dev/zero")
    channel.settimeout(0)
    with pytest.raises(TimeoutError):
        channel.recv(1.5e5)
    channel.settimeout(None)
    channel.sendall(b"\n")
    wait_until(lambda: channel.eof_received or channel.closed)
    assert channel.recv(1e7) == bytes(2_000_000)


def test_timeouts_and_select(client):
    channel = start(client, "cat")
    for timeout in (0.0, 0.05):
        channel.settimeout(timeout)
        with pytest.raises(TimeoutError):
            channel.recv(1)
    assert select.select([channel], [], [], 0)[0] == []
    channel.send(b"ab")
    assert select.select([channel], [], [], 10)[0] == [channel]
    assert channel.recv(1) == b"a"
    assert select.select([channel], [], [], 0)[0] == [channel]
    assert channel.recv(5) == b"b"
    assert select.select([channel], [], [], 0)[0] == []


def test_send_times_out_on_a_full_window(client):
    channel = start(client, "sleep 5")
    channel.settimeout(0.2)
    with pytest.raises(TimeoutError):
        channel.sendall(bytes(10_000_000))


def test_read_that_times_out_loses_nothing(client):
    channel = start(client, "echo first; cat")
    file = channel.makefile("rb")
    channel.settimeout(0.5)
    with pytest.raises(TimeoutError):
        file.read()
    channel.settimeout(None)
    channel.sendall("second\n")
    channel.shutdown_write()
    assert (file.read(), file.tell()) == (b"first\nsecond\n", 13)


def test_text_is_counted_in_characters_and_the_window_in_bytes(client):
    text = rest = "€😀é" * 400_000
    channel = start(client, "sleep 0.2; wc -c")
    while rest:
        rest = rest[channel.send(rest) :]
    channel.shutdown_write()
    assert int(channel.makefile().read()) == len(text.encode())


def test_sendall_after_our_eof_raises_where_paramiko_spins(client):
    channel = start(client, "sleep 5")
    channel.shutdown_write()
    with pytest.raises(OSError, match="closed"):
        channel.sendall(b"late")


def test_closing_the_client_is_a_clean_end_for_a_waiting_reader(client):
    channel = start(client, "cat")
    threading.Timer(0.1, client.close).start()
    assert channel.recv(1) == b""
    assert channel.recv_exit_status() == -1


@pytest.mark.parametrize(("window", "packet"), [(1 << 15, 1 << 12), ((1 << 31) - 1, 1 << 30)])
def test_a_programs_own_window_and_packet_sizes(client, window, packet):
    channel = start(client, "head -c 5000000 /dev/zero", window_size=window, max_packet_size=packet)
    assert channel.makefile("rb").read() == bytes(5_000_000)


def test_a_deferred_adjustment_does_not_keep_a_dropped_channel_open(client, monkeypatch):
    channel = start(client, "head -c 300000 /dev/zero; cat")
    while len(channel.in_buffer) < 300_000:
        time.sleep(0.01)
    # The note is kept here, as it would be on a connection where nothing more happens.
    notes = []
    with monkeypatch.context() as patch:
        patch.setattr(client.get_transport()._rvtee.driver, "post", lambda note, *_: notes.append(note))
        assert len(channel.recv(300_000)) == 300_000
    weakref.finalize(channel, (freed := threading.Event()).set)
    del channel
    assert notes
    assert freed.wait(20)


def test_a_connection_between_commands_holds_no_batch(client):
    """The areas that the device shares are few, and a pool of idle connections would use them up."""
    connection = client.get_transport()._rvtee
    packets = connection.driver.session._packets
    with start(client, "head -c 20000000 /dev/zero; cat") as channel:
        assert channel.makefile("rb").read(20_000_000) == bytes(20_000_000)
        channel.sendall(b"last")
        assert channel.recv(4) == b"last"
        wait_until(lambda: not packets._payloads, what="the batch's release")
    wait_until(lambda: len(packets._buffer) <= 256 and not packets._payloads, what="a small buffer")
    assert start(client, "head -c 70000 /dev/zero").makefile("rb").read() == bytes(70_000)


def test_a_nearly_full_batch_is_not_overfilled(client, monkeypatch):
    channel, connection = start(client, "wc -c"), client.get_transport()._rvtee
    wait_until(lambda: channel.out_window_size > 2 * 1_000_000)
    seal, totals = connection.slot.seal, []
    monkeypatch.setattr(connection.slot, "seal", lambda it: totals.append(sum(map(len, it))) or seal(it))
    items = [Outgoing(bytes(size), None, channel.chanid) for size in (BATCH_BYTES - 1, 100_000)]
    connection.driver.post(lambda session: list(map(session.send, items)))
    channel.shutdown_write()
    assert int(channel.makefile().read()) == BATCH_BYTES + 99_999
    assert BATCH_BYTES <= max(totals) <= connection.device.info.max_batch
