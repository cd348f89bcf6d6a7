"""Transport messages, login and global requests: RFC 4253 sections 10 and 11, 4252, 4254 and 8308."""

from tests.support.scripted import Msg, Raw
from tests.support.scripted.catalogue.case import (
    TRUNCATED,
    UNEXPECTED,
    Group,
    Outcome,
    replaces,
    sends,
    sends_before,
    waits,
)

cases = Group("Transport messages and login")
survives, refuses = cases.survives, cases.refuses
LATIN_1 = b"acc\xe8s r\xe9serv\xe9"


def unimplemented(number, *fields):
    """The client must answer this message with UNIMPLEMENTED and its sequence number."""

    def script(peer):
        peer.until("finish")
        sequence = peer.send(number, *fields)
        assert peer.expect(Msg.UNIMPLEMENTED).fields().uint32() == sequence, "a wrong sequence number"

    return script


for number in (15, 101, 191):
    survives(f"message {number}", unimplemented(number, "data"), stock_violates=(30,))
for number in (49, 79):
    survives(f"message {number}, of a method that is not in use", unimplemented(number, "data"))
survives(
    "message 200",
    unimplemented(200),
    ssh=(Outcome.REFUSED, Outcome.RIGHT),
    why="Numbers from 192 are for local extensions, and RFC 4253 section 11.4 asks for UNIMPLEMENTED.",
)
refuses("message 15 during login", UNEXPECTED, sends_before("login", 15))
refuses("message 15 before SERVICE_ACCEPT", UNEXPECTED, sends_before("service", 15))
refuses("message 0", UNEXPECTED, sends(0))
survives("an exchange reply with no exchange", unimplemented(Msg.KEX_REPLY, "key", "value", "signature"))
survives("a SERVICE_REQUEST from the server", unimplemented(Msg.SERVICE_REQUEST, "ssh-userauth"))
survives(
    "a USERAUTH_REQUEST from the server", unimplemented(Msg.USERAUTH_REQUEST, "u", "ssh-connection", "none")
)
survives("a second SERVICE_ACCEPT, after login", unimplemented(Msg.SERVICE_ACCEPT, "ssh-userauth"))
survives("a second USERAUTH_SUCCESS", unimplemented(Msg.USERAUTH_SUCCESS))
survives("USERAUTH_FAILURE after login", unimplemented(Msg.USERAUTH_FAILURE, "publickey", False))
survives("a password prompt after login", unimplemented(60, "", "", "", 1, "Password:", False))


@survives("message 15 after a rekey, under strict KEX")
def unknown_after_rekey(peer):
    peer.until("finish")
    peer.rekey()
    unimplemented(15)(peer)


survives("UNIMPLEMENTED out of the blue", sends(Msg.UNIMPLEMENTED, 3))
survives("IGNORE with no string", sends(Msg.IGNORE))
survives("DEBUG in Latin-1", sends(Msg.DEBUG, True, LATIN_1, ""))
refuses("a truncated DEBUG", TRUNCATED, sends(Msg.DEBUG, True, 100, Raw(b"short")))

SIGNATURES = ("server-sig-algs", "ssh-ed25519,rsa-sha2-512")
survives("EXT_INFO", sends_before("service", Msg.EXT_INFO, 2, *SIGNATURES, "unknown@example.com", b"\0\xff"))
survives("an extension name in Latin-1", sends_before("service", Msg.EXT_INFO, 1, LATIN_1, ""))
survives("EXT_INFO that counts 4 billion extensions", sends_before("service", Msg.EXT_INFO, 2**32 - 1))
refuses("a truncated EXT_INFO", TRUNCATED, sends_before("service", Msg.EXT_INFO, 2, *SIGNATURES))


@survives(
    "EXT_INFO just before USERAUTH_SUCCESS",
    ssh=(Outcome.REFUSED, Outcome.RIGHT),
    why="RFC 8308 section 2.4 allows it.",
)
def late_extensions(peer):
    peer.skip("login")
    peer.await_credentials()
    peer.send(Msg.EXT_INFO, 1, *SIGNATURES)
    peer.admit()


@survives("SERVICE_ACCEPT with no service name")
def bare_accept(peer):
    peer.skip("service")
    peer.expect(Msg.SERVICE_REQUEST)
    peer.send(Msg.SERVICE_ACCEPT)


@survives("SERVICE_ACCEPT for another service")
def other_service(peer):
    peer.skip("service")
    peer.expect(Msg.SERVICE_REQUEST)
    peer.send(Msg.SERVICE_ACCEPT, "other")


survives("a login banner", sends_before("login", Msg.USERAUTH_BANNER, "Welcome\n", ""))
survives("a login banner in Latin-1", sends_before("login", Msg.USERAUTH_BANNER, LATIN_1, ""))
refuses("a truncated login banner", TRUNCATED, sends_before("login", Msg.USERAUTH_BANNER, 100, Raw(b"short")))


@survives("a login that needs no credentials")
def open_door(peer):
    peer.skip("login")
    peer.expect(Msg.USERAUTH_REQUEST)
    peer.admit()


def denies(*fields):
    def script(peer):
        peer.skip("login")
        while True:
            packet = peer.expect(Msg.USERAUTH_REQUEST, Msg.SERVICE_REQUEST)
            if packet.number == Msg.SERVICE_REQUEST:
                peer.send(Msg.SERVICE_ACCEPT, "ssh-userauth")
            else:
                peer.send(Msg.USERAUTH_FAILURE, *fields)

    return script


refuses("a login that is denied", "authentication", denies("publickey", False), disconnect=False)
refuses("a denial in Latin-1", "authentication", denies(LATIN_1, False), disconnect=False)
refuses(
    "a truncated denial",
    TRUNCATED,
    denies(100, Raw(b"publickey")),
    **waits("OpenSSH passes over the message."),
)
refuses("USERAUTH_SUCCESS in place of SERVICE_ACCEPT", UNEXPECTED, replaces("service", Msg.USERAUTH_SUCCESS))
refuses(
    "a global request before login",
    UNEXPECTED,
    sends_before("login", Msg.GLOBAL_REQUEST, "x@example.com", True),
)
refuses(
    "a channel open before login",
    UNEXPECTED,
    sends_before("login", Msg.CHANNEL_OPEN, "session", 1, 1000, 1000),
)


def refused_request(name):
    def script(peer):
        peer.until("finish")
        peer.send(Msg.GLOBAL_REQUEST, name, True)
        peer.expect(Msg.REQUEST_FAILURE)

    return script


survives("an unknown global request", refused_request("unknown@example.com"))
survives("a global request named in Latin-1", refused_request(LATIN_1))
survives("a request to forward a port for the server", refused_request("tcpip-forward"))
refuses("a truncated global request", TRUNCATED, sends(Msg.GLOBAL_REQUEST, "keepalive@openssh.com"))
survives("REQUEST_SUCCESS with no request", sends(Msg.REQUEST_SUCCESS))
survives("REQUEST_FAILURE with no request", sends(Msg.REQUEST_FAILURE))
