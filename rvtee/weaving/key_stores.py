"""Makes `HostKeys` read, match and save known_hosts as OpenSSH would, and reads a store as lines."""

import contextlib
import functools

import paramiko

from rvtee import settings
from rvtee.openssh.known_hosts import names
from rvtee.openssh.known_hosts.lines import Line, covering
from rvtee.openssh.known_hosts.loaded import FileName, warn_once
from rvtee.openssh.known_hosts.trust import Trust
from rvtee.weaving.advice import Advice, Advisor, Proceed
from rvtee.weaving.host_key_entries import HostView, LazyEntry, extra_lines, line_of, loaded_by
from rvtee.weaving.surface import HostKeys, SSHClient


def _is_stock(store: object, *methods: str) -> bool:
    return all(getattr(type(store), name, None) is getattr(paramiko.HostKeys, name) for name in methods)


def is_ordinary(store: object) -> bool:
    """Whether a store answers from `_entries`, and not from some source of the program's own."""
    return _is_stock(store, "get", "__getitem__", "lookup", "_hostname_matches")


def _lines_about(store: HostKeys, name: str) -> list[Line]:
    if is_ordinary(store):
        entries = list(store._entries)
        lines = [
            line_of(entries[at]) for at in names.select(name, [each.hostnames or () for each in entries])
        ]
    else:
        try:
            lines = [Line(b"", "", (name,), key.asbytes()) for key in (store.get(name) or {}).values() if key]
        except Exception as error:  # It may expect only the one question that Paramiko asks.
            warn_once(f"Cannot read the program's host keys for {name!r}: {type(error).__name__}")
            lines = []
    return [line for line in lines if line.key] + covering(name, extra_lines(store))


def trust_of(client: SSHClient, host: str, port: object) -> Trust:
    """What an `SSHClient` has been told about a server."""
    stores = (client._system_host_keys, client._host_keys)
    return Trust(host, port, [functools.partial(_lines_about, store) for store in stores])


def _lines(store: HostKeys) -> list[Line]:
    return [
        line for each in list(store._entries) if each.valid and each.hostnames and (line := line_of(each)).key
    ]


def _lookup(proceed: Proceed, store: HostKeys, hostname: object) -> object:
    if not isinstance(hostname, str) or not _is_stock(store, "_hostname_matches"):
        return proceed(store, hostname)
    view = HostView(store, hostname)
    return view if view.is_listed else None


def _check(proceed: Proceed, store: HostKeys, hostname: str, key: paramiko.PKey) -> object:
    view: object = store.lookup(hostname)
    if not isinstance(view, HostView):
        return view is not None and proceed(store, hostname, key)
    return any(entry.key.asbytes() == key.asbytes() for entry in view._entries)


def _delete(proceed: Proceed, store: HostKeys, key: object) -> None:
    try:
        proceed(store, key)
    except KeyError:
        # The host may be in the mapping all the same, under a pattern or in another case.
        view = HostView(store, key) if isinstance(key, str) else None
        if view is None or not view.covering:
            raise
        for entry in view.covering:
            view.withdraw(entry)


def _clear(proceed: Proceed, store: HostKeys) -> None:
    proceed(store)
    loaded_by(store).extra.clear()


def _keys(_proceed: Proceed, store: HostKeys) -> list[str]:
    return list(dict.fromkeys(name for entry in store._entries for name in entry.hostnames))


def _load(_proceed: Proceed, store: HostKeys, filename: FileName, keep_deletions: bool = False) -> None:
    loaded_by(store).load(
        filename, _lines(store), lambda new: store._entries.append(LazyEntry(new)), keep_deletions
    )


def _save(_proceed: Proceed, store: HostKeys, filename: FileName, merge: bool = False) -> None:
    loaded_by(store).save(filename, lambda: _lines(store), merge or loaded_by(store).has_seen(filename))


def _save_client(proceed: Proceed, client: SSHClient, filename: FileName) -> None:
    store, own_file = client._host_keys, client._host_keys_filename
    if not is_ordinary(store):
        proceed(client, filename)
        return
    if own_file is not None:
        with contextlib.suppress(FileNotFoundError):
            _load(proceed, store, own_file, keep_deletions=True)
    # With no file yet there is nothing to overwrite, except what another process writes meanwhile.
    _save(
        proceed,
        store,
        filename,
        filename == own_file or loaded_by(client._system_host_keys).has_seen(filename),
    )


def _when_hardening(owner: type, name: str, advisor: Advisor) -> Advice:
    def advise(proceed: Proceed, /, *args: object, **kwargs: object) -> object:
        return advisor(proceed, *args, **kwargs) if settings.current().harden else proceed(*args, **kwargs)

    return Advice(owner, name, advise)


_OF_STORES: dict[str, Advisor] = {"load": _load, "save": _save, "lookup": _lookup, "check": _check}
_OF_STORES |= {"keys": _keys, "clear": _clear, "__delitem__": _delete}
ADVICE = [
    *(_when_hardening(paramiko.HostKeys, *each) for each in _OF_STORES.items()),
    _when_hardening(paramiko.SSHClient, "save_host_keys", _save_client),
]
