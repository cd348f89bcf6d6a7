"""What programs do with a client: threads, nested calls, interrupts, subclasses and private names."""

import gc
import io
import os
import random
import signal
import socket
import subprocess
import threading
import tracemalloc
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import paramiko
import pytest
from paramiko.sftp import CMD_ATTRS, CMD_OPEN, CMD_READ, CMD_STAT, int64

import rvtee
from tests.sftp.odd import DATA, command, open_odd, through
from tests.support.relay import Relay, Shape
from tests.support.tools import wait_until


def test_calls_nest_in_a_listing(client, tmp_path):
    for size in range(300):
        (tmp_path / str(size)).write_bytes(bytes(size))
    sftp = client.open_sftp()
    sizes = [sftp.stat(f"{tmp_path}/{entry.filename}").st_size for entry in sftp.listdir_iter(str(tmp_path))]
    assert sorted(sizes) == list(range(300))


def test_threads_share_a_client(client, tmp_path):
    sftp = client.open_sftp()

    def work(number):
        data, path = DATA[number : 100_000 * (number + 1)], str(tmp_path / str(number))
        for _ in range(5):
            sftp.putfo(io.BytesIO(data), path)
            sftp.getfo(path, received := io.BytesIO())
            assert received.getvalue() == data
            assert sftp.stat(path).st_size == len(data)
            assert str(number) in sftp.listdir(str(tmp_path))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


@pytest.mark.timeout(method="thread")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # of a file that is half made
def test_an_interrupt_anywhere_leaves_the_session_usable(client, make, tmp_path):
    (path, data), copy = make(300_000), str(tmp_path / "copy")
    sftp, generator = client.open_sftp(), random.Random(0)

    def interrupt(_number, frame):
        # Python swallows what a finalizer or a weak reference's callback raises.
        if "weakref" not in frame.f_code.co_filename:
            raise KeyboardInterrupt

    def work():
        sftp.put(path, copy)
        sftp.getfo(copy, received := io.BytesIO())
        assert received.getvalue() == data
        assert "copy" in sftp.listdir(str(tmp_path))

    before, landed = signal.signal(signal.SIGALRM, interrupt), 0
    try:
        for _ in range(100):
            try:
                signal.setitimer(signal.ITIMER_REAL, generator.uniform(0.0001, 0.01))
                work()
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                landed += 1
    finally:
        signal.signal(signal.SIGALRM, before)
    assert landed > 10
    with ThreadPoolExecutor(1) as pool:
        pool.submit(work).result(30)


def test_a_timeout_leaves_the_session_usable(client, tmp_path):
    subprocess.run(["mkfifo", tmp_path / "pipe"], check=True)
    sftp = client.open_sftp()
    sftp.get_channel().settimeout(0.1)
    with pytest.raises(socket.timeout):
        sftp.open(str(tmp_path / "pipe"))
    open(tmp_path / "pipe", "w").close()
    sftp.get_channel().settimeout(30)
    assert sftp.listdir(str(tmp_path)) == ["pipe"]


def test_a_request_behind_a_shut_window_leaves_when_that_opens(client, tmp_path, monkeypatch):
    os.mkfifo(tmp_path / "pipe")
    sftp, session = client.open_sftp(), client.get_transport()._rvtee.driver.session
    file, link = sftp.open(str(tmp_path / "copy"), "wb"), sftp._rvtee_link
    file.MAX_REQUEST_SIZE = 200_000
    file.set_pipelined()

    def is_asked(kind):
        return any(each.kind == kind for each in link.programs.copy().values())

    driver, callers = link.connection.driver, set()
    call_writer = driver._call_writer
    monkeypatch.setattr(driver, "_call_writer", lambda: callers.add(threading.get_ident()) or call_writer())

    def a_request_wakes_the_writer():
        callers.clear()
        link.engine.ask(CMD_STAT, b".")
        link.flush()
        return threading.get_ident() in callers

    wait_until(a_request_wakes_the_writer)
    with ThreadPoolExecutor(2) as pool:
        # The server takes nothing more until the pipe has a writer.
        pool.submit(sftp.open, str(tmp_path / "pipe"))
        try:
            wait_until(lambda: is_asked(CMD_OPEN) and not link.engine.queue)
            file.write(DATA[:5_000_000])
            wait_until(lambda: session.is_held_up(sftp.sock.chanid))
            wait_until(lambda: not a_request_wakes_the_writer())
            status = pool.submit(sftp.stat, str(tmp_path / "copy"))
            wait_until(lambda: is_asked(CMD_STAT))
        finally:
            open(tmp_path / "pipe", "w").close()
        assert status.result(30).st_size == 5_000_000


def test_private_requests_are_answered_in_any_order(client, make):
    path, data = make(1000)
    sftp, replies = client.open_sftp(), {}

    class Owner:
        def _async_response(self, kind, message, number):
            replies[number] = message.get_string()

    with sftp.open(path) as file:
        stats = [sftp._async_request(type(None), CMD_STAT, path) for _ in range(200)]
        owner = Owner()
        reads = [sftp._async_request(owner, CMD_READ, file.handle, int64(at), 10) for at in (0, 500)]
        wait_until(sftp.sock.recv_ready)
        assert {sftp._read_response(number)[0] for number in reversed(stats)} == {CMD_ATTRS}
        while sftp._expecting:
            sftp._read_response()
    assert [replies[number] for number in reads] == [data[:10], data[500:510]]
    number = sftp._async_request(type(None), CMD_STAT, path)
    kind, packet = sftp._read_packet()
    assert (kind, paramiko.Message(packet).get_int()) == (CMD_ATTRS, number)
    sftp._expecting[9999] = type(None)
    request = paramiko.Message().add_byte(bytes([CMD_STAT])).add_int(9999).add_string(path)
    sftp._write_all(paramiko.Message().add_string(request.asbytes()).asbytes())
    assert sftp._read_response(9999)[0] == CMD_ATTRS


