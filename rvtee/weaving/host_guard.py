"""Holds one transport to the decision on its host's key, before each login and each forwarding."""

import functools
from collections.abc import Sequence

from paramiko import PKey

from rvtee.openssh.known_hosts.decision import Decision
from rvtee.openssh.known_hosts.lines import Line
from rvtee.openssh.known_hosts.names import DEFAULT_PORT, Destination
from rvtee.openssh.known_hosts.trust import Trust
from rvtee.settings import Settings, current, for_host
from rvtee.weaving import destinations, surface
from rvtee.weaving.advice import Proceed, weave_into
from rvtee.weaving.host_keys import WatchedPolicy, admit, current_call

_LOGINS = dict.fromkeys(("auth_none", "auth_publickey", "auth_gssapi_with_mic", "auth_gssapi_keyex"))
_LOGINS |= {"auth_password": "a password", "auth_interactive": "a keyboard-interactive answer"}
_FORWARDING = ("direct-tcpip", "tcpip-forward", "tun@openssh.com")
_FORWARDING_SOCKETS = ("direct-streamlocal@openssh.com", "streamlocal-forward@openssh.com")


def _destination_of(transport: surface.Transport, to: Destination) -> Destination:
    """The program's word goes before `to`, which is what the socket tells."""
    # A transport factory or a policy may open other connections in the midst of a call.
    if (call := current_call.get()) and call.client._transport is transport:
        if call.host:
            port, user = destinations.as_port(call.port) or to.port, str(call.user or "") or None
            # Paramiko needs no port beside a socket, so programs leave it out.
            if not call.has_port and to.host == call.host:
                port = to.port
            alias, options = map(vars(call.client).get, ("_rvtee_alias", "_rvtee_options"))
            to = Destination(call.host, port, "program", None, alias, user, options)
    elif transport.hostname and isinstance(transport.hostname, str):
        to = Destination(transport.hostname, to.port, "program")
    return to


def settings_for(transport: surface.Transport) -> Settings:
    to = _destination_of(transport, reached := destinations.behind(transport.sock))
    # The socket may lead to a proxy or a tunnel, whose address says nothing of the host.
    address = reached.peer if reached.named_by == "resolver" and reached.host == to.host else None
    return for_host(to.label, to.port, *to.other_names, address=address)


def decide_for(transport: surface.Transport, settings: Settings) -> Decision:
    """In the thread that starts the client."""
    supplied, defers, to = None, False, _destination_of(transport, destinations.behind(transport.sock))
    if (call := current_call.get()) and call.client._transport is transport:
        supplied = call.supplied()
        # The client's key stores serve all hosts, so no host section decides whether they are hardened.
        defers = hasattr(call.client._system_host_keys, "_rvtee_defers") and current().harden
    if isinstance(pinned := vars(transport).get("_rvtee_pinned"), PKey):
        supplied = Trust("", DEFAULT_PORT, [lambda _: [Line(b"", key=pinned.asbytes())]])
    return Decision(settings, to, supplied, defers)


class _CompleteOffer(tuple[str, ...]):
    """Has its certificate forms in place. `Transport.preferred_keys` would append a suffixed copy of each."""

    def __add__(self, _certificate_forms: object) -> tuple[str, ...]:
        return tuple(self)


def _order_algorithms(proceed: Proceed, transport: surface.Transport, kind: str) -> Sequence[str]:
    order: Sequence[str] = (allowed := proceed(transport, kind))
    if kind != "keys":
        return order
    records, supplied = vars(transport)["_rvtee_known_keys"]
    # As in `ssh`, an order that was chosen for this connection stands.
    if records and tuple(transport._preferred_keys) == tuple(type(transport)._preferred_keys):
        order = records.algorithm_order(order)
    if supplied:
        order = supplied.algorithm_order(order)
    disabled = (transport.disabled_algorithms or {}).get(kind, ())
    return order if order is allowed else _CompleteOffer([name for name in order if name not in disabled])


def _log_in(
    secret: str | None, proceed: Proceed, transport: surface.Transport, /, *args: object, **kwargs: object
) -> object:
    vars(transport)["_rvtee_decision"].begin_login()
    admit(transport, secret)
    return proceed(transport, *args, **kwargs)


_LOGIN_GUARDS = {name: functools.partial(_log_in, secret) for name, secret in _LOGINS.items()}


def _forward(
    proceed: Proceed, transport: surface.Transport, /, kind: str, *args: object, **kwargs: object
) -> object:
    if kind in _FORWARDING or kind in _FORWARDING_SOCKETS:
        admit(transport, "port forwarding")
    result, target = proceed(transport, kind, *args, **kwargs), args[0] if args else kwargs.get("dest_addr")
    if kind == "direct-tcpip" and result is not None and isinstance(target, tuple | list):
        destinations.targets[result] = (target[0], target[1])
    return result


def attach(transport: surface.Transport, settings: Settings, decision: Decision) -> None:
    supplied = None
    if (call := current_call.get()) and call.client._transport is transport:
        call.client._policy, supplied = (
            WatchedPolicy(call.client, decision),
            call.supplied() if current().harden else None,
        )
    records = None if settings.mode == "off" else decision.records
    vars(transport).update(_rvtee_decision=decision, _rvtee_known_keys=(records, supplied))
    weave_into(transport, "_filter_algorithm", _order_algorithms)
    weave_into(transport, "open_channel", _forward)
    weave_into(transport, "global_request", _forward)
    for name, guard in _LOGIN_GUARDS.items():
        if hasattr(transport, name):
            weave_into(transport, name, guard)
