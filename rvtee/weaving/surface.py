"""Every private or undocumented name of Paramiko that rvtee uses. `check` looks for each at import.

For the type checker each class here extends Paramiko's. At run time it is only a list of names. Those that
some releases lack are in `_RELEASES`, and `versions.py` makes up for them.
"""

from __future__ import annotations

import inspect
import re
from types import FunctionType
from typing import TYPE_CHECKING

import paramiko
import paramiko.sftp

if TYPE_CHECKING:
    import io
    import threading
    from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
    from typing import Any

    from paramiko import BufferedFile as _BufferedFile
    from paramiko import Channel as _Channel
    from paramiko import HostKeys as _HostKeys
    from paramiko import Message, MissingHostKeyPolicy, PKey
    from paramiko import SecurityOptions as _SecurityOptions
    from paramiko import SFTPAttributes as _SFTPAttributes
    from paramiko import SFTPClient as _SFTPClient
    from paramiko import SFTPFile as _SFTPFile
    from paramiko import SSHClient as _SSHClient
    from paramiko import SSHConfig as _SSHConfig
    from paramiko import Transport as _Transport
    from paramiko.auth_handler import AuthHandler as _AuthHandler
    from paramiko.hostkeys import HostKeyEntry
    from paramiko.packet import Packetizer as _Packetizer
    from paramiko.transport import ChannelMap as _ChannelMap

    Handlers = dict[int, Callable[[Message], object]]
else:
    _AuthHandler = _BufferedFile = _Channel = _ChannelMap = _HostKeys = _Packetizer = object
    _SecurityOptions = _SFTPAttributes = _SFTPClient = _SFTPFile = _SSHClient = _Transport = object
    _SSHConfig = object


class Packetizer(_Packetizer):
    _Packetizer__block_engine_in: object
    _Packetizer__block_engine_out: object
    _Packetizer__aead_in: bool
    _Packetizer__closed: bool
    _Packetizer__etm_in: bool
    _Packetizer__keepalive_interval: float
    _Packetizer__mac_key_in: bytes | None
    _Packetizer__mac_key_out: bytes | None
    _Packetizer__remainder: bytes
    _Packetizer__sequence_number_out: int
    _Packetizer__socket: object
    _Packetizer__write_lock: threading.RLock
    _build_packet: Callable[[bytes], bytes]
    _check_keepalive: Callable[[], None]
    _log: Callable[[int, object], None]
    _trigger_rekey: Callable[[], None]


class Channel(_Channel):
    _check_add_window: Callable[[int], int]
    _close_internal: Callable[[], tuple[Message | None, Message | None]]
    _feed: Callable[[bytes], None]
    _log: Callable[..., None]
    _pipe: object
    _send: Callable[[bytes, Message], int]
    _send_eof: Callable[[], Message | None]
    _set_closed: Callable[[], None]
    _set_window: Callable[[int, int], None]
    _unlink: Callable[[], None]
    _wait_for_event: Callable[[], None]
    eof_received: bool
    eof_sent: bool
    event: threading.Event
    in_buffer: paramiko.buffered_pipe.BufferedPipe[bytes]
    in_stderr_buffer: paramiko.buffered_pipe.BufferedPipe[bytes]
    in_window_sofar: int
    in_window_threshold: int
    lock: threading.Lock
    out_buffer_cv: threading.Condition
    out_window_size: int
    status_event: threading.Event


class ChannelMap(_ChannelMap):
    _lock: threading.Lock
    get: Callable[[int], Channel | None]  # type: ignore[assignment]
    values: Callable[[], list[Channel]]  # type: ignore[assignment]


class Agent(paramiko.Agent if TYPE_CHECKING else object):  # type: ignore[misc]
    _conn: Any
    _connect: Callable[[object], None]
    _keys: tuple[PKey, ...]
    _send_message: Callable[[bytes], tuple[int, Message]]


class AuthHandler(_AuthHandler):
    _client_handler_table: Handlers
    _finalize_pubkey_algorithm: Callable[[str], str]
    _get_key_type_and_bits: Callable[[PKey], tuple[str, bytes]]
    _handler_table: Handlers
    _parse_service_accept: Callable[[Message], None]
    _parse_userauth_banner: Callable[[Message], None]
    _parse_userauth_failure: Callable[[Message], None]
    _parse_userauth_info_request: Callable[[Message], None]
    _request_auth: Callable[[], None]
    auth_event: threading.Event | None
    interactive_handler: Callable[..., Sequence[str]] | None  # type: ignore[assignment]
    password: str | None


