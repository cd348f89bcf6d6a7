"""The identification line and what comes before it: RFC 4253 sections 4.2 and 5."""

import time

from tests.support.scripted.catalogue.case import Group, Outcome, bends

cases = Group("Identification")
survives, refuses = cases.survives, cases.refuses
BEFORE_PACKETS = {"disconnect": False}


def refuses_greeting(name, cause, **greeting):
    refuses(name, cause, bends("greet", **greeting), **BEFORE_PACKETS)


survives("a comment after the version", bends("greet", b"SSH-2.0-Scripted with a comment"))
survives("a hyphen in the software version", bends("greet", b"SSH-2.0-Cisco-1.25"))
survives("version 1.99", bends("greet", b"SSH-1.99-Scripted"))
survives("a line that ends in LF alone", bends("greet", end=b"\n"))
survives("a space at the end of the version line", bends("greet", b"SSH-2.0-Scripted "))
survives("a version line of 1,000 bytes", bends("greet", b"SSH-2.0-Scripted " + b"x" * 983))
survives("Latin-1 in the version's comment", bends("greet", b"SSH-2.0-Scripted caf\xe9"))
survives("text before the version", bends("greet", before=b"Authorised use only\r\n\r\n"))
survives("Latin-1 text before the version", bends("greet", before=b"Acc\xe8s r\xe9serv\xe9\r\n"))
survives("1,000 lines before the version", bends("greet", before=b"notice\r\n" * 1000))
survives("a line of 8,000 bytes before the version", bends("greet", before=b"x" * 8000 + b"\r\n"))


@survives("a pause of 2.5 s between a notice and the version", pauses=True)
def pause_after_notice(peer):
    peer.write(b"One moment\r\n")
    time.sleep(2.5)


@survives("a version line sent byte by byte")
def trickled_version(peer):
    peer.skip("greet")
    peer.version = b"SSH-2.0-Scripted"
    for byte in peer.version + b"\r\n":
        peer.write(bytes([byte]))
        time.sleep(0.002)


@survives("the version and KEXINIT in one segment")
def version_with_offer(peer):
    with peer.one_segment():
        peer.skip("offer")
        peer.send_offer()
    peer.agree()


refuses_greeting("version 1.5", "version", version=b"SSH-1.5-Scripted")
refuses(
    "version 2.1",
    "version",
    bends("greet", b"SSH-2.1-Scripted"),
    ssh=(Outcome.RIGHT,),
    why="No such protocol exists. Stock Paramiko refuses it too, and property 3 requires that.",
    **BEFORE_PACKETS,
)
refuses_greeting("a version line with no software version", "banner|identification", version=b"SSH-2.0")
refuses_greeting("a NUL in the version line", "banner|identification", version=b"SSH-2.0-Scr\0ipted")
refuses_greeting("2,000 lines before the version", "lines", before=b"notice\r\n" * 2000)
refuses_greeting("a line of 9,000 bytes before the version", "long|8192", before=b"x" * 9000 + b"\r\n")


@refuses("an endless identification line", "long|8192", **BEFORE_PACKETS)
def endless_line(peer):
    peer.write(b"SSH-2.0-")
    while True:
        peer.write(b"x" * 65536)


@refuses("an HTTP answer, then a close", "banner|identification", **BEFORE_PACKETS)
def http_answer(peer):
    peer.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
    peer.cut()
