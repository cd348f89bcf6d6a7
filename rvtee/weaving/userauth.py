"""Login requests on a hardened transport, whoever makes them: `SSHClient`, a strategy or the program."""

import threading
from dataclasses import dataclass
from types import MethodType

from paramiko import AuthenticationException, Message, PKey, SSHException
from paramiko.auth_handler import AuthHandler
from paramiko.common import MSG_UNIMPLEMENTED, WARNING, cMSG_USERAUTH_REQUEST
from paramiko.ssh_exception import PartialAuthentication

from rvtee.weaving import surface, versions
from rvtee.weaving.advice import Advice, Proceed, weave_into
from rvtee.weaving.errors import DeviceError, KeyRefused, PeerFault

_METHODS = ("auth_none", "auth_password", "auth_publickey", "auth_interactive")


class CannotSign(SSHException):
    """A key gave no signature. The connection is unharmed."""


class CannotAnswer(AuthenticationException):
    """A prompt is left unanswered. The next request takes its place (RFC 4252 section 5.1)."""


@dataclass(slots=True)
class Progress:
    """Paramiko makes a new handler for each request, so what must outlive one is here."""

    service_accepted: bool = False
    refusals: int = 0  # A partial success counts too.
    methods: tuple[str, ...] | None = None
    is_partial: bool = False
    banner: bytes | None = None
    account: str = ""  # what `connect` tried, if it left the login unfinished


def signing_failure(error: SSHException) -> SSHException:
    return CannotSign(*error.args) if type(error) is SSHException else error


def progress_of(transport: object) -> Progress | None:
    progress = getattr(transport, "_rvtee_login", None)
    return progress if isinstance(progress, Progress) else None


def _give_up(handler: surface.AuthHandler, error: Exception) -> None:
    """Fails the request alone. An error on the reader thread would end the connection."""
    handler.transport.saved_exception = error
    handler.password = handler.interactive_handler = None
    if handler.auth_event is not None:
        handler.auth_event.set()


def _request(proceed: Proceed, handler: surface.AuthHandler, *args: object, **kwargs: object) -> None:
    """Paramiko asks for the service before each request, and many devices hang up at the second time."""
    progress = progress_of(handler.transport)
    if progress is None or not progress.service_accepted:
        proceed(handler, *args, **kwargs)
        return
    handler.banner = progress.banner  # type: ignore[assignment]
    handler._request_auth = lambda: None
    try:
        proceed(handler, *args, **kwargs)
    finally:
        del handler._request_auth
    handler._parse_service_accept(Message(Message().add_string("ssh-userauth").asbytes()))


def _parse_service_accept(proceed: Proceed, handler: surface.AuthHandler, message: Message) -> None:
    """Paramiko signs here."""
    if progress := progress_of(handler.transport):
        progress.service_accepted = True
    try:
        proceed(handler, message)
    except KeyRefused as refusal:
        _give_up(handler, refusal)
    except SSHException as error:
        if (
            progress is None
            or handler.auth_method != "publickey"
            or isinstance(error, DeviceError | PeerFault)
        ):
            raise
        _give_up(handler, signing_failure(error))


def _parse_failure(proceed: Proceed, handler: surface.AuthHandler, message: Message) -> None:
    if progress := progress_of(handler.transport):
        fields = type(message)(message.get_remainder())
        progress.methods = tuple(filter(None, fields.get_list()))
        progress.is_partial |= fields.get_boolean()
        progress.refusals += 1
    proceed(handler, message)


def _parse_banner(proceed: Proceed, handler: surface.AuthHandler, message: Message) -> None:
    proceed(handler, message)
    if progress := progress_of(handler.transport):
        progress.banner = handler.banner  # type: ignore[assignment]


def _parse_prompts(proceed: Proceed, handler: surface.AuthHandler, message: Message) -> None:
    try:
        proceed(handler, message)
    except CannotAnswer as error:
        _give_up(handler, error.with_traceback(None))


ADVICE = [
    *(Advice(AuthHandler, name, _request) for name in _METHODS),
    Advice(AuthHandler, "_parse_service_accept", _parse_service_accept),
    Advice(AuthHandler, "_parse_userauth_failure", _parse_failure),
    Advice(AuthHandler, "_parse_userauth_banner", _parse_banner),
    Advice(AuthHandler, "_parse_userauth_info_request", _parse_prompts),
]


def ask_about(transport: surface.Transport, username: str, key: PKey) -> None:
    """Raises as `auth_publickey` does if the server would not take the key. Nothing is signed."""
    earlier = transport.auth_handler
    handler: surface.AuthHandler = AuthHandler(transport)  # type: ignore[assignment]
    kind, bits = handler._get_key_type_and_bits(key)
    try:
        algorithm = handler._finalize_pubkey_algorithm(kind)
    except SSHException as error:
        raise signing_failure(error) from None
    handler.username, handler.auth_method = username, "publickey"
    handler.auth_event = answered = threading.Event()
    # PK_OK has the number of INFO_REQUEST. Paramiko's wait ends quietly at a partial success.
    handler._parse_userauth_info_request = lambda _: _give_up(handler, PartialAuthentication([]))
    query = Message().add_byte(cMSG_USERAUTH_REQUEST).add_string(username).add_string("ssh-connection")
    query.add_string("publickey").add_boolean(False).add_string(algorithm).add_string(bits)
    transport.auth_handler = handler
    try:
        transport._send_message(query)
        handler.wait_for_response(answered)
    finally:
        del handler._parse_userauth_info_request
        if not handler.is_authenticated():
            transport.auth_handler = earlier


def _unless_logged_in(
    proceed: Proceed, transport: surface.Transport, /, username: str, *args: object, **kwargs: object
) -> object:
    # `connect` may have taken a step that the program is used to taking. A server would not answer.
    if not transport.is_authenticated() or transport.get_username() != username:
        return proceed(transport, username, *args, **kwargs)
    for event in (*args, *kwargs.values()):
        if isinstance(event, threading.Event):
            event.set()
    return []


def _open_channel(proceed: Proceed, transport: surface.Transport, /, *args: object, **kw: object) -> object:
    progress: Progress = vars(transport)["_rvtee_login"]
    if progress.is_partial and transport.active and not transport.authenticated:
        wanted = ", ".join(progress.methods or ())
        raise AuthenticationException(
            f"The login is not finished: the server still wants one of {wanted!r}.{progress.account}"
        )
    return proceed(transport, *args, **kw)


def _not_understood(transport: surface.Transport, _: Message) -> None:
    transport._log(WARNING, "The server did not implement one of our messages")
    # That is all that sshd answers to a channel before the login.
    if not transport.authenticated:
        with transport.lock:
            for number in list(transport.channel_events):
                transport.saved_exception = AuthenticationException("A channel needs a login first.")
                transport._channels.delete(number)
                transport.channel_events.pop(number).set()


def attach(transport: surface.Transport) -> None:
    vars(transport)["_rvtee_login"] = Progress()
    for name in _METHODS:
        weave_into(transport, name, _unless_logged_in)
    weave_into(transport, "open_channel", _open_channel)
    versions.set_handler(transport, MSG_UNIMPLEMENTED, MethodType(_not_understood, transport))
