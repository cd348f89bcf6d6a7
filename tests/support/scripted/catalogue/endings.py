"""Connections that end early, and servers that fall silent."""

import time

from tests.support.scripted import SECOND_HALF, Msg, Raw
from tests.support.scripted.catalogue.case import Group, Program

cases = Group("Endings and silence")
survives, refuses = cases.survives, cases.refuses
GONE = {"disconnect": False}
CLOSED = "closed|lost|cut"
TIMED_OUT = "time|silent|silence|no answer"
STAGES = {
    "offer": "after the version",
    "reply": "in the first exchange",
    "newkeys": "before NEWKEYS",
    "service": "before SERVICE_ACCEPT",
    "login": "during login",
    "confirm": "before a channel's confirmation",
    "start": "before the answer to exec",
    "finish": "in mid-output",
}


def stops_before(step, how):
    def script(peer):
        peer.until(step)
        how(peer)

    return script


def cut(peer):
    peer.cut()


def silence(peer):
    peer.fall_silent()


def says_goodbye(*fields):
    def how(peer):
        peer.send(Msg.DISCONNECT, *fields)
        peer.cut()

    return how


refuses("a close before the version", "banner", stops_before("greet", cut), **GONE)
for step, where in STAGES.items():
    refuses(f"a close {where}", CLOSED, stops_before(step, cut), **GONE)
for step in ("offer", "reply", "login", "confirm", "finish"):
    script = stops_before(step, says_goodbye(11, "going down for repairs", ""))
    refuses(f"DISCONNECT {STAGES[step]}", "going down for repairs", script, **GONE)
refuses("DISCONNECT in Latin-1", "ferm", stops_before("finish", says_goodbye(11, b"ferm\xe9", "")), **GONE)
refuses("a truncated DISCONNECT", "truncated", stops_before("finish", says_goodbye(Raw(b"\0"))), **GONE)


@refuses("a close in mid-packet", CLOSED, **GONE)
def cut_in_packet(peer):
    peer.until("finish")
    peer.write(peer.seal(Msg.DATA, peer.channel.id, SECOND_HALF)[:100])
    peer.cut()


@refuses("a close in a rekey", CLOSED, **GONE)
def cut_in_rekey(peer):
    peer.until("finish")
    peer.offer()
    peer.cut()


@refuses("a close between EOF and the exit status", CLOSED, **GONE)
def cut_before_status(peer):
    peer.skip("finish")
    peer.output(SECOND_HALF)
    peer.send(Msg.EOF, peer.channel.id)
    peer.cut()


@refuses("data after DISCONNECT", "going down", **GONE)
def data_after_goodbye(peer):
    peer.until("finish")
    with peer.one_segment():
        peer.send(Msg.DISCONNECT, 11, "going down", "")
        peer.send(Msg.DATA, peer.channel.id, b"late")


def after_the_command(how):
    def script(peer):
        peer.finish()
        peer.wait(lambda: peer.channel.closed)
        how(peer)

    return script


survives("a close once the command is over", after_the_command(cut))
survives("DISCONNECT once the command is over", after_the_command(says_goodbye(11, "bye", "")))

IMPATIENT = {"program": Program(impatient=True), **GONE}
WATCHFUL = {"program": Program(impatient=True, keepalive=True), **GONE}
refuses("silence before the version", "banner", stops_before("greet", silence), **IMPATIENT)
for step in ("offer", "reply", "newkeys", "service", "login"):
    refuses(f"silence {STAGES[step]}", TIMED_OUT, stops_before(step, silence), **IMPATIENT)
for step in ("start", "finish"):
    script = stops_before(step, silence)
    refuses(f"silence {STAGES[step]}, with keepalives on", f"keepalive|{TIMED_OUT}", script, **WATCHFUL)


@refuses("a notice every 0.3 s, and never a version", "banner|identification", **IMPATIENT)
def tarpit(peer):
    while True:
        peer.write(b"wait\r\n")
        time.sleep(0.3)


@refuses("silence in mid-packet, with keepalives on", f"keepalive|{TIMED_OUT}", **WATCHFUL)
def silence_in_packet(peer):
    peer.until("finish")
    peer.write(peer.seal(Msg.DATA, peer.channel.id, SECOND_HALF)[:100])
    peer.fall_silent()


@refuses("silence in a rekey", TIMED_OUT, **IMPATIENT)
def silence_in_rekey(peer):
    peer.until("finish")
    peer.offer()
    peer.fall_silent()


@refuses(
    "no answer to the client's KEXINIT",
    TIMED_OUT,
    program=Program(impatient=True, rekey_bytes=100_000),
    **GONE,
)
def ignored_offer(peer):
    peer.until("finish")
    for _ in range(4):
        peer.send(Msg.IGNORE, bytes(30_000))
    peer.fall_silent()


@survives("a quiet command whose server answers keepalives", program=Program(keepalive=True))
def answered_keepalives(peer):
    peer.until("finish")
    deadline = time.monotonic() + 2.5
    peer.wait(lambda: time.monotonic() > deadline)
    assert Msg.GLOBAL_REQUEST in peer.numbers
