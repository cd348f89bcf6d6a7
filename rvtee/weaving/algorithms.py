"""Which algorithms a connection offers, and in what order."""

import functools
from collections import ChainMap
from collections.abc import Collection, Sequence
from itertools import chain
from operator import attrgetter
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from paramiko import SecurityOptions, Transport

from rvtee import settings
from rvtee.weaving import surface
from rvtee.weaving.advice import Advice, Proceed, weave_into
from rvtee.weaving.group18 import KexGroup18SHA512

if TYPE_CHECKING:
    from rvtee.weaving.connection import Connection

CHACHA = "chacha20-poly1305@openssh.com"
CURVE25519, OLD_CURVE25519 = "curve25519-sha256", "curve25519-sha256@libssh.org"
HYBRID = "mlkem768x25519-sha256"
GROUP18 = KexGroup18SHA512.name
_STRONG_ALGORITHMS_PROPERTY = 25
_AEAD_TAG_BYTES = 16
_GCM = ("aes128-gcm@openssh.com", "aes256-gcm@openssh.com")
_CTR = ("aes128-ctr", "aes192-ctr", "aes256-ctr")
_CHACHA_INFO = {CHACHA: {"block-size": 8, "key-size": 64, "is_aead": True}}
_GCM_INFO = {name: {"block-size": 16, "key-size": int(name[3:6]) // 8, "is_aead": True} for name in _GCM}
_STOCK = cast("type[surface.Transport]", Transport)
_STOCK_CIPHERS, _STOCK_MACS, _STOCK_KEX = (
    _STOCK._preferred_ciphers,
    _STOCK._preferred_macs,
    _STOCK._preferred_kex,
)


class _OursAlone:
    """Stands in Paramiko's table for a method that only a session or a device runs."""


@functools.cache
def _python_has_mlkem() -> bool:
    from cryptography.exceptions import UnsupportedAlgorithm

    try:
        from cryptography.hazmat.primitives.asymmetric import mlkem

        mlkem.MLKEM768PrivateKey.generate()
    except (ImportError, UnsupportedAlgorithm):
        return False
    return True


def _has_mlkem(connection: "Connection") -> bool:
    return (connection.device is not None and connection.device.info.has_mlkem) or _python_has_mlkem()


def _add_names(
    transport: surface.Transport, with_chacha: bool, with_gcm: bool, with_hybrid: bool = False
) -> None:
    """To this transport's tables alone. An entry that is there already stands."""
    kex: dict[str, Any] = {GROUP18: KexGroup18SHA512}
    if OLD_CURVE25519 in transport._kex_info:
        kex[CURVE25519] = transport._kex_info[OLD_CURVE25519]
    if with_hybrid:
        kex[HYBRID] = _OursAlone
    ciphers = (_CHACHA_INFO if with_chacha else {}) | (_GCM_INFO if with_gcm else {})
    for name, entries in (("_kex_info", kex), ("_cipher_info", ciphers)):
        table = getattr(transport, name)
        if missing := {key: value for key, value in entries.items() if key not in table}:
            setattr(transport, name, ChainMap(missing, table))


def _set_option(
    proceed: Proceed, options: surface.SecurityOptions, name: str, table: str, names: object
) -> None:
    # A program may ask for the added names before its transport has a role.
    transport = options._transport
    added = {CHACHA, CURVE25519, GROUP18, *_GCM}
    if isinstance(names, list | tuple) and added & set(names) and not transport.server_mode:
        current = settings.current()
        if current.harden:
            _add_names(transport, current.device != "none", with_gcm=True)
    proceed(options, name, table, names)


ADVICE = [Advice(SecurityOptions, "_set", _set_option)]


_is_function = functools.partial(type.__instancecheck__, FunctionType)


def _has_own_code(implementation: object) -> bool:
    """A subclass that only changes numbers, such as a group's sizes, has none."""
    kinds = getattr(implementation, "__mro__", None)
    members = chain(*[vars(kind).values() for kind in kinds[:-1]]) if kinds else [implementation]
    # Each connection asks about some hundred members, so no Python code runs for each.
    modules = set(map(attrgetter("__module__"), filter(_is_function, members)))
    return any(not str(each).startswith(("paramiko.", "cryptography.")) for each in modules)


def added_by_program(transport: surface.Transport, with_device: bool) -> str | None:
    """An algorithm on offer that only the program's own code implements."""
    from rvtee.keys.in_python.names import CIPHERS, KEX_HASHES, MACS

    for name in transport.preferred_kex:
        # A later Paramiko's own method is just not offered, and an old one that a program puts back is ours.
        # Not every device has group18, so a program's own code for it runs.
        is_replaceable = name not in KEX_HASHES or name in (*_STOCK_KEX, GROUP18)
        if is_replaceable and _has_own_code(transport._kex_info.get(name)):
            return name
    ciphers = {*CIPHERS, CHACHA} if with_device else CIPHERS
    own = [
        name
        for name in transport.preferred_ciphers
        if (info := transport._cipher_info.get(name))
        and (name not in ciphers or (name in CIPHERS and _has_own_code(info.get("class"))))
    ]
    own += [name for name in transport.preferred_macs if name in transport._mac_info and name not in MACS]
    own += [
        name for name in transport.preferred_compression if name not in ("none", "zlib", "zlib@openssh.com")
    ]
    return own[0] if own else None


def _gained_gcm(transport: surface.Transport) -> list[str]:
    """Paramiko has GCM from 3.5 on. Before, a program that disables a size of key can name only CTR."""
    pairs = zip(_GCM, ("aes128-ctr", "aes256-ctr"), strict=True)
    return [gcm for gcm, ctr in pairs if gcm not in _STOCK_CIPHERS and ctr in transport.preferred_ciphers]


def _ordered(ciphers: Sequence[str], with_chacha: bool, gained: Sequence[str]) -> tuple[str, ...]:
    """GCM comes first where the list is Paramiko's own, or that with some taken out."""
    rest = [name for name in ciphers if name not in (*_GCM, *_CTR, CHACHA)]
    gcm = _GCM if set(_GCM) <= set(ciphers) else gained if rest else ()
    if tuple(ciphers[: len(_CTR)]) != _CTR or not gcm:
        return tuple(ciphers)
    # A server without strict key exchange is open to Terrapin under ChaCha20, so that comes late.
    adds = CHACHA in ciphers or (with_chacha and (ciphers is _STOCK_CIPHERS or bool(rest)))
    return (*gcm, *_CTR, *([CHACHA] if adds else []), *rest)


@functools.lru_cache(maxsize=16)
def _shared(names: tuple[str, ...]) -> tuple[str, ...]:
    """One tuple for all the connections with this list."""
    return names


def prefer(connection: "Connection") -> None:
    """Hardening's choices. What the program set on this transport stands."""
    transport, own = connection.transport, vars(connection.transport)
    with_chacha = connection.device is not None
    runs_our_code = with_chacha or connection.has_session
    kex = transport._preferred_kex
    is_stock = "_preferred_kex" not in own and kex is _STOCK_KEX
    has_curve = is_stock and OLD_CURVE25519 in transport.preferred_kex
    with_hybrid = has_curve and HYBRID not in transport._kex_info and runs_our_code and _has_mlkem(connection)
    _add_names(transport, with_chacha, runs_our_code, with_hybrid)
    if "_preferred_ciphers" not in own:
        gained = _gained_gcm(transport) if runs_our_code else []
        transport._preferred_ciphers = _shared(_ordered(transport._preferred_ciphers, with_chacha, gained))
    if connection.settings.device.startswith("usb") and transport._preferred_macs is _STOCK_MACS:
        # With the length in the clear, a token opens a packet in one round trip less.
        transport._preferred_macs = tuple(sorted(_STOCK_MACS, key=lambda name: "-etm@" not in name))
    if is_stock:
        offered = [HYBRID, *kex] if with_hybrid else list(kex)
        if has_curve:
            offered.insert(offered.index(OLD_CURVE25519), CURVE25519)
        if GROUP18 not in offered and transport._kex_info[GROUP18] is KexGroup18SHA512:
            # It is the slowest, so only SHA-1 comes after it.
            offered.insert(sum(not name.endswith("-sha1") for name in offered), GROUP18)
        transport._preferred_kex = _shared(tuple(offered))

    if connection.settings.mode == "strict" and _STRONG_ALGORITHMS_PROPERTY not in connection.recorder.waived:
        weave_into(transport, "_filter_algorithm", _only_strong)


def _only_strong(proceed: Proceed, transport: surface.Transport, kind: str) -> tuple[str, ...]:
    from rvtee.properties.algorithms import is_weak

    names: tuple[str, ...] = proceed(transport, kind)
    # The host keys come in a tuple class of their own.
    return type(names)(name for name in names if kind == "pubkeys" or not is_weak(name))


class Repertoire(NamedTuple):
    """What the holder of the keys can run."""

    kex: Collection[str]
    ciphers: Collection[str]
    macs: Collection[str]


def _only_available(proceed: Proceed, transport: surface.Transport, kind: str) -> tuple[str, ...]:
    names: tuple[str, ...] = proceed(transport, kind)
    if kind not in Repertoire._fields:
        return names
    available = getattr(vars(transport)["_rvtee_repertoire"], kind)
    # Dropping `none` in silence would hide from the monitors that the program asked for it.
    return tuple([name for name in names if name in available or name == "none"])


def _tag_size(transport: surface.Transport, cipher: str, mac: str | None) -> object:
    is_aead = transport._cipher_info.get(cipher, {}).get("is_aead")
    return _AEAD_TAG_BYTES if is_aead else transport._mac_info.get(mac or "", {}).get("size", 0)


def _tag_size_out(transport: surface.Transport) -> object:
    return _tag_size(transport, transport.local_cipher, transport.local_mac)


def _tag_size_in(transport: surface.Transport) -> object:
    return _tag_size(transport, transport.remote_cipher, transport.remote_mac)


def restrict(transport: surface.Transport, repertoire: Repertoire) -> None:
    """Offers only what the holder of the keys has, and tells of its tags."""
    vars(transport)["_rvtee_repertoire"] = repertoire
    weave_into(transport, "_filter_algorithm", _only_available)
    vars(transport.packetizer).update(
        get_mac_size_out=MethodType(_tag_size_out, transport),
        get_mac_size_in=MethodType(_tag_size_in, transport),
    )
