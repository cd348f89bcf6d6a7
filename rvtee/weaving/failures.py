"""Brings a connection's failure to the caller. In stock Paramiko it would look like a clean end of file."""

import contextlib
from typing import TYPE_CHECKING, Any

from paramiko import AuthenticationException, Channel, SSHException
from paramiko.common import MSG_CHANNEL_CLOSE, MSG_CHANNEL_EOF, MSG_CHANNEL_WINDOW_ADJUST

from rvtee.weaving.errors import CallbackFailed, ConnectionClosed, ConnectionLost
from rvtee.weaving.loom import Advice, Proceed, advise, connection_of

if TYPE_CHECKING:
    from rvtee.weaving.connection import Connection

# Raising for these would cost `recv` the data that it has just taken, or make `close` fail.
HOUSEKEEPING = (MSG_CHANNEL_WINDOW_ADJUST, MSG_CHANNEL_EOF, MSG_CHANNEL_CLOSE)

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


def raise_failure(connection: "Connection | None") -> None:
    if connection is not None and (error := connection.error()):
        raise error


def _raise_if_cut(channel: Any) -> None:
    raise_failure(vars(channel).get("_rvtee_cut_by"))


def _raise_cause(error: Exception, connection: "Connection | None") -> None:
    """Paramiko's plainest errors tell only that the connection is gone. A callback's own error stands."""
    failure = connection.failure if connection else None
    from_callback = isinstance(failure, CallbackFailed) and failure.__cause__ is error
    if type(error) in (SSHException, EOFError) and not from_callback:
        raise_failure(connection)


def _unlink(proceed: Proceed, channel: Any) -> None:
    if not channel.closed:
        channel._rvtee_cut_by = connection_of(channel.transport)
    proceed(channel)


def _recv(proceed: Proceed, channel: Any, nbytes: int) -> bytes:
    data: bytes = proceed(channel, nbytes)
    if not data and nbytes and not channel.eof_received:
        _raise_if_cut(channel)
    return data


def _recv_exit_status(proceed: Proceed, channel: Any) -> int:
    status: int = proceed(channel)
    if status == -1:
        _raise_if_cut(channel)
    return status


def _send(proceed: Proceed, channel: Any, *args: Any) -> int:
    try:
        sent: int = proceed(channel, *args)
    except OSError:
        _raise_if_cut(channel)
        raise
    if not sent:
        _raise_if_cut(channel)
    return sent


def _request(proceed: Proceed, channel: Any, *args: Any, **kwargs: Any) -> Any:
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


def attach(connection: "Connection") -> None:
    transport = connection.transport

    def get_exception(proceed: Proceed) -> Any:
        saved = proceed()
        if isinstance(connection.failure, CallbackFailed):
            return connection.failure.__cause__
        return connection.error() or saved

    def unless_failed(proceed: Proceed, *args: Any, **kwargs: Any) -> Any:
        raise_failure(connection)
        try:
            return proceed(*args, **kwargs)
        except (SSHException, EOFError) as error:
            _raise_cause(error, connection)
            raise

    def authenticate(proceed: Proceed, *args: Any, **kwargs: Any) -> Any:
        try:
            return unless_failed(proceed, *args, **kwargs)
        except AuthenticationException as error:
            # Paramiko puts this in place of any EOFError, and so loses the server's reason for leaving.
            if isinstance(connection.failure, EOFError) and type(error) is AuthenticationException:
                raise AuthenticationException(f"{error}: {connection.failure}") from connection.failure
            raise

    def send_user_message(proceed: Proceed, message: Any) -> None:
        try:
            if connection.failure is None:
                proceed(message)
                # An outbox raises unless the message left, and good output may be waiting for the caller.
                if connection.outbox is not None:
                    return
        except (SSHException, EOFError):
            if connection.failure is None:
                raise
        if connection.failure is not None and message.asbytes()[0] not in HOUSEKEEPING:
            raise_failure(connection)

    def send_ignore(proceed: Proceed, *args: Any, **kwargs: Any) -> None:
        # Programs probe with this, and then ask `is_active`.
        with contextlib.suppress(ConnectionLost, ConnectionClosed):
            proceed(*args, **kwargs)

    advise(transport, "send_ignore", send_ignore)
    advise(transport, "get_exception", get_exception)
    advise(transport, "_send_user_message", send_user_message)
    for name in ("open_channel", "get_remote_server_key", "request_port_forward", "renegotiate_keys"):
        advise(transport, name, unless_failed)
    # SSHClient tries its next key after any error, and would end on "No existing session".
    for name in ("auth_none", "auth_password", "auth_publickey", "auth_interactive"):
        advise(transport, name, authenticate)
