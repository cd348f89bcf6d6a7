"""Applies advice to Paramiko: to its classes through aspectlib, or to one connection's own objects."""

import functools
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import aspectlib
from paramiko import Transport

if TYPE_CHECKING:
    from rvtee.weaving.connection import Connection

Proceed = Callable[..., Any]
Advisor = Callable[..., Any]


class Advice(NamedTuple):
    """`advisor(proceed, *args, **kwargs)` runs in place of the function `name` of a class or module."""

    owner: type | ModuleType
    name: str
    advisor: Advisor
    inherited: bool = False

    def aspect(self, proceed: Proceed) -> Proceed:
        advisor = self.advisor

        @functools.wraps(proceed)
        def woven(*args: Any, **kwargs: Any) -> Any:
            return advisor(proceed, *args, **kwargs)

        return woven


def require(owner: type | ModuleType, names: Iterable[str]) -> None:
    """Raises unless `owner` itself defines each name: aspectlib passes over a missing one in silence."""
    for name in names:
        if name not in vars(owner):
            raise ImportError(
                f"rvtee cannot protect this Paramiko: {owner.__name__}.{name} is missing. "
                "Install an unmodified Paramiko 4.0 or 5.x."
            )


def weave(advice: Iterable[Advice]) -> Callable[[], None]:
    """Weaves all of the advice or none, and returns what undoes it."""
    advice = list(advice)
    for item in advice:
        if not item.inherited:
            require(item.owner, [item.name])
    rollbacks = [
        aspectlib.weave(item.owner, item.aspect, methods=[item.name], subclasses=False, bases=item.inherited)
        for item in advice
    ]

    def unweave() -> None:
        # In any other order aspectlib would leave a wrapper behind.
        for rollback in reversed(rollbacks):
            rollback()

    return unweave


def advise(instance: object, name: str, advisor: Advisor) -> None:
    """Runs `advisor(proceed, *args)` in place of one object's method, a subclass's override included."""
    setattr(instance, name, functools.partial(advisor, getattr(instance, name)))


def substitute(transport: Any, name: str, function: Callable[..., Any]) -> None:
    """Takes the place of Paramiko's own method for one transport. A subclass's override still runs."""
    vars(transport).setdefault("_rvtee_substitutes", {})[name] = function
    # Where there is none, this way outlives `uninstall()`.
    if getattr(type(transport), name) is getattr(Transport, name):
        setattr(transport, name, function)


def substitutable(name: str) -> Advice:
    def dispatch(proceed: Proceed, transport: Any, *args: Any, **kwargs: Any) -> Any:
        if function := vars(transport).get("_rvtee_substitutes", {}).get(name):
            return function(*args, **kwargs)
        return proceed(transport, *args, **kwargs)

    return Advice(Transport, name, dispatch)


def connection_of(transport: object) -> "Connection | None":
    """`None` for a server's transport, for one that started without rvtee, and for a test's mock of one."""
    connection: Connection | None = getattr(transport, "_rvtee", None)
    return connection if connection is not None and connection.transport is transport else None
