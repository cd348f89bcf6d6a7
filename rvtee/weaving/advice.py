"""Applies advice to Paramiko: to its classes through aspectlib, or to one connection's own objects."""

import functools
from collections.abc import Callable, Iterable
from types import MethodType, ModuleType
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import aspectlib
from paramiko import Transport

from rvtee.weaving import surface

Proceed = Callable[..., Any]
Advisor = Callable[..., Any]


# What undoes each weaving so far, oldest first.
undoings: list[Callable[[], None]] = []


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


def weave(advice: Iterable[Advice]) -> Callable[[], None]:
    """Weaves all of the advice or none, and returns what undoes it."""
    advice = list(advice)
    for item in advice:
        # aspectlib would pass over a missing one in silence.
        if not item.inherited and item.name not in vars(item.owner):
            raise surface.missing(item.owner, item.name)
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
    setattr(instance, name, MethodType(advisor, getattr(instance, name)))


# By the ids of the two parts, which the chain keeps alive. It is weak, as a part may be the program's code.
_chains: WeakValueDictionary[tuple[int, int], MethodType] = WeakValueDictionary()


def _without_instance(method: Proceed, _instance: object, /, *args: Any, **kwargs: Any) -> Any:
    return method(*args, **kwargs)


def weave_into(instance: object, name: str, advisor: Advisor) -> None:
    """The same for an advisor like those of `Advice`, which has no state and is given the object.

    Objects with the same advice share its chain, so a method costs each one binding however many advise it.
    """
    method = getattr(instance, name)
    is_bound = type(method) is MethodType and method.__self__ is instance
    proceed = method.__func__ if is_bound else MethodType(_without_instance, method)
    chain = _chains.setdefault((id(advisor), id(proceed)), MethodType(advisor, proceed))
    setattr(instance, name, MethodType(chain, instance))


def substitute(transport: Transport, name: str, function: Callable[..., object]) -> None:
    """Takes the place of Paramiko's own method for one transport. A subclass's override still runs."""
    vars(transport).setdefault("_rvtee_substitutes", {})[name] = function
    # Where there is none, this way outlives `uninstall()`.
    if getattr(type(transport), name) is getattr(Transport, name):
        setattr(transport, name, function)


def substitutable(name: str) -> Advice:
    def dispatch(proceed: Proceed, transport: Transport, *args: Any, **kwargs: Any) -> Any:
        if function := vars(transport).get("_rvtee_substitutes", {}).get(name):
            return function(*args, **kwargs)
        return proceed(transport, *args, **kwargs)

    return Advice(Transport, name, dispatch)
