"""User authentication, and what must come before it."""

import msgspec

from rvtee.monitors import Property, allow, forbid, on, require
from rvtee.properties.events import Agreement, End, HostKey, HostKeyRefused, Receive, Send
from rvtee.properties.messages import (
    EXT_INFO,
    GLOBAL_REQUEST,
    NEWKEYS,
    SERVICE_ACCEPT,
    SERVICE_REQUEST,
    USERAUTH_FAILURE,
    USERAUTH_INFO_REQUEST,
    USERAUTH_REQUEST,
    USERAUTH_SUCCESS,
    all_but,
    name_of,
)
from rvtee.properties.transport import unknown

_STANDINGS = {
    "unknown": "the host is unknown: no key was on record for it",
    "contradicted": "the host's key contradicts the one on record",
    "revoked": "the host's key is revoked",
}


class Trust(msgspec.Struct):
    standing: str | None = None
    fingerprint: str | None = None

    def note(self, event: HostKey) -> None:
        self.standing, self.fingerprint = event.standing, event.fingerprint

    def key_was_known(self, event: Send | HostKey) -> bool | None:
        if isinstance(event, HostKey):
            self.note(event)
        return None if self.standing is None else self.standing == "known"

    def fault(self, _: object) -> str:
        text = f"authentication started although {_STANDINGS.get(self.standing or '', self.standing)}"
        return f"{text} (it showed {self.fingerprint})" if self.fingerprint else text


HOST_KEY_KNOWN = Property(
    1,
    "host-key-known",
    source="RFC 4251 section 4.1",
    summary="Authentication starts only if the host's key was known before connecting.",
    advice="Check the key's fingerprint and add it to known_hosts, then use RejectPolicy, not AutoAddPolicy.",
    start="await_key",
    variables=Trust,
    rules=[
        on(HostKey, at="await_key", do=Trust.note, to="await_request"),
        require(
            Send,
            USERAUTH_REQUEST,
            at="await_request",
            check=Trust.key_was_known,
            message=Trust.fault,
            to="judged",
        ),
        allow(HostKeyRefused, at=("await_key", "await_request")),
        # The paper's recorder tells of the key only when the login is over.
        on(Send, USERAUTH_REQUEST, at="await_key", to="await_late_key"),
        require(HostKey, at="await_late_key", check=Trust.key_was_known, message=Trust.fault, to="judged"),
        require(End, at="await_late_key", check=unknown),
    ],
)

ONE_AUTH_REQUEST = Property(
    12,
    "one-auth-request",
    source="RFC 4252 section 5.1",
    summary="An authentication request is answered before the next is sent.",
    advice="Authenticate from one thread, and reconnect after a timeout instead of trying again.",
    start="idle",
    rules=[
        allow(Send, USERAUTH_REQUEST, at="idle", to="await_answer"),
        on(
            Receive, (USERAUTH_FAILURE, USERAUTH_SUCCESS, USERAUTH_INFO_REQUEST), at="await_answer", to="idle"
        ),
        forbid(
            Send,
            USERAUTH_REQUEST,
            at="await_answer",
            message="USERAUTH_REQUEST followed one that had no answer yet",
        ),
    ],
)

AWAIT_SERVICE_ACCEPT = Property(
    13,
    "await-service-accept",
    source="RFC 4253 section 10",
    summary="Only transport messages are sent between SERVICE_REQUEST and its answer.",
    advice="Turn hardening on, and open channels and start keepalives only after logging in.",
    start="idle",
    rules=[
        allow(Send, SERVICE_REQUEST, at="idle", to="await_accept"),
        on(Receive, SERVICE_ACCEPT, at="await_accept", to="idle"),
        forbid(
            Send,
            all_but(range(1, 5), EXT_INFO, range(20, 50)),
            at="await_accept",
            message=lambda _, e: f"{name_of(e.msg)} was sent before SERVICE_ACCEPT arrived",
        ),
    ],
)


class Secrecy(msgspec.Struct):
    next_encrypts: bool = True

    def note(self, event: Agreement) -> None:
        self.next_encrypts = event.cipher_out != "none"

    def cipher_agreed(self, _: Send) -> bool:
        return self.next_encrypts


_IN_CLEAR = "USERAUTH_REQUEST was sent without encryption"

NO_EARLY_CREDENTIALS = Property(
    27,
    "no-early-credentials",
    level="error",
    source="RFC 4251 section 9.4",
    summary="No authentication request is sent before encryption is on, or after the host key was refused.",
    advice="Close the transport when connect() refuses a host key, and change the credentials it sent.",
    start="plaintext",
    variables=Secrecy,
    rules=[
        on(Agreement, do=Secrecy.note),
        on(Send, NEWKEYS, at=("plaintext", "encrypted"), when=Secrecy.cipher_agreed, to="encrypted"),
        on(Send, NEWKEYS, at="encrypted", to="plaintext"),
        allow(HostKeyRefused, to="key_refused"),
        forbid(Send, USERAUTH_REQUEST, at="plaintext", message=_IN_CLEAR),
        require(Send, USERAUTH_REQUEST, at="encrypted", check=lambda _, e: e.keys != 0, message=_IN_CLEAR),
        forbid(
            Send,
            USERAUTH_REQUEST,
            at="key_refused",
            message="USERAUTH_REQUEST was sent after the host key was refused",
        ),
    ],
)

_CONNECTION_LAYER = range(GLOBAL_REQUEST, 256)

NO_CHANNEL_BEFORE_AUTH = Property(
    28,
    "no-channel-before-auth",
    source="RFC 4252 section 6",
    summary="No message numbered 80 or above is sent before authentication succeeds.",
    advice="Turn hardening on, and open channels and start keepalives only after logging in.",
    start="await_success",
    rules=[
        allow(Receive, USERAUTH_SUCCESS, at="await_success", to="authenticated"),
        forbid(
            Send,
            _CONNECTION_LAYER,
            at="await_success",
            message=lambda _, e: f"{name_of(e.msg)} was sent before authentication succeeded",
        ),
    ],
)
