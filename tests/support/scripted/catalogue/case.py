"""What a case is made of, and the scripts that many cases share."""

import dataclasses
import enum
import functools
from collections.abc import Callable

from tests.support.scripted import OUTPUT, HostKey


class Outcome(enum.StrEnum):
    RIGHT = "goes on"
    REFUSED = "refuses"
    OTHER_ERROR = "other exception"
    SHORT_READ = "short read"
    WRONG_OUTPUT = "wrong output"
    BREACH = "breaks the protocol"
    HANG = "hangs"
    MEMORY = "over 100 MB"


@dataclasses.dataclass(frozen=True)
class Program:
    """What the client does, beyond logging in with a key, running a command and reading its output."""

    compress: bool = False
    upload: int = 0  # bytes written to the command's input
    rekey_bytes: int = 0
    impatient: bool = False  # each timeout is one second
    keepalive: bool = False
    slow_reader: bool = False  # reads nothing for a second or two
    forward: bool = False  # first asks for a remote forward of FORWARDED_PORT


FORWARDED_PORT = 4242


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    script: Callable
    cause: str | None  # a pattern for rvtee's error; None where it must go on
    ssh: tuple[Outcome, ...]  # several where OpenSSH's releases differ
    why: str | None = None  # why rvtee differs from OpenSSH
    server: dict = dataclasses.field(default_factory=dict)  # fields of `Algorithms`
    key: tuple = ()  # arguments for the server's `HostKey`
    program: Program = dataclasses.field(default_factory=Program)
    output: bytes = OUTPUT
    status: int = 0
    pauses: bool = False  # the script sleeps for seconds
    disconnect: bool = True  # whether a refusal owes the server a DISCONNECT
    stock_violates: tuple[int, ...] = ()
    warns: tuple[int, ...] = ()  # warnings that the server forces on any client

    @property
    def rvtee(self):
        return Outcome.RIGHT if self.cause is None else Outcome.REFUSED

    @property
    def mostly_waits(self):
        program = self.program
        waiting = self.pauses or program.impatient or program.keepalive or program.slow_reader
        return waiting or Outcome.HANG in self.ssh

    def __post_init__(self):
        assert (self.why is None) == (self.ssh == (self.rvtee,)), f"{self.name}: a difference needs a reason"


class Group(list):
    """`survives` and `refuses` take a script, or decorate one. `ssh=` with `why=` states a difference."""

    def __init__(self, title):
        self.title = title

    def survives(self, name, script=None, *, ssh=(Outcome.RIGHT,), **fields):
        return self._add(name, script, cause=None, ssh=ssh, **fields)

    def refuses(self, name, cause, script=None, *, ssh=(Outcome.REFUSED,), **fields):
        return self._add(name, script, cause=cause, ssh=ssh, **fields)

    def _add(self, name, script, **fields):
        if script is None:
            return functools.partial(self._add, name, **fields)
        self.append(Case(name, script, **fields))
        return script


@functools.cache
def host_key(*kind):
    return HostKey(*kind)


def ordinary(peer):
    pass


def bends(step, *args, **kwargs):
    """A script that plays one step with these arguments."""
    return lambda peer: getattr(peer, step)(*args, **kwargs)


def sends_before(step, number, *fields):
    """A script that slips one message in before a step."""

    def script(peer):
        peer.until(step)
        peer.send(number, *fields)

    return script


def sends(number, *fields):
    """A script that sends one message in mid-output."""
    return sends_before("finish", number, *fields)


def sends_on_channel(number, *fields):
    def script(peer):
        peer.until("finish")
        peer.send(number, peer.channel.id, *fields)

    return script


def replaces(step, number, *fields):
    """A script that sends one message in place of a step, and then nothing."""

    def script(peer):
        peer.skip(step)
        peer.send(number, *fields)
        peer.fall_silent()

    return script


def waits(why):
    return {"ssh": (Outcome.HANG,), "why": why}


LOOSE = {"strict": False}
TRUNCATED = "truncated|ends before|too short|longer than"
UNEXPECTED = "unexpected|expect|out of (order|turn|place)|unsolicited|not allowed"
