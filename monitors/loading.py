"""Loads a user's properties from a Python file, which runs with the user's own rights."""

import os
import sys
from collections.abc import Iterable
from types import ModuleType

from rvtee.monitors.automaton import Property

FIRST_USER_NUMBER = 100


class PropertyFileError(ValueError):
    """A property file cannot be used."""


def load_properties(path: str | os.PathLike[str], taken: Iterable[Property] = ()) -> tuple[Property, ...]:
    """The properties that a file defines at its top level. None may share a number or name with `taken`."""
    return properties_in(*read_source(path), taken)


def read_source(path: str | os.PathLike[str]) -> tuple[str, bytes]:
    name = os.path.expanduser(path)
    try:
        with open(name, "rb") as file:
            return name, file.read()
    except OSError as error:
        raise PropertyFileError(f"{name}: {error.strerror}") from error


def properties_in(name: str, source: bytes, taken: Iterable[Property] = ()) -> tuple[Property, ...]:
    found: list[Property] = []
    for value in vars(_run(name, source)).values():
        for each in value if isinstance(value, list | tuple) else (value,):
            if isinstance(each, Property) and each not in found and each not in Property.built_in:
                found.append(each)
    if not found:
        raise PropertyFileError(f"{name}: it assigns no Property to a name at its top level")
    others = [*Property.built_in, *taken]
    for each in found:
        if each.number < FIRST_USER_NUMBER:
            raise PropertyFileError(
                f"{name}: {each.name} has the number {each.number}; your own start at {FIRST_USER_NUMBER}"
            )
        for other in others:
            if each.number == other.number or each.name == other.name:
                raise PropertyFileError(
                    f"{name}: property {each.number} ({each.name}) clashes with {other.number} ({other.name})"
                )
        try:
            if each.variables:
                each.variables()
        except Exception as error:
            raise PropertyFileError(f"{name}: the variables of {each.name} fail: {error!r}") from error
        others.append(each)
    return tuple(found)


def _run(name: str, source: bytes) -> ModuleType:
    module = ModuleType(f"<properties of {name}>")
    module.__file__ = name
    sys.modules[module.__name__] = module  # dataclasses look their module up
    try:
        exec(compile(source, name, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        line = error.lineno if isinstance(error, SyntaxError) else None
        frame = error.__traceback__
        while frame:
            if frame.tb_frame.f_code.co_filename == name:
                line = frame.tb_lineno
            frame = frame.tb_next
        raise PropertyFileError(f"{name}:{line or 1}: {type(error).__name__}: {error}") from error
    return module
