"""Channels, their windows and their requests: RFC 4254 sections 5 to 7."""

from tests.support.scripted import FIRST_HALF, OUTPUT, SECOND_HALF, Msg, Raw
from tests.support.scripted.catalogue.case import (
    FORWARDED_PORT,
    TRUNCATED,
    Group,
    Outcome,
    Program,
    bends,
    sends,
    sends_on_channel,
    waits,
)

cases = Group("Channels")
survives, refuses = cases.survives, cases.refuses
LATIN_1 = b"ferm\xe9"
NO_SUCH = 77
UPLOAD = Program(upload=20_000)
PLENTY = OUTPUT * 3000


survives("5 MB of output", bends("finish", PLENTY), output=FIRST_HALF + PLENTY)
survives("an exit status of 3", bends("finish", status=3), status=3)
survives("empty channel data", sends_on_channel(Msg.DATA, b""))
survives("error output", sends_on_channel(Msg.EXTENDED_DATA, 1, b"a complaint\n"))
survives("extended data of an unknown type", sends_on_channel(Msg.EXTENDED_DATA, 9, b"other"))
survives("a window adjustment of 0", sends_on_channel(Msg.WINDOW_ADJUST, 0))
survives("CHANNEL_SUCCESS with no request", sends_on_channel(Msg.CHANNEL_SUCCESS))
survives("CHANNEL_FAILURE with no request", sends_on_channel(Msg.CHANNEL_FAILURE))


@survives("output before the answer to exec")
def early_output(peer):
    peer.start(answer=None)
    peer.begin()
    peer.send(Msg.CHANNEL_SUCCESS, peer.channel.id)


@survives("the exit status before the output")
def early_status(peer):
    peer.start()
    peer.send(Msg.CHANNEL_REQUEST, peer.channel.id, "exit-status", False, 0)
    peer.finish(status=None)


def ends_with(*numbers):
    def script(peer):
        peer.skip("finish")
        peer.output(SECOND_HALF)
        for number in numbers:
            status = ("exit-status", False, 0) if number == Msg.CHANNEL_REQUEST else ()
            peer.send(number, peer.channel.id, *status)

    return script


survives("the exit status after EOF", ends_with(Msg.EOF, Msg.CHANNEL_REQUEST, Msg.CLOSE))
survives("a close with no EOF", ends_with(Msg.CHANNEL_REQUEST, Msg.CLOSE))
survives("two EOFs", ends_with(Msg.EOF, Msg.EOF, Msg.CHANNEL_REQUEST, Msg.CLOSE))


@survives("a window adjustment and a request after the channel's close")
def after_close(peer):
    peer.finish()
    peer.send(Msg.WINDOW_ADJUST, peer.channel.id, 100)
    peer.send(Msg.CHANNEL_REQUEST, peer.channel.id, "keepalive@openssh.com", False)


def declined(name):
    def script(peer):
        peer.until("finish")
        peer.send(Msg.CHANNEL_REQUEST, peer.channel.id, name, True)
        assert peer.expect(Msg.CHANNEL_FAILURE).fields().uint32() == peer.channel_number

    return script


survives("a keepalive on the channel", declined("keepalive@openssh.com"))
survives("a channel request named in Latin-1", declined(LATIN_1))
survives("a request for a shell from the server", declined("shell"))


def takes_input(window, max_packet, top_up=1 << 20):
    def script(peer):
        peer.confirm(window, max_packet)
        peer.start()
        received = peer.read_input(top_up)
        assert len(received) == UPLOAD.upload, "input is missing"
        assert not peer.channel.overrun, "data past the window"
        largest = max(len(packet.payload) - 9 for packet in peer.heard if packet.number == Msg.DATA)
        assert largest <= max_packet, f"{largest} bytes of data in a packet"

    return script


survives("a window that starts at 0", takes_input(0, 32768), program=UPLOAD)
survives("a window of 100 bytes at a time", takes_input(100, 32768, top_up=100), program=UPLOAD)
survives("a window of 4 GiB", takes_input(2**32 - 1, 32768), program=UPLOAD)
survives("a maximum packet of 512 bytes", takes_input(1 << 20, 512), program=UPLOAD)
survives("a maximum packet of 16 bytes", takes_input(1 << 20, 16), program=UPLOAD)
survives("a maximum packet of 4 GiB", takes_input(1 << 20, 2**32 - 1), program=UPLOAD)
survives("a maximum packet of 0, and no input", bends("confirm", max_packet=0))
refuses("a window that overflows 32 bits", "window", sends_on_channel(Msg.WINDOW_ADJUST, 2**32 - 1))


def overruns(megabytes, *kind):
    def script(peer):
        peer.until("finish")
        for _ in range(megabytes * 32):
            peer.send(kind[0], peer.channel.id, *kind[1:], bytes(32768))

    return script


OVERRUN = {
    "program": Program(slow_reader=True),
    "ssh": (Outcome.WRONG_OUTPUT, Outcome.REFUSED),
    "why": "Older OpenSSH releases drop the excess and report success.",
}
refuses("4 MiB into a window of 2 MiB", "window", overruns(4, Msg.DATA), stock_violates=(32,), **OVERRUN)
refuses("256 MiB into a window of 2 MiB", "window", overruns(256, Msg.DATA), **OVERRUN)


