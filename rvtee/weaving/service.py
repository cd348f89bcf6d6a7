"""Logins through `ServiceRequestingTransport`, which can wait for ever, and can miss a quick answer."""

import threading

from paramiko import AuthenticationException, Message, SSHException
from paramiko.common import MSG_SERVICE_ACCEPT, cMSG_SERVICE_REQUEST

from rvtee.weaving import surface, userauth, versions
from rvtee.weaving.advice import Proceed, advise
from rvtee.weaving.driver import Driver
from rvtee.weaving.waits import Receipt


class _Answer:
    """Paramiko makes its event only after sending the request. An earlier one stands in until then."""

    def __init__(self, handler: surface.AuthHandler) -> None:
        self._handler = handler
        self._events: list[threading.Event] = []
        advise(handler, "send_auth_request", self._send_request)
        advise(handler, "wait_for_response", self._wait_for_response)

    def is_set(self) -> bool:
        return any(event.is_set() for event in self._events)

    def wait(self, timeout: float) -> None:
        if not self.is_set():
            self._events[-1].wait(timeout)

    def _send_request(self, proceed: Proceed, /, *args: object, **kwargs: object) -> object:
        self._handler.auth_event = threading.Event()
        self._events = [self._handler.auth_event]
        return proceed(*args, **kwargs)

    def _wait_for_response(self, proceed: Proceed, event: threading.Event) -> object:
        self._events.append(event)
        return proceed(self)


def _get_auth_handler(proceed: Proceed) -> surface.AuthHandler:
    handler: surface.AuthHandler = proceed()
    _Answer(handler)
    return handler


def catch_quick_answers(transport: surface.Transport) -> None:
    """For every connection, hardened or not: watching a send gives the answer more time to win the race."""
    if isinstance(transport, versions.SERVICE_REQUESTING):
        advise(transport, "get_auth_handler", _get_auth_handler)


def _send_request(proceed: Proceed, username: str, method: str, finish_message: object = None) -> object:
    def finish(message: Message) -> None:
        try:
            # Paramiko's `auth_none` gives none, and yet it would be called.
            if callable(finish_message):
                finish_message(message)
        except SSHException as error:
            raise userauth.signing_failure(error) from None

    return proceed(username, method, finish)


def attach(transport: surface.ServiceRequestingTransport, driver: Driver) -> None:
    accepted = Receipt()
    take_acceptance = transport._handler_table[MSG_SERVICE_ACCEPT]

    def note_acceptance(message: Message) -> None:
        take_acceptance(message)
        accepted.settle()

    def ensure_session(proceed: Proceed) -> None:
        if transport.active and transport.initial_kex_done and not transport._service_userauth_accepted:
            # First, as a banner may follow the acceptance at once, and that may come after the timeout.
            transport.auth_handler = transport.get_auth_handler()
            advise(transport.auth_handler, "send_auth_request", _send_request)
            transport._send_message(Message().add_byte(cMSG_SERVICE_REQUEST).add_string("ssh-userauth"))
            if not driver.wait(accepted, transport.auth_timeout):
                if transport.active:
                    raise AuthenticationException("Authentication timeout.")
                raise transport.get_exception() or SSHException("No existing session")
        proceed()

    transport._handler_table[MSG_SERVICE_ACCEPT] = note_acceptance
    advise(transport, "ensure_session", ensure_session)
