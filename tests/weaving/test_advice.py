"""Advice on one object's methods."""

import gc
import weakref

import pytest

from rvtee.weaving.advice import weave_into


class Base:
    def greet(self, name):
        return f"base {name}"


class Derived(Base):
    def greet(self, name):
        return f"derived {super().greet(name)}"


def inner(proceed, instance, name):
    return f"inner({proceed(instance, name)})"


def outer(proceed, instance, name):
    return f"outer({proceed(instance, name)})"


def advised(instance):
    for advisor in (inner, outer):
        weave_into(instance, "greet", advisor)
    return instance


def test_the_last_advice_is_outermost_and_other_objects_have_none():
    assert advised(Base()).greet(name="you") == "outer(inner(base you))"
    assert advised(Derived()).greet("you") == "outer(inner(derived base you))"
    assert Base().greet("you") == "base you"


def test_objects_share_a_chain():
    first, second = advised(Base()), advised(Base())
    assert first.greet.__func__ is second.greet.__func__


@pytest.mark.parametrize(
    "replace",
    [
        lambda instance: lambda name: instance and f"own {name}",
        lambda instance: (lambda self, name: instance and f"own {name}").__get__(instance),
    ],
    ids=["a function", "a bound method"],
)
def test_an_objects_own_replacement_runs_and_does_not_keep_it_alive(replace):
    instance = Base()
    instance.greet = replace(instance)
    assert advised(instance).greet("you") == "outer(inner(own you))"
    reference = weakref.ref(instance)
    del instance
    gc.collect()
    assert reference() is None
