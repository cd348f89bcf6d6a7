"""Plays a case to a client in another process, and classifies what the client did."""

import contextlib
import dataclasses
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.fixtures import INHERITED
from tests.support.scripted import Msg, Peer, ScriptedServer
from tests.support.scripted.catalogue.case import FORWARDED_PORT, Outcome, host_key

MEMORY_LIMIT = 100_000_000


@dataclasses.dataclass
class Result:
    output: bytes = dataclasses.field(default=b"", repr=False)
    status: int | None = None
    error: str | None = None
    error_types: list = dataclasses.field(default_factory=list)  # the exception's class and its bases
    hung: bool = False
    memory: int = 0  # bytes above the client's size at the start
    violated: list | None = None  # property numbers; None without rvtee
    outcome: Outcome | None = None
    complaints: list = dataclasses.field(default_factory=list)  # what the server found wrong
    good_output: bytes = dataclasses.field(default=b"", repr=False)  # sent before the script ended
    peer: Peer | None = dataclasses.field(default=None, repr=False)


def environment(home, **settings):
    kept = {name: value for name, value in os.environ.items() if not name.startswith(INHERITED)}
    return kept | {"HOME": str(home)} | settings


class Client(contextlib.AbstractContextManager):
    """`patience` is how many seconds count as a hang."""

    def __init__(self, folder, patience):
        self.folder, self.patience = Path(folder), patience

    def __exit__(self, *_):
        pass

    def play_all(self, cases, at_once=6):
        """Results by name. Cases run side by side, since many of them only wait."""
        with ThreadPoolExecutor(at_once) as pool:
            return dict(zip([case.name for case in cases], pool.map(self.play, cases), strict=True))

    def play(self, case):
        good_output = bytearray()

        def script(peer):
            try:
                case.script(peer)
            finally:
                good_output.extend(peer.channel.sent if peer.channel else b"")

        server = ScriptedServer(self.folder, script, host_key(*case.key), **case.server)
        try:
            with self.run(server, case.program) as result:
                if not result.hung:
                    server.finished()
        finally:
            server.stop()
        result.peer, result.good_output = server.finished(), bytes(good_output)
        result.complaints = [*map(repr, server.errors), *interruptions(result.peer.numbers)]
        result.outcome = classify(case, result)
        return result


def interruptions(numbers):
    """Messages that RFC 4253 section 7.1 forbids between the client's KEXINIT and its NEWKEYS."""
    exchanging = False
    for number in numbers:
        if exchanging and (number in (Msg.SERVICE_REQUEST, Msg.SERVICE_ACCEPT, Msg.KEXINIT) or number >= 50):
            yield f"message {number} in a key exchange"
        exchanging = number == Msg.KEXINIT or (exchanging and number != Msg.NEWKEYS)


def classify(case, result):
    if result.memory > MEMORY_LIMIT:
        return Outcome.MEMORY
    if result.hung:
        return Outcome.HANG
    if result.complaints:
        return Outcome.BREACH
    if result.error is not None:
        named = not result.error_types or "SSHException" in result.error_types
        return Outcome.REFUSED if named else Outcome.OTHER_ERROR
    if (result.output, result.status) == (case.output, case.status):
        return Outcome.RIGHT
    return Outcome.SHORT_READ if case.output.startswith(result.output) else Outcome.WRONG_OUTPUT


class OpenSsh(Client):
    @staticmethod
    def options(program):
        yield "Ciphers=+aes128-cbc"
        yield "LogLevel=INFO"
        if program.compress:
            yield "Compression=yes"
        if program.rekey_bytes:
            yield f"RekeyLimit={program.rekey_bytes}"
        # These are its only deadlines, and they cover key exchanges as well.
        if program.impatient or program.keepalive:
            yield from ("ConnectTimeout=1", "ServerAliveInterval=1", "ServerAliveCountMax=1")
        if program.forward:
            # The destination is a file that does not exist, so that no connection can come of it.
            yield from (f"RemoteForward={FORWARDED_PORT} /dev/null/nowhere", "ExitOnForwardFailure=yes")

    @contextlib.contextmanager
    def run(self, server, program):
        result = Result()
        with tempfile.TemporaryFile(dir=self.folder) as stdin:
            stdin.truncate(program.upload)
            process = subprocess.Popen(
                [*server.ssh_command(*self.options(program)), "anything"],
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=environment(self.folder),
            )
        if program.slow_reader:
            time.sleep(2)
        try:
            result.output, errors = process.communicate(timeout=self.patience)
        except subprocess.TimeoutExpired:
            process.kill()
            result.output, errors = process.communicate()
            result.hung = True
        result.status = process.returncode
        if result.status == 255:
            result.error = errors.decode(errors="replace")[-500:]
        yield result


class Paramiko(Client):
    """Stock Paramiko, or with `rvtee=True` the same program after `import rvtee`."""

    def __init__(self, folder, patience, rvtee=False, **settings):
        super().__init__(folder, patience)
        self._control, theirs = socket.socketpair()
        with theirs:
            worker = [sys.executable, "-P", Path(__file__).with_name("worker.py"), str(theirs.fileno())]
            self._worker = subprocess.Popen(
                # The second would otherwise be imported afresh at each fork's first connection.
                worker + ["rvtee", "rvtee.weaving.assembly"] * rvtee,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                env=environment(folder, **settings),
            )

    def __exit__(self, *_):
        self._control.close()
        self._worker.wait()

    @contextlib.contextmanager
    def run(self, server, program):
        job = dataclasses.asdict(program) | {
            "forward": FORWARDED_PORT * program.forward,
            "login": server.login,
            "known_hosts": str(server.known_hosts),
            "patience": self.patience,
            "memory": MEMORY_LIMIT,
        }
        ours, theirs = socket.socketpair()
        with ours, ours.makefile("rw") as stream:
            with theirs:
                socket.send_fds(self._control, [b"j"], [theirs.fileno()])
            print(json.dumps(job), file=stream, flush=True)
            report = stream.readline()
            assert report, "the client's process died"
            report = json.loads(report)
            yield Result(**report | {"output": report["output"].encode("latin-1")})
