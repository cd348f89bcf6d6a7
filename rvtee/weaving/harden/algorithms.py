"""Which algorithms a hardened connection offers, in what order, and how it reads the server's offer."""

from collections import ChainMap
from typing import TYPE_CHECKING, Any

from paramiko import Message, SecurityOptions, Transport

from rvtee import settings
from rvtee.weaving.loom import Advice, Proceed, advise

if TYPE_CHECKING:
    from rvtee.weaving.connection import Connection

CHACHA = "chacha20-poly1305@openssh.com"
CURVE25519, OLD_CURVE25519 = "curve25519-sha256", "curve25519-sha256@libssh.org"
STRICT_SERVER = "kex-strict-s-v00@openssh.com"
STRONG_ALGORITHMS_PROPERTY = 25

_GCM = ("aes128-gcm@openssh.com", "aes256-gcm@openssh.com")
_CTR = ("aes128-ctr", "aes192-ctr", "aes256-ctr")
_CBC = ("aes128-cbc", "aes192-cbc", "aes256-cbc", "3des-cbc")
_STOCK_CIPHERS = _CTR + _CBC + _GCM
# ChaCha20 any earlier would expose servers without strict key exchange to Terrapin.
_CIPHERS = (*_GCM, *_CTR, CHACHA, *_CBC)
_STOCK_MACS = Transport._preferred_macs  # type: ignore[attr-defined]
_STOCK_KEX = Transport._preferred_kex  # type: ignore[attr-defined]


def _add_names(transport: Any, with_device: bool) -> None:
    for table in ("_kex_info", "_cipher_info"):
        if not isinstance(getattr(transport, table), ChainMap):
            setattr(transport, table, ChainMap({}, getattr(transport, table)))
    if CURVE25519 not in transport._kex_info and OLD_CURVE25519 in type(transport)._kex_info:
        transport._kex_info[CURVE25519] = type(transport)._kex_info[OLD_CURVE25519]
    if with_device:
        transport._cipher_info[CHACHA] = {"block-size": 8, "key-size": 64, "is_aead": True}


def _set_option(proceed: Proceed, options: Any, name: str, table: str, names: Any) -> None:
    # A program may ask for the added names before its transport has a role.
    transport = options._transport
    if isinstance(names, list | tuple) and {CHACHA, CURVE25519} & set(names) and not transport.server_mode:
        current = settings.current()
        if current.harden:
            _add_names(transport, current.device != "none")
    proceed(options, name, table, names)


ADVICE = [Advice(SecurityOptions, "_set", _set_option)]


def attach(connection: "Connection") -> None:
    from rvtee.properties.algorithms import is_weak
    from rvtee.weaving.negotiation import is_aead

    transport = connection.transport
    with_device = connection.device_packetizer is not None
    _add_names(transport, with_device)
    if "_preferred_ciphers" not in vars(transport) and transport._preferred_ciphers == _STOCK_CIPHERS:
        transport._preferred_ciphers = tuple(name for name in _CIPHERS if with_device or name != CHACHA)
    if connection.settings.device.startswith("usb") and transport._preferred_macs is _STOCK_MACS:
        # With the length in the clear, a token opens a packet in one round trip less.
        transport._preferred_macs = tuple(sorted(_STOCK_MACS, key=lambda name: "-etm@" not in name))
    kex = transport._preferred_kex
    unwanted = transport.disabled_algorithms.get("kex", ())
    if (
        "_preferred_kex" not in vars(transport)
        and kex is _STOCK_KEX
        and OLD_CURVE25519 in set(kex) - set(unwanted)
    ):
        place = kex.index(OLD_CURVE25519)
        transport._preferred_kex = (*kex[:place], CURVE25519, *kex[place:])

    def strong_only(proceed: Proceed, kind: str) -> tuple[str, ...]:
        names: tuple[str, ...] = proceed(kind)
        # The host keys come in a tuple class of their own.
        return type(names)(name for name in names if kind == "pubkeys" or not is_weak(name))

    def read_offer(proceed: Proceed, message: Message, ignore_first_byte: bool = False) -> Any:
        offer = proceed(message, ignore_first_byte)
        if ignore_first_byte:
            return offer  # Our own.
        # Only the first offer decides on strict mode, and Paramiko lets any later marker overrule it.
        offer["kex_algo_list"] = [
            name
            for name in offer["kex_algo_list"]
            if not name.startswith("kex-strict-")
            or (name == STRICT_SERVER and not transport.initial_kex_done)
        ]
        for side in ("client", "server"):
            theirs = offer[f"{side}_encrypt_algo_list"]
            cipher = next((name for name in transport.preferred_ciphers if name in theirs), "")
            if is_aead(transport, cipher):
                # No MAC is needed, but Paramiko insists on agreeing on one.
                macs = offer[f"{side}_mac_algo_list"]
                macs += [] if set(macs) & set(transport.preferred_macs) else transport.preferred_macs
        # The exchange hash covers the whole message, and Paramiko keeps only what it has read.
        message.get_bytes(len(message.get_remainder()))
        return offer

    if connection.settings.mode == "strict" and STRONG_ALGORITHMS_PROPERTY not in connection.recorder.waived:
        advise(transport, "_filter_algorithm", strong_only)
    advise(transport, "_really_parse_kex_init", read_offer)
