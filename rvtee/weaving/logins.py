"""Logins with identity keys: unlocks them on the caller's thread, and brings a refusal back to the caller."""

import logging
from typing import TYPE_CHECKING, Any, NamedTuple

from paramiko import AuthenticationException, SSHClient, SSHException, Transport
from paramiko.auth_handler import AuthHandler
from paramiko.transport import ServiceRequestingTransport

from rvtee.weaving.errors import DeviceError, KeyRefused
from rvtee.weaving.loom import Advice, Proceed, advise, connection_of

if TYPE_CHECKING:
    from rvtee.weaving.connection import Connection

_log = logging.getLogger("rvtee")


class HostProof(NamedTuple):
    host_key: bytes
    signature: bytes


def host_proof(transport: Any) -> HostProof | None:
    """From the first exchange, whose hash is the session id. A GSSAPI exchange has none."""
    return getattr(transport, "_rvtee_host_proof", None)


def attach(connection: "Connection") -> None:
    transport = connection.transport

    def verify_key(proceed: Proceed, host_key: bytes, signature: bytes) -> Any:
        verified = proceed(host_key, signature)
        if host_proof(transport) is None:
            transport._rvtee_host_proof = HostProof(host_key, signature)
        return verified

    advise(transport, "_verify_key", verify_key)


def _auth_publickey(proceed: Proceed, transport: Any, username: str, key: Any, *args: Any, **kw: Any) -> Any:
    if not hasattr(type(key), "_rvtee_unlock"):
        return proceed(transport, username, key, *args, **kw)
    try:
        key._rvtee_unlock()
        return proceed(transport, username, key, *args, **kw)
    except (KeyRefused, DeviceError) as error:
        transport._rvtee_key_error = error
        raise


def _parse_service_accept(proceed: Proceed, handler: Any, message: Any) -> None:
    # Paramiko signs here, on the reader thread, where an error would end the connection.
    try:
        proceed(handler, message)
    except KeyRefused as refusal:
        handler.transport.saved_exception = refusal
        handler.auth_event.set()


def _offer_identity_keys(transport: Any, names: tuple[str, ...], username: str, password: Any) -> None:
    from rvtee.weaving.device_key import DeviceKey

    for name in names:
        key = DeviceKey(name)
        try:
            wanted_next = set(transport.auth_publickey(username, key))
        except AuthenticationException as error:
            transport._rvtee_rejection = error
            continue
        if not wanted_next:
            return
        if wanted_next & {"password", "keyboard-interactive"}:
            if password is None:
                transport.auth_interactive_dumb(username)
            else:
                transport.auth_password(username, password)
            return


def _auth(
    proceed: Proceed, client: Any, username: str, password: Any, pkey: Any, files: Any, *rest: Any
) -> None:
    transport = client._transport
    connection = connection_of(transport)
    if connection is None:
        proceed(client, username, password, pkey, files, *rest)
        return
    transport._rvtee_key_error = transport._rvtee_rejection = None
    if connection.settings.identity_keys and pkey is None and not files:
        _offer_identity_keys(transport, connection.settings.identity_keys, username, password)
    try:
        if not transport.is_authenticated():
            proceed(client, username, password, pkey, files, *rest)
    except (SSHException, OSError) as error:
        # SSHClient reports only the last thing that it tried, or that it found nothing to try.
        earlier = transport._rvtee_key_error or (type(error) is SSHException and transport._rvtee_rejection)
        if earlier and earlier is not error and connection.failure is None:
            raise earlier from error
        raise
    if transport._rvtee_key_error:
        _log.warning("%s. The login used another key or method.", transport._rvtee_key_error)


ADVICE = [
    Advice(Transport, "auth_publickey", _auth_publickey),
    Advice(ServiceRequestingTransport, "auth_publickey", _auth_publickey),
    Advice(AuthHandler, "_parse_service_accept", _parse_service_accept),
    Advice(SSHClient, "_auth", _auth),
]