@survives(
    "data in a packet over the client's maximum",
    output=FIRST_HALF + bytes(40_000) + SECOND_HALF,
    ssh=(Outcome.WRONG_OUTPUT,),
    why="OpenSSH drops the data and reports success. rvtee delivers it, as stock Paramiko does.",
)
def oversized_data(peer):
    peer.until("finish")
    peer.send(Msg.DATA, peer.channel.id, bytes(40_000))


def after_eof(number, *fields):
    def script(peer):
        peer.skip("finish")
        peer.output(SECOND_HALF)
        with peer.one_segment():
            peer.send(Msg.EOF, peer.channel.id)
            peer.send(number, peer.channel.id, *fields)
            peer.finish(b"")

    return script


survives("data after EOF", after_eof(Msg.DATA, b"late"))
refuses("error output after EOF", "EOF", after_eof(Msg.EXTENDED_DATA, 1, b"late"))


refuses(
    "data whose string is longer than its packet", TRUNCATED, sends_on_channel(Msg.DATA, 1000, Raw(b"short"))
)
refuses("data with no string", TRUNCATED, sends_on_channel(Msg.DATA))
refuses("bytes after channel data", "trailing|after", sends_on_channel(Msg.DATA, b"", Raw(b"extra")))
refuses("a truncated window adjustment", TRUNCATED, sends_on_channel(Msg.WINDOW_ADJUST, Raw(b"\1")))
refuses("a truncated exit status", TRUNCATED, sends_on_channel(Msg.CHANNEL_REQUEST, "exit-status", False))
refuses("an EOF with no channel number", TRUNCATED, sends(Msg.EOF))
refuses("data for an unknown channel", "channel", sends(Msg.DATA, NO_SUCH, b"lost"))
refuses("EOF for an unknown channel", "channel", sends(Msg.EOF, NO_SUCH))
refuses("a close for an unknown channel", "channel", sends(Msg.CLOSE, NO_SUCH))
survives("a window adjustment for an unknown channel", sends(Msg.WINDOW_ADJUST, NO_SUCH, 100))
survives(
    "a request for an unknown channel", sends(Msg.CHANNEL_REQUEST, NO_SUCH, "keepalive@openssh.com", False)
)
survives("CHANNEL_SUCCESS for an unknown channel", sends(Msg.CHANNEL_SUCCESS, NO_SUCH))
refuses(
    "a confirmation for an unknown channel", "channel", sends(Msg.OPEN_CONFIRMATION, NO_SUCH, 1, 1000, 1000)
)
refuses("a second confirmation", "channel", sends_on_channel(Msg.OPEN_CONFIRMATION, 1, 1000, 1000))
refuses("an open failure for an open channel", "channel", sends_on_channel(Msg.OPEN_FAILURE, 1, "no", ""))


def answers_open(number, *fields):
    def script(peer):
        peer.skip("confirm")
        peer.send(number, peer.await_channel().id, *fields)
        peer.fall_silent()

    return script


NO_FAULT = {"disconnect": False}
refuses("a session that is refused", "prohibited", answers_open(Msg.OPEN_FAILURE, 1, "no", ""), **NO_FAULT)
refuses(
    "a session refused in Latin-1", "prohibited", answers_open(Msg.OPEN_FAILURE, 1, LATIN_1, ""), **NO_FAULT
)
refuses("a truncated confirmation", TRUNCATED, answers_open(Msg.OPEN_CONFIRMATION, 700))
refuses(
    "data before the confirmation",
    "channel",
    answers_open(Msg.DATA, b"early"),
    **waits("OpenSSH drops the data, and waits."),
)


@refuses("a command that is refused", "closed", **NO_FAULT)
def refused_command(peer):
    peer.start(answer=Msg.CHANNEL_FAILURE)
    peer.fall_silent()


def opens(kind, *fields):
    def script(peer):
        peer.until("finish")
        peer.send(Msg.CHANNEL_OPEN, kind, 5, 1000, 1000, *fields)
        answer = peer.expect(Msg.OPEN_FAILURE, Msg.OPEN_CONFIRMATION)
        assert (answer.number, answer.fields().uint32()) == (Msg.OPEN_FAILURE, 5), "the channel is accepted"

    return script


ORIGIN = ("127.0.0.1", 50000)
survives("an X11 channel that nobody asked for", opens("x11", *ORIGIN))
survives("an agent channel that nobody asked for", opens("auth-agent@openssh.com"))
survives("a session channel from the server", opens("session"))
survives("a channel type in Latin-1", opens(LATIN_1))
survives(
    "a forwarded channel that nobody asked for",
    opens("forwarded-tcpip", "localhost", FORWARDED_PORT, *ORIGIN),
)
refuses("a truncated channel open", TRUNCATED, sends(Msg.CHANNEL_OPEN, "x11", 5))


@survives(
    "a forwarded channel for another port than was asked", program=Program(forward=True), stock_violates=(34,)
)
def other_port(peer):
    peer.login()
    peer.expect(Msg.GLOBAL_REQUEST)
    peer.send(Msg.REQUEST_SUCCESS)
    opens("forwarded-tcpip", "localhost", FORWARDED_PORT + 1, *ORIGIN)(peer)