class Transport(_Transport):
    _ENCRYPT: object
    _activate_inbound: Callable[[], None]
    _activate_outbound: Callable[[], None]
    _auth_trigger: Callable[[], None]
    _channel_handler_table: Mapping[int, Callable[[Channel, Message], object]]
    _channels: ChannelMap
    _check_banner: Callable[[], None]
    _cipher_info: MutableMapping[str, Mapping[str, object]]
    _compute_key: Callable[[str, int], bytes]
    _expect_packet: Callable[..., None]
    _filter_algorithm: Callable[[str], tuple[str, ...]]
    _get_cipher: Callable[..., object]
    _get_engine: Callable[..., object]
    _handler_table: Handlers
    _kex_info: MutableMapping[str, Callable[[Transport], object]]
    _key_info: Mapping[str, Callable[..., PKey]]
    _latest_kex_init: bytes
    _log: Callable[..., None]
    _mac_info: Mapping[str, Mapping[str, object]]
    _negotiate_keys: Callable[[Message], None]
    _parse_debug: Callable[[Message], None]
    _parse_kex_init: Callable[[Message], None]
    _parse_newkeys: Callable[[Message], None]
    _preferred_ciphers: Sequence[str]
    _preferred_kex: Sequence[str]
    _preferred_keys: Sequence[str]
    _preferred_macs: Sequence[str]
    _really_parse_kex_init: Callable[..., object]
    _sanitize_packet_size: Callable[[int | None], int]
    _send_kex_init: Callable[[], None]
    _send_message: Callable[[Message], None]
    _send_user_message: Callable[[Message], None]
    _set_K_H: Callable[[int | bytes | None, bytes], None]
    _verify_key: Callable[[bytes, bytes], None]
    H: bytes | None
    K: int | bytes | None  # type: ignore[assignment]
    active: bool
    advertise_strict_kex: bool
    agreed_on_strict_kex: bool
    auth_handler: AuthHandler | None
    channel_events: dict[int, threading.Event]
    clear_to_send: threading.Event
    clear_to_send_timeout: float
    completion_event: threading.Event | None
    handshake_timeout: float
    hostname: str | None
    host_key_type: str | None
    in_kex: bool
    initial_kex_done: bool
    kex_engine: Any
    local_kex_init: bytes | None
    lock: threading.Lock
    packetizer: Packetizer
    remote_cipher: str
    remote_compression: str | None
    remote_kex_init: bytes | None
    remote_mac: str | None
    saved_exception: Exception | None
    server_accept_cv: threading.Condition
    stop_thread: Callable[[], None]


class ServiceRequestingTransport(Transport):
    _service_userauth_accepted: bool
    ensure_session: Callable[[], None]
    get_auth_handler: Callable[[], AuthHandler]


class SecurityOptions(_SecurityOptions):
    _set: Callable[[str, str, object], None]
    _transport: Transport


class HostKeys(_HostKeys):
    _entries: list[HostKeyEntry]
    _hostname_matches: Callable[[str, HostKeyEntry], bool]


class SSHClient(_SSHClient):
    _agent: paramiko.Agent | None
    _auth: Callable[..., None]
    _families_and_addresses: Callable[[str, int], Iterable[tuple[int, tuple[Any, ...]]]]
    _host_keys: HostKeys
    _host_keys_filename: str | None
    _key_from_filepath: Callable[..., PKey]
    _log_channel: str | None
    _policy: MissingHostKeyPolicy
    _system_host_keys: HostKeys
    _transport: Transport | None


class SSHConfig(_SSHConfig):
    _config: list[dict[str, Any]]
    _allowed_tokens: Callable[..., object]
    _does_match: Callable[..., object]
    _expand_variables: Callable[..., object]
    _get_hosts: Callable[..., object]
    _get_matches: Callable[..., object]
    _lookup: Callable[..., object]
    _pattern_matches: Callable[..., object]
    _tokenize: Callable[..., object]


class RSAKey:
    _fields: tuple[object, ...]


class BufferedFile(_BufferedFile[Any] if TYPE_CHECKING else object):  # type: ignore[misc]
    _bufsize: int
    _closed: bool
    _flags: int
    _rbuffer: bytes
    _read: Callable[[int], bytes | None]
    _realpos: int
    _wbuffer: io.BytesIO


