"""Evens out Paramiko's releases since 2.12.

It asks what a Paramiko has, and not for its number, because distributions backport. Nothing is added to
Paramiko's classes, since programs ask in the same way.
"""

from collections import ChainMap
from collections.abc import Callable
from typing import Any, cast

import paramiko
import paramiko.sftp
from paramiko import ECDSAKey, Ed25519Key, Message, PKey, RSAKey, SSHException
from paramiko.auth_handler import AuthHandler

from rvtee.openssh.known_hosts.keys import key_type, type_of
from rvtee.weaving import surface

# Paramiko 4.0 dropped it.
DSSKey: type[PKey] | None = getattr(paramiko, "DSSKey", None)
MessageOrderError: type[SSHException] | None = getattr(paramiko.ssh_exception, "MessageOrderError", None)
# For `isinstance`. The class came with 3.2.
SERVICE_REQUESTING: type | tuple[()] = getattr(paramiko.transport, "ServiceRequestingTransport", ())
# What marks a number in an SFTP request as one of 64 bits.
int64: type[int] = vars(paramiko.sftp).get("int64") or vars(paramiko)["py3compat"].long
ENGINE_MAKER = "_get_engine" if hasattr(paramiko.Transport, "_get_engine") else "_get_cipher"
# Until 3.2 the tables of handlers belong to the classes, and hold plain functions.
_SHARED_TABLES = isinstance(vars(AuthHandler).get("_client_handler_table"), dict)
_LATER_DEFAULTS = {"advertise_strict_kex": True, "agreed_on_strict_kex": False, "channel_timeout": 3600}


def complete(transport: surface.Transport) -> None:
    """Gives one transport the settings that later releases have."""
    for name, value in _LATER_DEFAULTS.items():
        if not hasattr(transport, name):
            setattr(transport, name, value)


def public_key(blob: bytes) -> PKey:
    """Raises `SSHException` or `ValueError`."""
    kind = key_type(type_of(blob))
    classes: dict[str, Any] = {"ssh-rsa": RSAKey, "ssh-ed25519": Ed25519Key, "ssh-dss": DSSKey}
    if (make := ECDSAKey if kind.startswith("ecdsa-sha2-") else classes.get(kind)) is None:
        raise SSHException(f"Paramiko has no class for a key of the type {kind!r}")
    return cast(PKey, make(data=blob))


def if_set(limit: int | None) -> tuple[int, ...]:
    """As a last argument. The limits on SFTP's prefetching came with 3.3."""
    return () if limit is None else (limit,)


def handle(owner: surface.Transport | surface.AuthHandler, number: int, message: Message) -> None:
    handler: Callable[..., object] = owner._handler_table[number]
    handler(owner, message) if _SHARED_TABLES else handler(message)


def set_handler(transport: surface.Transport, number: int, handler: Callable[[Message], object]) -> None:
    """For this transport alone."""
    if _SHARED_TABLES:
        own = {number: lambda _, message: handler(message)}
        transport._handler_table = cast(Any, ChainMap(own, cast(Any, transport._handler_table)))
    else:
        transport._handler_table[number] = handler


def weave_login_table() -> Callable[[], None]:
    """A shared table still has the functions from before the weaving. Returns what puts those back."""
    table: dict[int, Any] = vars(AuthHandler)["_client_handler_table"] if _SHARED_TABLES else {}
    stock = {}

    def entry(name: str, woven: Callable[..., object]) -> Callable[..., object]:
        def call(handler: AuthHandler, message: Message) -> object:
            return vars(handler)[name](message) if name in vars(handler) else woven(handler, message)

        return call

    for number, function in table.items():
        woven = vars(AuthHandler).get(name := getattr(function, "__name__", ""))
        if woven is not None and getattr(woven, "__wrapped__", None) is function:
            stock[number], table[number] = function, entry(name, woven)
    return lambda: table.update(stock)
