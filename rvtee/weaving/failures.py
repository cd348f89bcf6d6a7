"""Brings a connection's failure to the caller. In stock Paramiko it would look like a clean end of file."""

import contextlib
from typing import TYPE_CHECKING

from paramiko import AuthenticationException, Channel, SSHException

from rvtee.weaving import surface
from rvtee.weaving.advice import Advice, Proceed, weave_into
from rvtee.weaving.errors import CallbackFailed, ConnectionClosed, ConnectionLost
from rvtee.weaving.lookup import connection_of

if TYPE_CHECKING:
    from rvtee.weaving.connection import Connection

# Each of these says only "Channel is not open" once the connection has gone.
_CHANNEL_REQUESTS = (
    "get_pty",
    "resize_pty",
    "invoke_shell",
    "exec_command",
    "invoke_subsystem",
    "update_environment",
    "set_environment_variable",
    "request_x11",
    "request_forward_agent",
)


def _raise_failure(connection: "Connection | None") -> None:
    if connection is not None:
        connection.raise_failure()


def raise_if_cut(channel: surface.Channel) -> None:
    _raise_failure(vars(channel).get("_rvtee_cut_by"))


def _raise_cause(error: Exception, connection: "Connection | None") -> None:
    """Paramiko's plainest errors tell only that the connection is gone. A callback's own error stands."""
    failure = connection.failure if connection else None
    from_callback = isinstance(failure, CallbackFailed) and failure.__cause__ is error
    if type(error) in (SSHException, EOFError) and not from_callback:
        _raise_failure(connection)


def _unlink(proceed: Proceed, channel: surface.Channel) -> None:
    connection = connection_of(channel.transport)
    failure = connection and connection.failure
    # Some servers just hang up after a command's exit status, and `ssh` takes that for its end.
    is_over = isinstance(failure, ConnectionLost) and failure.between_packets and channel.exit_status != -1
    if not channel.closed and not is_over:
        vars(channel)["_rvtee_cut_by"] = connection
    proceed(channel)


def _recv(proceed: Proceed, channel: surface.Channel, nbytes: int) -> bytes:
    data: bytes = proceed(channel, nbytes)
    if not data and nbytes and not channel.eof_received:
        raise_if_cut(channel)
    return data


def _recv_exit_status(proceed: Proceed, channel: surface.Channel) -> int:
    status: int = proceed(channel)
    if status == -1:
        raise_if_cut(channel)
    return status


def _send(proceed: Proceed, channel: surface.Channel, *args: object) -> int:
    try:
        sent: int = proceed(channel, *args)
    except OSError:
        raise_if_cut(channel)
        raise
    if not sent:
        raise_if_cut(channel)
    return sent


def _request(proceed: Proceed, channel: surface.Channel, *args: object, **kwargs: object) -> object:
    try:
        return proceed(channel, *args, **kwargs)
    except (SSHException, EOFError) as error:
        _raise_cause(error, vars(channel).get("_rvtee_cut_by"))
        raise


ADVICE = [
    Advice(Channel, "_unlink", _unlink),
    Advice(Channel, "recv", _recv),
    Advice(Channel, "recv_stderr", _recv),
    Advice(Channel, "recv_exit_status", _recv_exit_status),
    Advice(Channel, "_send", _send),
    *(Advice(Channel, name, _request) for name in _CHANNEL_REQUESTS),
]


def _get_exception(proceed: Proceed, transport: surface.Transport) -> object:
    saved = proceed(transport)
    if (connection := connection_of(transport)) is None:
        return saved
    if isinstance(connection.failure, CallbackFailed):
        return connection.failure.__cause__
    return connection.error() or saved


def _unless_failed(proceed: Proceed, transport: surface.Transport, /, *args: object, **kw: object) -> object:
    _raise_failure(connection := connection_of(transport))
    try:
        return proceed(transport, *args, **kw)
    except (SSHException, EOFError) as error:
        _raise_cause(error, connection)
        raise


def _authenticate(proceed: Proceed, transport: surface.Transport, /, *args: object, **kw: object) -> object:
    try:
        return _unless_failed(proceed, transport, *args, **kw)
    except AuthenticationException as error:
        failure = connection.failure if (connection := connection_of(transport)) else None
        # Paramiko puts this in place of any EOFError, and so loses the server's reason for leaving.
        if isinstance(failure, EOFError) and type(error) is AuthenticationException:
            raise AuthenticationException(f"{error}: {failure}") from failure
        raise


def _send_ignore(proceed: Proceed, /, *args: object, **kwargs: object) -> None:
    # Programs probe with this, and then ask `is_active`.
    with contextlib.suppress(ConnectionLost, ConnectionClosed):
        proceed(*args, **kwargs)


def attach(transport: surface.Transport) -> None:
    weave_into(transport, "send_ignore", _send_ignore)
    weave_into(transport, "get_exception", _get_exception)
    for name in ("open_channel", "get_remote_server_key", "request_port_forward", "renegotiate_keys"):
        weave_into(transport, name, _unless_failed)
    # SSHClient tries its next key after any error, and would end on "No existing session".
    for name in ("auth_none", "auth_password", "auth_publickey", "auth_interactive"):
        weave_into(transport, name, _authenticate)
