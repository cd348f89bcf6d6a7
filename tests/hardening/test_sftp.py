"""Pipelined SFTP gives the results, errors and callbacks of Paramiko's own."""

import io
import random
import types

import pytest

import rvtee
from tests.support import evidence
from tests.support.evidence import violated

DATA = random.Random(0).randbytes(3_000_017)


@pytest.fixture
def sftp(sshd):
    with sshd.connect() as client, client.open_sftp() as sftp:
        yield sftp
    assert not violated(client)


@pytest.fixture
def remote(tmp_path):
    (tmp_path / "remote").write_bytes(DATA)
    return str(tmp_path / "remote")


@pytest.mark.parametrize("size", [0, 1, 32768, 229376, 229377, len(DATA)])
def test_transfers_report_progress_as_stock_paramiko_does(sshd, tmp_path, size):
    def transfer():
        steps, received = [], io.BytesIO()
        with sshd.connect() as client, client.open_sftp() as sftp:
            sftp.putfo(
                io.BytesIO(DATA[:size]), str(tmp_path / "file"), size, lambda *step: steps.append(step)
            )
            count = sftp.getfo(str(tmp_path / "file"), received, lambda *step: steps.append(step))
        assert received.getvalue() == DATA[:size]
        return count, steps

    hardened = transfer()
    rvtee.configure(harden=False, device="none")
    assert hardened == transfer()


def test_a_programs_own_file_is_given_bytes(sftp, remote):
    chunks = []
    sftp.getfo(remote, types.SimpleNamespace(write=chunks.append))
    assert {type(chunk) for chunk in chunks} == {bytes}
    assert b"".join(chunks) == DATA


@pytest.mark.parametrize("bufsize", [-1, 100_000])
@pytest.mark.parametrize("prefetch", [False, True])
def test_any_mix_of_reads_and_seeks_matches_a_local_file(sftp, remote, bufsize, prefetch):
    generator, local = random.Random(1), io.BytesIO(DATA)
    with sftp.open(remote, "rb", bufsize) as file:
        if prefetch:
            file.prefetch()
        for _ in range(60):
            size = generator.choice([0, 5, 32768, 32769, 400_000, -1])
            assert file.read(size) == local.read(size)
            assert file.readline() == local.readline()
            assert file.tell() == local.tell()
            if generator.random() < 0.5:
                file.seek(local.seek(generator.randrange(len(DATA) + 1000)))


def test_no_reply_is_left_to_confuse_a_listing(sftp, remote, tmp_path):
    with sftp.open(remote) as file:
        assert file.read() == DATA
        assert [entry.filename for entry in sftp.listdir_iter(str(tmp_path))] == ["remote"]


def test_file_whose_size_is_a_lie_and_whose_reads_come_short(sftp):
    received = io.BytesIO()
    sftp.getfo("/proc/crypto", received)
    with open("/proc/crypto", "rb") as local, sftp.open("/proc/crypto") as file:
        assert received.getvalue() == file.read() == local.read() != b""


def test_file_that_shrinks_under_a_download(sftp, remote):
    class Shrinking(io.BytesIO):
        def write(self, data):
            with open(remote, "r+b") as file:
                file.truncate(2_900_000)
            return super().write(data)

    received = Shrinking()
    assert sftp.getfo(remote, received, max_concurrent_prefetch_requests=2) == 2_900_000
    assert received.getvalue() == DATA[:2_900_000]


def test_read_error_is_raised(sftp, tmp_path):
    with sftp.open(str(tmp_path)) as folder, pytest.raises(OSError, match="Failure"):
        folder.read()


@pytest.mark.parametrize("size", [10, len(DATA)])
def test_failed_pipelined_write_is_raised_where_paramiko_misses_it(sftp, size):
    with pytest.raises(OSError, match="Failure"):
        sftp.putfo(io.BytesIO(DATA[:size]), "/dev/full", confirm=False)
    assert sftp.stat("/dev/full")


@pytest.mark.parametrize("mode", ["wb", "ab"])
@pytest.mark.parametrize("pipelined", [False, True])
def test_large_writes_between_other_requests(sftp, tmp_path, mode, pipelined):
    with sftp.open(str(tmp_path / "file"), mode) as file:
        file.set_pipelined(pipelined)
        for start in range(0, len(DATA), 1_000_000):
            file.write(DATA[start : start + 1_000_000])
            assert file.stat().st_size == file.tell()
    assert (tmp_path / "file").read_bytes() == DATA


def test_prefetch_fetches_each_byte_once(sftp, remote):
    with sftp.open(remote) as file:
        file.prefetch(max_concurrent_requests=1)
        assert file.read() == DATA
    received = sum(watch["amount"] for watch in evidence.watches("receive") if watch["msg"] == 94)
    assert received < 1.01 * len(DATA)
