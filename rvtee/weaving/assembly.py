"""Fits a client transport with what the settings ask for, just before it starts."""

import inspect
import logging

from paramiko.packet import Packetizer

from rvtee.evidence.recorder import first_time
from rvtee.keys.in_python import names
from rvtee.settings import Settings
from rvtee.weaving import algorithms, failures, host_guard, logs, process, service, surface, versions
from rvtee.weaving.algorithms import Repertoire
from rvtee.weaving.connection import Connection
from rvtee.weaving.transport import SessionConnection

_log = logging.getLogger("rvtee")
# A session takes the place of these steps, so it would pass over a program's own version of one.
_REPLACED_STEPS = (
    "_send_kex_init",
    "_negotiate_keys",
    "_parse_kex_init",
    "_really_parse_kex_init",
    "_parse_newkeys",
    "_activate_inbound",
    "_activate_outbound",
)
_CRYPTO_STEPS = ("_compute_key", versions.ENGINE_MAKER)
_KEYS_ON_DEVICE_PROPERTY = 35


def _overridden(transport: surface.Transport, steps: tuple[str, ...]) -> str | None:
    for name in steps:
        if getattr(getattr(transport, name), "__module__", None) != "paramiko.transport":
            return f"the program's own Transport.{name}"
    return None


def _own_crypto(transport: surface.Transport, current: Settings) -> str | None:
    """What only Paramiko's own packet layer can run."""
    if type(transport.packetizer) is not Packetizer:
        return f"the program's own packetizer class, {type(transport.packetizer).__name__}"
    if getattr(transport, "use_gss_kex", False):
        return "a GSSAPI key exchange"
    with_device = current.device != "none"
    # Strict mode would close a connection with its keys in Python, where the device's algorithms may do.
    waived = {current.number_of(waiver.property) for waiver in current.waive}
    if with_device and current.mode == "strict" and _KEYS_ON_DEVICE_PROPERTY not in waived:
        return None
    if name := algorithms.added_by_program(transport, with_device):
        return f"the program's own algorithm, {name}"
    return _overridden(transport, _CRYPTO_STEPS)


def _own_step(transport: surface.Transport) -> str | None:
    """What only Paramiko's own loop can run."""
    loop = getattr(inspect.unwrap(transport.run), "__code__", None)
    # Most who override `run` only wrap it.
    is_rewritten = loop is not None and "read_message" in loop.co_names
    return _overridden(transport, (*_REPLACED_STEPS, "run") if is_rewritten else _REPLACED_STEPS)


def _choose(transport: surface.Transport, current: Settings, timeout: float | None) -> Connection:
    crypto = _own_crypto(transport, current)
    reason = crypto or _own_step(transport)
    if current.harden and reason is None:
        return SessionConnection(transport, current, timeout)
    if current.harden and first_time(reason):
        _log.warning("rvtee watches, and cannot harden, a connection that uses %s.", reason)
    from rvtee.weaving.audit.connection import AuditedConnection

    return AuditedConnection(transport, current, crypto if current.device != "none" else None)


def protect(transport: surface.Transport, timeout: float | None) -> None:
    versions.complete(transport)
    try:
        connection = _choose(transport, host_guard.settings_for(transport), timeout)
        connection.find_device()
    except BaseException:
        transport.sock.close()
        raise
    current = connection.settings
    if current.harden:
        algorithms.prefer(connection)
    if (device := connection.device) is not None:
        algorithms.restrict(transport, Repertoire(device.info.kex, device.info.ciphers, device.info.macs))
    elif connection.has_session:
        algorithms.restrict(transport, Repertoire(names.KEX_HASHES, names.CIPHERS, names.MACS))
    if current.mode != "off":
        logs.attach(connection)
        if (declared := current.leak_allow) is not None:
            from rvtee.weaving import leaks

            connection.on_open.append(lambda: leaks.attach(connection, declared))
    failures.attach(transport)
    service.catch_quick_answers(transport)
    connection.take_over()
    host_guard.attach(transport, current, connection.trust)
    vars(transport)["_rvtee"] = connection
    process.keep_track_of(connection)
