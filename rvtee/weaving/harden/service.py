"""Logins through `ServiceRequestingTransport`, which can wait for ever, and can miss a quick answer."""

import threading
import time
from typing import TYPE_CHECKING, Any

from paramiko import AuthenticationException, Message, SSHException
from paramiko.common import cMSG_SERVICE_REQUEST

from rvtee.weaving.loom import Proceed, advise

if TYPE_CHECKING:
    from rvtee.weaving.connection import Connection

# Paramiko signals no event when the service is accepted, and each login waits for that.
_ACCEPT_POLL_SECONDS = 0.005


class _Answer:
    """Paramiko makes its event only after sending the request. An earlier one stands in until then."""

    def __init__(self, handler: Any) -> None:
        self._handler = handler
        self._events: list[threading.Event] = []
        advise(handler, "send_auth_request", self._send_request)
        advise(handler, "wait_for_response", self._wait_for_response)

    def is_set(self) -> bool:
        return any(event.is_set() for event in self._events)

    def wait(self, timeout: float) -> None:
        if not self.is_set():
            self._events[-1].wait(timeout)

    def _send_request(self, proceed: Proceed, *args: Any, **kwargs: Any) -> Any:
        self._handler.auth_event = threading.Event()
        self._events = [self._handler.auth_event]
        return proceed(*args, **kwargs)

    def _wait_for_response(self, proceed: Proceed, event: threading.Event) -> Any:
        self._events.append(event)
        return proceed(self)


def attach(connection: "Connection") -> None:
    transport = connection.transport

    def ensure_session(proceed: Proceed) -> None:
        if transport.active and transport.initial_kex_done and not transport._service_userauth_accepted:
            transport._send_message(Message().add_byte(cMSG_SERVICE_REQUEST).add_string("ssh-userauth"))
            asked_at = time.monotonic()
            while not transport._service_userauth_accepted:
                if not transport.active:
                    raise transport.get_exception() or SSHException("No existing session")
                if (
                    transport.auth_timeout is not None
                    and time.monotonic() - asked_at > transport.auth_timeout
                ):
                    raise AuthenticationException("Authentication timeout.")
                time.sleep(_ACCEPT_POLL_SECONDS)
            transport.auth_handler = transport.get_auth_handler()
            _Answer(transport.auth_handler)
        proceed()

    if hasattr(transport, "_service_userauth_accepted"):
        advise(transport, "ensure_session", ensure_session)
