"""Runs properties over one connection's events. The same events give the same verdicts, live or replayed."""

from collections.abc import Iterable, Sequence
from math import inf
from typing import Any

from rvtee.monitors.automaton import Property
from rvtee.monitors.fact import Event, Fact
from rvtee.monitors.product import product_of
from rvtee.monitors.step import Turn, Turns, failure_message
from rvtee.monitors.verdict import Outcome, Verdict

PATH_KEPT = 8
LONGEST_JOURNAL = 64

Path = tuple[tuple[int | None, str], ...]


class Monitor:
    """Calls must not overlap. `deadline` is the time past which any event, even a clock's, is a violation."""

    __slots__ = ("_due", "_found", "_journal", "_node", "_paths", "_product", "_variables", "deadline")

    def __init__(self, properties: Iterable[Property]) -> None:
        self._product = product_of(tuple(properties))
        self._node = self._product.start
        self._variables: list[object] = [None] * len(self._product.properties)
        for index, make in self._product.makers:
            self._variables[index] = make()
        self._found: dict[int, Verdict] = {}
        # The states that each event entered. Few paths are ever asked for, so they are sorted out late.
        self._journal: list[Any] = []  # an event's id, then those states
        self._paths: dict[int, Path] = {}
        self._due: dict[int, float] = {}
        self.deadline = inf

    def step(self, id: int, timestamp: float, fact: Fact) -> Sequence[Verdict]:
        """Judge one event, and return the verdicts that it newly violates."""
        late = self._expire(id, timestamp, fact) if timestamp > self.deadline else ()
        try:
            run = self._node.plans[type(fact)][fact.msg].run
        except KeyError:
            run = self._product.plan(self._node, type(fact), fact.msg).run
        turns = run(self._variables, fact)
        return late + self._move(turns, id, timestamp, fact) if turns else late

    def run(self, events: Sequence[Event]) -> list[tuple[int, Verdict]]:
        """`step` for each event, without a call for each. Returns each verdict with its event's position."""
        found: list[tuple[int, Verdict]] = []
        variables = self._variables
        for event in events:
            fact = event.watch
            if event.timestamp > self.deadline:
                found += _placed(self._expire(event.id, event.timestamp, fact), event, events)
            try:
                run = self._node.plans[type(fact)][fact.msg].run
            except KeyError:
                run = self._product.plan(self._node, type(fact), fact.msg).run
            turns = run(variables, fact)
            if turns and (violated := self._move(turns, event.id, event.timestamp, fact)):
                found += _placed(violated, event, events)
        return found

    def verdicts(self, complete: bool = True) -> list[Verdict]:
        """Every verdict so far. Without `complete`, what a lost event could have changed is inconclusive."""
        verdicts = self._product.verdicts(self._node, complete).copy()
        for index, verdict in self._found.items():
            verdicts[index] = verdict
        return verdicts

    def path(self, number: int) -> Path:
        """The last few states of a property, each with the id of the event that led there."""
        self._sort_journal()
        for index, each in enumerate(self._product.properties):
            if each.number == number:
                return ((None, each.start), *self._paths.get(index, ()))[-PATH_KEPT:]
        raise KeyError(number)

    def _move(self, turns: Turns, id: int, timestamp: float, fact: Fact) -> tuple[Verdict, ...]:
        try:
            move = self._node.moves[turns]
        except KeyError:
            move = self._product.move(self._node, turns)
        self._node = move.target
        if move.entered:
            self._journal += id, move.entered
            if len(self._journal) > 2 * LONGEST_JOURNAL:
                self._sort_journal()
        for index, seconds in move.seconds_left:
            self._due[index] = timestamp + seconds
            self.deadline = min(self._due.values())
        return self._conclude(move.conclusions, id, fact) if move.conclusions else ()

    def _sort_journal(self) -> None:
        journal, self._journal = self._journal, []
        for id, entered in zip(journal[::2], journal[1::2], strict=True):
            for index, state in entered:
                self._paths[index] = (*self._paths.get(index, ())[1 - PATH_KEPT :], (id, state))

    def _conclude(self, turns: Turns, id: int, fact: Fact) -> tuple[Verdict, ...]:
        violated = []
        for turn in turns:
            each = self._product.properties[turn.index]
            message = self._message(turn, id, fact) or each.summary
            self._found[turn.index] = Verdict(each.number, each.name, each.level, turn.outcome, id, message)
            if turn.outcome is Outcome.VIOLATED:
                violated.append(self._found[turn.index])
        return tuple(violated)

    def _message(self, turn: Turn, id: int, fact: Fact) -> str:
        if turn.outcome is Outcome.INCONCLUSIVE:
            return f"event {id} leaves it undecided"
        message = turn.message
        try:
            return str(message(self._variables[turn.index], fact) if callable(message) else message)
        except Exception as error:
            return failure_message(error)

    def _expire(self, id: int, timestamp: float, fact: Fact) -> tuple[Verdict, ...]:
        if fact.precedes_deadlines:
            return ()
        turns = []
        for index in sorted(index for index, due in self._due.items() if timestamp > due):
            deadline = self._product.properties[index].deadlines[self._node.places[index][0]]
            turns.append(Turn(index, Outcome.VIOLATED, concludes=True, message=deadline.message))
        return self._move(tuple(turns), id, timestamp, fact)


def _placed(verdicts: Iterable[Verdict], event: Event, events: Sequence[Event]) -> list[tuple[int, Verdict]]:
    """A property is violated only once, so searching for the event costs less than counting them all."""
    position = next(position for position, each in enumerate(events) if each is event)
    return [(position, verdict) for verdict in verdicts]
