import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rvtee.monitors import folder
from rvtee.monitors.folder import Limits
from rvtee.monitors.lines import LineReader
from rvtee.monitors.trace import TraceWriter, replay
from rvtee.properties import CATALOGUE
from rvtee.properties import events as ev
from tests.support.conversation import Conversation

SAMPLE = Path(__file__).with_name("version-1.jsonl")
WRITER = """
import os, signal, sys
from rvtee.monitors.folder import Limits
from rvtee.monitors.trace import TraceWriter
from rvtee.properties.events import Clock
for _ in range(int(sys.argv[2])):
    writer = TraceWriter(sys.argv[1], {}, Limits(folder_traces=50))
    writer.write(0, 1.0, Clock())
    assert writer.path.exists()
    if sys.argv[3:]:
        os.kill(os.getpid(), signal.SIGKILL)
    writer.close()
"""


def traces(path):
    return sorted(path.glob("2*Z-*.jsonl"))


def finished(path, limits, events=1):
    writer = TraceWriter(path, {}, limits)
    for id in range(events):
        writer.write(id, 1.0, ev.Clock(), buffered=True)
    writer.close()
    return writer.path


def test_a_replay_equals_the_live_verdicts(tmp_path):
    c = Conversation().login().wait(3601).add(ev.Clock()).send(4).end()
    path = c.save(tmp_path / "state" / "traces")
    result = replay(path, CATALOGUE)
    assert (result.events, result.complete, result.header["port"]) == (c.count, True, 2222)
    assert result.verdicts == list(c.verdicts().values())
    assert [each.stat().st_mode & 0o777 for each in (path, path.parent, path.parent.parent)] == [
        0o600,
        0o700,
        0o700,
    ]
    header, first, *_ = map(json.loads, path.read_text().splitlines())
    assert (header["format"], header["version"]) == ("rvtee-trace", 1)
    assert set(first) == {"id", "timestamp", "what", "when", "watch"}


def test_the_stored_sample_of_version_1_still_reads():
    result = replay(SAMPLE, CATALOGUE)
    assert result.complete
    assert [(v.property, v.waived) for v in result.verdicts if v.verdict == "violated"] == [
        (1, True),
        (6, False),
    ]


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 5000)))
def test_any_split_of_the_bytes_gives_the_same_events(cuts):
    data = SAMPLE.read_bytes()
    edges = [0, *sorted(cuts), len(data)]

    def read(chunks):
        return [event for batch in LineReader().batches(chunks) for event in batch]

    assert read(data[a:b] for a, b in zip(edges, edges[1:])) == read([data])  # noqa: B905, RUF007


def test_a_cut_at_any_byte_keeps_the_whole_lines():
    data = SAMPLE.read_bytes()
    for size in range(data.index(b"\n"), len(data)):
        reader = LineReader()
        list(reader.batches([data[:size]]))
        assert reader.events == data[: size + 1].count(b"\n") - 1


def test_buffered_events_wait_for_a_flush_and_a_forked_child_writes_none(tmp_path):
    writer = TraceWriter(tmp_path, {})
    writer.write(0, 1.0, ev.Clock(), buffered=True)
    assert replay(writer.path, CATALOGUE).events == 0
    writer.write(1, 1.0, ev.Clock())
    writer.write(2, 1.0, ev.Clock(), buffered=True)
    writer.abandon()
    writer.write(3, 1.0, ev.Clock())
    writer.close()
    assert replay(writer.path, CATALOGUE).events == 2


def test_a_trace_at_its_cap_says_so_and_is_cut_short(tmp_path):
    writer = TraceWriter(tmp_path, {}, Limits(trace_bytes=3000))
    Conversation(sink=writer.write).whole()
    writer.close()
    assert json.loads(writer.path.read_text().splitlines()[-1])["what"] == "truncated"
    assert writer.path.stat().st_size < 3200
    assert not replay(writer.path, CATALOGUE).complete


def test_no_text_from_a_peer_makes_a_trace_unreadable(tmp_path):
    writer = TraceWriter(tmp_path, {"host": "\udcff"})
    writer.write(0, 1.0, ev.Identification(False, 'SSH-2.0-\udc80\n"\u2028'))
    writer.write(1, 1.0, ev.Offer(False, kex=("\x01" * 250_000,)))
    writer.close()
    assert replay(writer.path, CATALOGUE).events == 2


def test_disk_trouble_raises_and_leaves_no_empty_file(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", full)
        with pytest.raises(OSError, match="No space"):
            TraceWriter(tmp_path, {})
    assert traces(tmp_path) == []


def test_the_oldest_go_first_but_never_a_live_or_foreign_file(tmp_path):
    limits = Limits(folder_traces=20)
    foreign = [tmp_path / "notes.jsonl", tmp_path / "20200101T000000.000000Z-1-00000000.jsonl"]
    foreign[0].write_bytes(SAMPLE.read_bytes())
    foreign[1].write_text("someone else's")
    live = TraceWriter(tmp_path, {}, limits)
    killed = subprocess.run([sys.executable, "-c", WRITER, tmp_path, "1", "kill"])
    assert killed.returncode == -signal.SIGKILL
    orphan = traces(tmp_path)[-1]
    assert replay(orphan, CATALOGUE).events == 1
    written = []
    for _ in range(60):
        written.append(finished(tmp_path, limits))
        assert len(traces(tmp_path)) <= 20
    assert all(path.exists() for path in [*foreign, live.path, *written[-15:]])
    assert not orphan.exists()
    live.close()


def test_the_folder_is_bounded_in_bytes(tmp_path):
    limits = Limits(folder_bytes=200_000, folder_traces=1000)
    for _ in range(60):
        newest = finished(tmp_path, limits, events=150)
        assert sum(path.stat().st_size for path in traces(tmp_path)) <= 200_000
    assert len(traces(tmp_path)) > 12
    assert newest.exists()


def test_the_folder_is_listed_only_once_in_many_connections(tmp_path, monkeypatch):
    sweeps = []
    monkeypatch.setattr(folder, "_sweep", lambda *_: sweeps.append(1))
    for _ in range(250):
        finished(tmp_path, Limits(folder_traces=1000))
    assert len(sweeps) == 3


def test_many_processes_share_a_folder(tmp_path):
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, tmp_path, "200"]) for _ in range(4)]
    assert [writer.wait() for writer in writers] == [0] * 4
    assert 30 <= len(traces(tmp_path)) <= 50 + 4 * 5