@pytest.mark.parametrize(
    "name", ["stat", "open", "getfo", "_request", "_transfer_with_callback", "_read_packet", "_write_all"]
)
def test_a_subclass_keeps_its_part_in_a_transfer(client, make, tmp_path, name):
    calls = []

    def override(self, *args, **kwargs):
        calls.append(name)
        return getattr(paramiko.SFTPClient, name)(self, *args, **kwargs)

    path, data = make(100_000)
    sftp = type("Own", (paramiko.SFTPClient,), {name: override}).from_transport(client.get_transport())
    sftp.put(path, str(tmp_path / "up"))
    calls.clear()
    sftp.get(str(tmp_path / "up"), tmp_path / "down")
    assert calls
    assert (tmp_path / "down").read_bytes() == data


def test_a_programs_request_size_stands(client, make, tmp_path, monkeypatch):
    monkeypatch.setattr(paramiko.SFTPFile, "MAX_REQUEST_SIZE", 5000)
    sftp = open_odd(client, limits=[0, 1 << 20, 1 << 20, 0], log=str(tmp_path / "log"))
    sftp.put(make(2 << 20)[0], str(tmp_path / "up"))
    sftp.get(str(tmp_path / "up"), tmp_path / "down")
    assert 5000 < max(map(int, (tmp_path / "log").read_text().split())) < 5100


def test_a_socket_that_is_no_channel(make):
    class Named(socket.socket):
        def get_name(self):
            return "pair"

    path, data = make(100_000)
    ours, theirs = socket.socketpair()
    server = subprocess.Popen(command({}), shell=True, stdin=theirs, stdout=theirs)
    with theirs, server, paramiko.SFTPClient(Named(fileno=ours.detach())) as sftp, sftp.open(path) as file:
        assert file.read() == data


def test_a_client_outlives_uninstall(client, make):
    path, data = make(3 << 20)
    sftp = client.open_sftp()
    rvtee.uninstall()
    try:
        sftp.getfo(path, received := io.BytesIO())
    finally:
        rvtee.install()
    assert received.getvalue() == data


def test_a_dropped_client_closes_its_channel_without_the_collector(client, make):
    gc.disable()
    try:
        sftp = client.open_sftp()
        sftp.getfo(make(100_000)[0], io.BytesIO())
        del sftp
        wait_until(lambda: not client.get_transport()._channels.values())
    finally:
        gc.enable()


def test_closing_the_client_keeps_the_writes_of_an_open_file(client, tmp_path):
    with client.open_sftp() as sftp:
        file = sftp.open(str(tmp_path / "file"), "wb")
        file.set_pipelined()
        file.write(DATA)
    assert (tmp_path / "file").read_bytes() == DATA
    with pytest.raises(OSError, match="Socket is closed"):
        sftp.stat(".")


def test_closing_the_client_ends_the_upload_of_another_thread(sshd):
    given_up, reads = threading.Event(), []

    def read(size):
        reads.append(size)
        return b"" if given_up.is_set() else bytes(size)

    with (
        Relay(sshd.port, Shape(up=4_000_000)) as relay,
        through(relay, sshd) as client,
        ThreadPoolExecutor(2) as pool,
    ):
        sftp = client.open_sftp()
        try:
            upload = pool.submit(sftp.putfo, types.SimpleNamespace(read=read), "/dev/null", confirm=False)
            wait_until(lambda: sum(reads) > 3 << 20)
            pool.submit(sftp.close).result(20)
            assert isinstance(upload.exception(20), OSError | paramiko.SSHException)
        finally:
            given_up.set()


def test_a_stream_is_sent_on_as_it_comes(client, tmp_path):
    sftp, copy, (out, into) = client.open_sftp(), tmp_path / "copy", os.pipe()
    with open(out, "rb") as source, ThreadPoolExecutor(1) as pool, open(into, "wb", 0) as sink:
        upload = pool.submit(sftp.putfo, source, str(copy))
        sink.write(DATA[:32768])
        wait_until(lambda: copy.exists() and copy.read_bytes() == DATA[:32768])
    assert upload.result().st_size == 32768


def test_what_was_prefetched_is_not_given_twice(client, make):
    path, data = make(100)
    with client.open_sftp().open(path) as file:
        file.prefetch()
        assert file.read() == data
        Path(path).write_bytes(b"changed")
        file.seek(0)
        assert file.read() == b"changed"


def test_memory_does_not_grow_with_the_file(client, tmp_path):
    with open(path := tmp_path / "large", "wb") as local:
        local.truncate(96 << 20)
    sftp = client.open_sftp()
    tracemalloc.start()
    try:
        sftp.put(path, "/dev/null", confirm=False)
        with sftp.open(str(path)) as file:
            file.prefetch()
            sftp.getfo(str(path), types.SimpleNamespace(write=len))
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("output", "error"), [("true", "EOF during negotiation"), ("echo Welcome; cat", "Garbage packet")]
)
def test_what_is_no_sftp_server_is_named(client, output, error):
    channel = client.get_transport().open_session()
    channel.exec_command(output)
    with pytest.raises((paramiko.SSHException, paramiko.SFTPError), match=error):
        paramiko.SFTPClient(channel)
    wait_until(lambda: channel.closed)


def test_a_server_that_dies_is_no_end_of_file(client, make):
    path, _ = make(8 << 20)
    channel = client.get_transport().open_session()
    channel.exec_command(f"{command({})} | {{ dd bs=4096 count=100 2>&-; kill $$; }}")
    with pytest.raises(paramiko.SSHException):
        paramiko.SFTPClient(channel).get(path, Path(path + ".copy"))