class SFTPAttributes(_SFTPAttributes):
    _from_msg: Callable[..., paramiko.SFTPAttributes]
    _pack: Callable[[Message], None]


class SFTPFile(_SFTPFile):
    _async_response: Callable[[int, Message, int], None]
    _bufsize: int
    _close: Callable[..., None]
    _closed: bool
    _flags: int
    _prefetch_extents: dict[int, tuple[int, int]]
    _rbuffer: bytes
    _read: Callable[[int], bytes | None]
    _realpos: int
    _start_prefetch: Callable[..., None]
    _wbuffer: io.BytesIO
    _write: Callable[[bytes], int]
    handle: bytes  # type: ignore[assignment]
    sftp: SFTPClient


class SFTPClient(_SFTPClient):
    _adjust_cwd: Callable[[str | bytes], bytes]
    _async_request: Callable[..., int]
    _convert_status: Callable[[Message], None]
    _cwd: bytes | None
    _expecting: MutableMapping[int, object]
    _lock: threading.Lock
    _log: Callable[[int, str], None]
    _read_all: Callable[[int], bytes]
    _read_packet: Callable[[], tuple[int, bytes]]
    _read_response: Callable[..., tuple[int, Message]]
    _request: Callable[..., tuple[int, Message]]
    _send_packet: Callable[[int, Message], None]
    _send_version: Callable[[], int]
    _transfer_with_callback: Callable[..., int]
    _write_all: Callable[[bytes | memoryview], None]
    request_number: int
    sock: Channel


class transport:  # the module
    _active_threads: list[object]


SUPPORTED = "2.12 to 5.x"
RELEASE = tuple(int(number) for number in re.findall(r"\d+", paramiko.__version__)[:2])
_OLDEST, _TOO_NEW = (2, 12), (6,)
# The first release that has a class or a name, and the first that no longer has it.
_RELEASES = {
    "ServiceRequestingTransport": ((3, 2), _TOO_NEW),
    "advertise_strict_kex": ((3, 4), _TOO_NEW),
    "agreed_on_strict_kex": ((3, 4), _TOO_NEW),
    "_Packetizer__aead_in": ((3, 5), _TOO_NEW),
    "_get_engine": ((3, 5), _TOO_NEW),
    "_get_cipher": (_OLDEST, (3, 5)),
}
_OWNERS = {"ChannelMap": paramiko.transport.ChannelMap}
_LISTS = (
    SSHConfig,
    Agent,
    *(Packetizer, Channel, ChannelMap, AuthHandler, Transport, ServiceRequestingTransport, SecurityOptions),
    *(HostKeys, SSHClient, RSAKey, BufferedFile, SFTPAttributes, SFTPFile, SFTPClient, transport),
)


def names() -> dict[str, dict[str, str]]:
    """For each owner, its names with their types."""
    return {each.__name__: inspect.get_annotations(each) for each in _LISTS}


def _is_method(kind: str) -> bool:
    return kind.startswith("Callable[") and kind.endswith("]")


def _attributes_of(owner: object) -> set[str]:
    """Those of an instance exist only as names in the code of the class."""
    members = [member for kind in getattr(owner, "__mro__", ()) for member in vars(kind).values()]
    codes = [
        getattr(inspect.unwrap(each), "__code__", None) for each in members if isinstance(each, FunctionType)
    ]
    return {name for code in codes if code is not None for name in code.co_names}


def missing(owner: object, name: str) -> ImportError:
    return ImportError(
        f"rvtee cannot protect this Paramiko: {getattr(owner, '__name__', owner)}.{name} is missing. "
        f"Install an unmodified Paramiko {SUPPORTED}."
    )


def _is_expected(name: str) -> bool:
    first, beyond = _RELEASES.get(name, (_OLDEST, _TOO_NEW))
    return first <= RELEASE < beyond


def check() -> None:
    if not _OLDEST <= RELEASE < _TOO_NEW:
        raise ImportError(f"rvtee needs Paramiko {SUPPORTED}, and this is {paramiko.__version__}.")
    for title, wanted in names().items():
        if not _is_expected(title):
            continue
        if (owner := _OWNERS.get(title) or getattr(paramiko, title, None)) is None:
            raise missing(paramiko, title)
        attributes = _attributes_of(owner)
        for name, kind in wanted.items():
            if (
                _is_expected(name)
                and not hasattr(owner, name)
                and (_is_method(kind) or name not in attributes)
            ):
                raise missing(owner, name)
