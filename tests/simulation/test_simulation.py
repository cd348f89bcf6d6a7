"""A quick share of `make simulate`, and the proof that it finds bugs."""

import inspect
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import pysecube
from rvtee.session.channels import Channels
from rvtee.session.keying import Keying
from rvtee.session.liveness import Liveness
from rvtee.session.order import Order
from rvtee.session.packets import Packets
from rvtee.session.requests import Requests
from rvtee.session.session import Session
from tests.simulation.plan import FAULTS
from tests.simulation.schedules import run_seeds
from tests.simulation.world import World

# The method, the text that is replaced in it and by what, and the finding that must follow.
PLANTED = {
    "data in an exchange": (
        (Session, "has_output", " and self._keying.state is State.KEYED", ""),
        "property 7",
    ),
    "a window that is never charged": (
        (Channels, "cut", "channel.their_window -= count", "pass"),
        "property 32",
    ),
    "an ignored packet limit": (
        (Channels, "pair", "min(largest, self._largest_data)", "self._largest_data"),
        "past the packet limit",
    ),
    "held data in reverse": (
        (Channels, "_release", "reversed(channel.held)", "channel.held"),
        "wrong bytes|left its place|overtook|property 33",
    ),
    "a lost wake-up": (
        (Channels, "take_adjustments", "self._release(channel)", "pass"),
        "never earned|never reached",
    ),
    "a window that grows in name only": (
        (Channels, "consumed", "count += growth.follow(", "growth.follow("),
        "not given back",
    ),
    "a reply that waits for the window": (
        (Channels, "pass_on", " and msg in _IN_THE_STREAM", ""),
        "waits for the window",
    ),
    "a reply after CLOSE": (
        (Channels, "enqueue", "channel is None or channel.closing", "channel is None"),
        "another's request|not open yet",
    ),
    "a receipt one byte early": (
        (Session, "_seal", "count * overhead,", "count * overhead - 1,"),
        "earned before",
    ),
    "a later error that wins": (
        (Session, "fail", "if self.error is not None:", "if False:"),
        "replaced the first",
    ),
    "replies out of order": (
        (Requests, "answer", "pop(0)", "pop()"),
        "went astray",
    ),
    "a compressor that outlives its keys": (
        (Packets, "activate_out", "zlib.compressobj()", "(self._deflater or zlib.compressobj())"),
        "decompressing",
    ),
    "a split packet's start forgotten": (
        (Packets, "space", "self._buffer[:kept] = self.pending", "pass"),
        "the session ended with|never|unnoticed",
    ),
    "a crossing KEXINIT answered twice": (
        (Keying, "_negotiate", "if self.state is State.KEYED:", "if self.exchanges:"),
        "property 7",
    ),
    "strict exchange not enforced": (
        (Keying, "_negotiate", "negotiation.are_strict(ours, theirs)", "False"),
        "property 21",
    ),
    "the first exchange's strictness kept for ever": (
        (Order, "judge", "stage is Stage.FIRST_EXCHANGE", "stage is Stage.FIRST_EXCHANGE or self.strict"),
        "OutOfOrder",
    ),
    "an exchange with no deadline": (
        (Keying, "deadline", "self.progress_at + self._patience()", "inf"),
        "waits for ever|overstays|property 18",
    ),
    "an unreported suspension": (
        (Session, "tick", "self._observer.resumed(overdue)", "pass"),
        "property 18",
    ),
    "a slow start blamed on the server": (
        (Session, "__init__", "self._listening = False", "self._listening = True"),
        "banner: timed out",
    ),
    "a keepalive put off by old traffic": (
        (Liveness, "link_moved", "= delivered, 0", "= delivered, 0; self.heard_at += self.interval"),
        "the alarm did nothing",
    ),
}


def plant(monkeypatch, owner, name, old, new):
    member = vars(owner)[name]
    source = textwrap.dedent(inspect.getsource(getattr(member, "fget", member)))
    assert source.count(old) == 1, f"{owner.__name__}.{name} has changed, so plant this bug anew"
    made = {}
    exec(source.replace(old, new), vars(sys.modules[owner.__module__]), made)
    monkeypatch.setattr(owner, name, made[name])


def test_a_share_of_the_schedules():
    seen, finding = run_seeds(range(1000))
    assert finding is None, finding
    expected = {"rekey", "crossed rekey", "compression", "strict", "not strict", "starved window", "idle"}
    expected |= {"grown window", "shrunken window"}
    expected |= {"suspension", "keys: python", "keys: device", *(f"ended by: {each}" for each in FAULTS)}
    assert {name for name in expected if seen[name] < 5} == set()


@pytest.mark.parametrize("name", PLANTED)
def test_it_finds_a_planted_bug(monkeypatch, name):
    bug, expected = PLANTED[name]
    plant(monkeypatch, *bug)
    _, finding = run_seeds(range(5000))
    assert re.search(expected, finding or ""), finding
    seed = int(re.search(r"--replay (\d+)", finding)[1])
    assert run_seeds([seed])[1] == finding


def test_a_seed_gives_the_same_steps_in_another_process():
    def steps(lines):
        return [line for line in lines if re.match(r"\d", line)]

    lines = []
    with pysecube.Device() as device:
        World(7, device, lines.append).run()
    command = [sys.executable, "-m", "tests.simulation", "--replay", "7"]
    replay = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True
    )
    assert steps(replay.stdout.splitlines()) == steps(lines) != []
