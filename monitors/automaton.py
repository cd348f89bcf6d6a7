"""A property is a table of rules. Live checks, replay and diagrams all read that one table.

For each event a property takes the first rule whose state, kind, message number and guard fit, and ignores
the event if none does. Every function in a rule is called with the property's variables and the fact.
"""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, TypeVar

import msgspec

from rvtee.monitors.fact import Fact

F = TypeVar("F", bound=Fact)
Numbers = int | Iterable[int] | None
States = str | Iterable[str] | None
LEVELS = ("warning", "error")


class Rule(msgspec.Struct, frozen=True):
    """One transition. `check` is a function, a constant answer, or `None` where the rule judges nothing."""

    kind: type[Fact]
    numbers: frozenset[int] | None
    at: tuple[str, ...] | None
    to: str | None
    when: Callable[[Any, Any], object] | None
    do: Callable[[Any, Any], object] | None = None
    check: Callable[[Any, Any], object] | bool | None = None
    message: str | Callable[[Any, Any], str] = ""

    def applies(self, state: str, kind: type[Fact], number: int | None) -> bool:
        return (
            issubclass(kind, self.kind)
            and (self.at is None or state in self.at)
            and (self.numbers is None or number in self.numbers)
        )


class Deadline(msgspec.Struct, frozen=True):
    """Staying in a state too long is a violation."""

    seconds: float
    at: str
    message: str


def _numbers(given: Numbers) -> frozenset[int] | None:
    if given is None:
        return None
    return frozenset((given,) if isinstance(given, int) else given)


def _states(given: States) -> tuple[str, ...] | None:
    if given is None:
        return None
    return (given,) if isinstance(given, str) else tuple(given)


def on(
    kind: type[F],
    msg: Numbers = None,
    *,
    at: States = None,
    when: Callable[[Any, F], object] | None = None,
    do: Callable[[Any, F], object] | None = None,
    to: str | None = None,
) -> Rule:
    """Take note of an event without judging it: `do` updates the variables and `to` changes the state."""
    return Rule(kind, _numbers(msg), _states(at), to, when, do)


def allow(
    kind: type[F],
    msg: Numbers = None,
    *,
    at: States = None,
    when: Callable[[Any, F], object] | None = None,
    do: Callable[[Any, F], object] | None = None,
    to: str | None = None,
) -> Rule:
    """Like `on`, for an event that shows the property holding."""
    return Rule(kind, _numbers(msg), _states(at), to, when, do, True)


def require(
    kind: type[F],
    msg: Numbers = None,
    *,
    check: Callable[[Any, F], bool | None],
    message: str | Callable[[Any, F], str] = "",
    at: States = None,
    when: Callable[[Any, F], object] | None = None,
    to: str | None = None,
) -> Rule:
    """Judge an event: `check` answers true, false or `None` for unknown, and may update the variables."""
    return Rule(kind, _numbers(msg), _states(at), to, when, None, check, message)


def forbid(
    kind: type[F],
    msg: Numbers = None,
    *,
    message: str | Callable[[Any, F], str] = "",
    at: States = None,
    when: Callable[[Any, F], object] | None = None,
) -> Rule:
    """An event that violates the property."""
    return Rule(kind, _numbers(msg), _states(at), None, when, None, False, message)


def after(seconds: float, *, at: str, message: str = "") -> Deadline:
    """More than `seconds` in a state violates the property. Each rule that goes `to` it restarts the time."""
    return Deadline(seconds, at, message)


class Property:
    """An automaton and its description. `variables` makes each connection's own memory."""

    built_in: ClassVar[tuple["Property", ...]] = ()  # set by the catalogue, whose names are reserved

    def __init__(
        self,
        number: int,
        name: str,
        *,
        summary: str,
        rules: Iterable[Rule | Deadline],
        level: str = "warning",
        source: str = "",
        advice: str = "",
        start: str = "watching",
        variables: Callable[[], object] | None = None,
    ) -> None:
        table = tuple(rules)
        self.number = number
        self.name = name
        self.summary = summary
        self.level = level
        self.source = source
        self.advice = advice
        self.start = start
        self.variables = variables
        self.rules = tuple(rule for rule in table if isinstance(rule, Rule))
        self.deadlines = {rule.at: rule for rule in table if isinstance(rule, Deadline)}
        self.states = tuple(dict.fromkeys([start, *(rule.to for rule in self.rules if rule.to)]))
        problem = self._problem(len(table))
        if problem:
            raise ValueError(f"property {number} ({name}): {problem}")

    def _problem(self, given: int) -> str | None:
        """A slip here would make a rule that never fires, and so a property that always holds."""
        if type(self.number) is not int or not isinstance(self.name, str) or not self.name:
            return "it needs a whole number and a name"
        if self.level not in LEVELS:
            return f"the level is {self.level!r}, and must be one of {', '.join(LEVELS)}"
        if given != len(self.rules) + len(self.deadlines):
            return "rules come from on, allow, require, forbid and after, with one deadline a state at most"
        if not self.deadlines and all(rule.check in (None, True) for rule in self.rules):
            return "nothing can violate it: add a require, forbid or after rule"
        if self.start in self.deadlines:
            return "the start state cannot have a deadline: enter another state on the first event"
        for rule in self.rules:
            if not (isinstance(rule.kind, type) and issubclass(rule.kind, Fact)):
                return f"{rule.kind!r} is not an event class"
            if rule.numbers is not None and "msg" not in rule.kind.__struct_fields__:
                return f"{rule.kind.__name__} has no message number"
            if rule.numbers is not None and not all(isinstance(number, int) for number in rule.numbers):
                return "messages are given by number"
        for state in (*self.deadlines, *(state for rule in self.rules for state in rule.at or ())):
            if state not in self.states:
                return f"no rule leads to the state {state!r}"
        return None

    def is_final(self, state: str) -> bool:
        """Whether no further event can change the verdict."""
        return state not in self.deadlines and not any(
            rule.at is None or state in rule.at for rule in self.rules
        )

    def __repr__(self) -> str:
        return f"<Property {self.number} {self.name}>"
