"""Later key exchanges, and the messages that cross them: RFC 4253 sections 7.1 and 9."""

import time

from tests.support.scripted import FIRST_HALF, OUTPUT, SECOND_HALF, Msg, mpint
from tests.support.scripted.catalogue.case import LOOSE, UNEXPECTED, Group, Program, host_key, waits
from tests.support.scripted.ciphers import CHACHA

cases = Group("Later key exchanges")
survives, refuses = cases.survives, cases.refuses
EAGER = Program(rekey_bytes=100_000)
STUCK = waits("OpenSSH answers UNIMPLEMENTED, and waits for an exchange that cannot end.")
ANSWERS = (Msg.REQUEST_FAILURE, Msg.CHANNEL_FAILURE, Msg.OPEN_FAILURE)


def rekeys(times=1, **bends):
    def script(peer):
        peer.until("finish")
        for _ in range(times):
            peer.rekey(**bends)

    return script


def rekeys_to(**changes):
    def script(peer):
        peer.until("finish")
        peer.offer(**changes)
        peer.reply()
        peer.newkeys()

    return script


def crossing(messages, then=lambda peer: None):
    """The client starts an exchange, and `messages(peer)` were already on their way to it."""

    def script(peer):
        peer.until("finish")
        for _ in range(4):
            peer.send(Msg.IGNORE, bytes(30_000))
        peer.await_offer()
        messages(peer)
        peer.rekey()
        then(peer)

    return script


survives("a rekey in mid-output", rekeys())
survives("a rekey without strict KEX", rekeys(), server=LOOSE)
survives("20 rekeys in a row", rekeys(20))
survives("a rekey to another cipher", rekeys_to(cipher="aes256-gcm@openssh.com"))
survives("a rekey to ChaCha20-Poly1305 and ECDH", rekeys_to(cipher=CHACHA, kex="ecdh-sha2-nistp384"))
for compression in ("zlib", "zlib@openssh.com"):
    survives(
        f"a rekey under {compression}",
        rekeys(),
        server={"compression": compression},
        program=Program(compress=True),
    )
survives(
    "a rekey that turns compression off",
    rekeys_to(compression="none"),
    server={"compression": "zlib@openssh.com"},
    program=Program(compress=True),
)
survives("the strict KEX marker only at a rekey", rekeys_to(strict=True), server=LOOSE, stock_violates=(21,))
survives("the strict KEX marker dropped at a rekey", rekeys_to(strict=False))


@survives("a rekey just after login")
def rekey_after_login(peer):
    peer.login()
    peer.rekey()


@survives("IGNORE and DEBUG in a rekey, under strict KEX")
def chatter_in_rekey(peer):
    peer.until("finish")
    peer.offer()
    peer.send(Msg.IGNORE, "")
    peer.reply()
    peer.send(Msg.DEBUG, False, "hello", "")
    peer.newkeys()


@survives("message 15 in a rekey")
def unknown_in_rekey(peer):
    peer.until("finish")
    peer.offer()
    sequence = peer.send(15)
    peer.reply()
    peer.newkeys()
    assert peer.expect(Msg.UNIMPLEMENTED).fields().uint32() == sequence


@survives("channel data just after the server's KEXINIT")
def data_after_offer(peer):
    peer.until("begin")
    peer.send_offer()
    peer.begin()
    peer.agree()
    peer.reply()
    peer.newkeys()


@survives("channel data just before the server's NEWKEYS")
def data_before_newkeys(peer):
    peer.until("begin")
    peer.offer()
    peer.reply()
    peer.begin()
    peer.newkeys()


survives("a rekey that the client starts", crossing(lambda peer: None), program=EAGER)
survives(
    "a global request crosses the client's KEXINIT",
    crossing(
        lambda peer: peer.send(Msg.GLOBAL_REQUEST, "keepalive@openssh.com", True),
        lambda peer: peer.expect(Msg.REQUEST_FAILURE, Msg.REQUEST_SUCCESS),
    ),
    program=EAGER,
    stock_violates=(7,),
)
survives(
    "a channel request crosses the client's KEXINIT",
    crossing(
        lambda peer: peer.send(Msg.CHANNEL_REQUEST, peer.channel.id, "keepalive@openssh.com", True),
        lambda peer: peer.expect(Msg.CHANNEL_FAILURE),
    ),
    program=EAGER,
)
survives(
    "a channel open crosses the client's KEXINIT",
    crossing(
        lambda peer: peer.send(Msg.CHANNEL_OPEN, "unknown@example.com", 5, 1000, 1000),
        lambda peer: peer.expect(Msg.OPEN_FAILURE),
    ),
    program=EAGER,
    stock_violates=(7,),
)
survives(
    "a channel's close crosses the client's KEXINIT",
    crossing(lambda peer: peer.finish(), lambda peer: peer.wait(lambda: peer.channel.closed)),
    program=EAGER,
)
survives(
    "a megabyte crosses the client's KEXINIT",
    crossing(lambda peer: peer.output(OUTPUT * 560)),
    program=EAGER,
    output=FIRST_HALF + OUTPUT * 560 + SECOND_HALF,
)


def three_requests(peer):
    peer.send(Msg.GLOBAL_REQUEST, "first@example.com", True)
    peer.send(Msg.CHANNEL_REQUEST, peer.channel.id, "second@example.com", True)
    peer.send(Msg.CHANNEL_OPEN, "third@example.com", 5, 1000, 1000)


def three_answers(peer):
    assert tuple(peer.expect(*ANSWERS).number for _ in ANSWERS) == ANSWERS, "replies are out of order"


survives("three requests cross the client's KEXINIT", crossing(three_requests, three_answers), program=EAGER)


@survives("a rekey before the answer to a forwarding request", program=Program(forward=True))
def rekey_before_answer(peer):
    peer.login()
    peer.answers_requests = False
    peer.expect(Msg.GLOBAL_REQUEST)
    peer.rekey()
    time.sleep(0.3)
    peer.send(Msg.REQUEST_SUCCESS)


refuses("another host key at a rekey", "host key", rekeys(key=host_key("ed25519", 0)), stock_violates=(19,))


@refuses("a host key of another type at a rekey", "host key", stock_violates=(19,))
def other_key_type(peer):
    peer.until("finish")
    peer.host_key = host_key("ecdsa")
    peer.rekey()


@refuses("a bad signature at a rekey", "signature")
def bad_signature(peer):
    peer.until("finish")
    peer.rekey(sign=lambda digest: peer.host_key.sign(peer.session_id, "ssh-ed25519"))


refuses(
    "f = 1 at a rekey",
    "public|value|range",
    rekeys(public=mpint(1), secret=1),
    server={"kex": "diffie-hellman-group14-sha256"},
    stock_violates=(26,),
)


@refuses("no cipher in common at a rekey", "no acceptable")
def none_at_rekey(peer):
    peer.until("finish")
    peer.offer(cipher="none")
    peer.fall_silent()


@refuses("NEWKEYS with no exchange", UNEXPECTED)
def stray_newkeys(peer):
    peer.until("finish")
    peer.send(Msg.NEWKEYS)


@refuses("NEWKEYS in place of a rekey's reply", UNEXPECTED, **STUCK)
def early_newkeys(peer):
    peer.until("finish")
    peer.offer()
    peer.send(Msg.NEWKEYS)
    peer.fall_silent()


@refuses("a second KEXINIT in a rekey", UNEXPECTED, **STUCK)
def second_offer(peer):
    peer.until("finish")
    peer.offer()
    peer.send_offer()
    peer.fall_silent()
