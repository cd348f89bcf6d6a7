"""Runs properties over one connection's events. The same events give the same verdicts, live or replayed."""

from collections.abc import Iterable, Sequence
from itertools import repeat
from math import inf
from typing import Any

from rvtee.monitors.automaton import Property, Rule
from rvtee.monitors.fact import Event, Fact
from rvtee.monitors.product import product_of
from rvtee.monitors.verdict import Outcome, Verdict

PATH_KEPT = 8
HELD, VIOLATED, UNEXERCISED, INCONCLUSIVE = Outcome

Path = tuple[tuple[int | None, str], ...]


class Monitor:
    """Calls must not overlap. `deadline` is the time past which any event, even a clock's, is a violation."""

    __slots__ = ("_due", "_found", "_node", "_paths", "_product", "_variables", "deadline")

    def __init__(self, properties: Iterable[Property]) -> None:
        self._product = product_of(tuple(properties))
        self._node = self._product.start
        self._variables: list[object] = [None] * len(self._product.properties)
        for index, make in self._product.makers:
            self._variables[index] = make()
        self._found: dict[int, Verdict] = {}
        self._paths: dict[int, Path] = {}
        self._due: dict[int, float] = {}
        self.deadline = inf

    def step(self, id: int, timestamp: float, fact: Fact) -> Sequence[Verdict]:
        """Judge one event, and return the verdicts that it newly violates."""
        found = self.run((Event(id, timestamp, fact),))
        return [verdict for _, verdict in found] if found else ()

    def run(self, events: Iterable[Event]) -> list[tuple[int, Verdict]]:
        """Judge some events, and return each newly violated verdict with its event's position."""
        found: list[tuple[int, Verdict]] = []
        variables = self._variables
        position = -1
        for event in events:
            position += 1  # cheaper than enumerate for the single event of a live step
            if event.timestamp > self.deadline:
                found += zip(repeat(position), self._expire(event))
            fact = event.watch
            try:
                plan = self._node.plans[type(fact)][getattr(fact, "msg", None)]
            except KeyError:
                plan = self._product.plan(self._node, type(fact), getattr(fact, "msg", None))
            for call, quiet, index, rule in plan:
                try:
                    answer = call(variables[index], fact)
                    if answer is not quiet and (verdict := self._take(index, rule, answer, event)):
                        found.append((position, verdict))
                except Exception as error:
                    # A broken property protects nobody, so it fails closed.
                    message = f"the property itself failed with {type(error).__name__}: {error}"
                    found.append((position, self._conclude(index, VIOLATED, event.id, message)))
        return found

    def verdicts(self, complete: bool = True) -> list[Verdict]:
        """Every verdict so far. Without `complete`, what a lost event could have changed is inconclusive."""
        verdicts = self._product.verdicts(self._node, complete).copy()
        for index, verdict in self._found.items():
            verdicts[index] = verdict
        return verdicts

    def path(self, number: int) -> Path:
        """The last few states of a property, each with the id of the event that led there."""
        for index, each in enumerate(self._product.properties):
            if each.number == number:
                return ((None, each.start), *self._paths.get(index, ()))[-PATH_KEPT:]
        raise KeyError(number)

    def _take(self, index: int, rule: Rule | None, answer: Any, event: Event) -> Verdict | None:
        id, timestamp, fact = event.id, event.timestamp, event.watch
        if rule is None:
            rule, answer = answer
        elif rule.check is None:
            return None  # an update that happened to return something
        state, outcome = self._node.places[index]
        if answer is None:
            if outcome is not INCONCLUSIVE:
                outcome = INCONCLUSIVE
                self._conclude(index, outcome, id, f"event {id} leaves it undecided")
        elif not answer:
            message = rule.message(self._variables[index], fact) if callable(rule.message) else rule.message
            return self._conclude(index, VIOLATED, id, str(message))
        elif outcome is UNEXERCISED and rule.check is not None:
            outcome = HELD
        if rule.to is not None:
            state = rule.to
            self._paths[index] = (*self._paths.get(index, ())[1 - PATH_KEPT :], (id, state))
            if deadlines := self._product.properties[index].deadlines:
                self._set_due(index, timestamp + deadlines[state].seconds if state in deadlines else inf)
        self._node = self._product.move(self._node, index, state, outcome)
        return None

    def _conclude(self, index: int, outcome: Outcome, id: int, message: str) -> Verdict:
        each = self._product.properties[index]
        verdict = Verdict(each.number, each.name, each.level, outcome, id, message or each.summary)
        self._found[index] = verdict
        self._node = self._product.move(self._node, index, self._node.places[index][0], outcome)
        if outcome is VIOLATED and index in self._due:
            self._set_due(index, inf)
        return verdict

    def _set_due(self, index: int, due: float) -> None:
        self._due[index] = due
        self.deadline = min(self._due.values())

    def _expire(self, event: Event) -> list[Verdict]:
        late = sorted(index for index, due in self._due.items() if event.timestamp > due)
        properties, places = self._product.properties, self._node.places
        return [
            self._conclude(index, VIOLATED, event.id, properties[index].deadlines[places[index][0]].message)
            for index in late
        ]
