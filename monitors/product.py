"""The product of some automata, built as far as events reach and shared by all their monitors.

A node is one place in every automaton. Its plan for a kind of event lists only the rules that can change
something there, so bulk data costs a handful of calls however many properties are loaded. Everything here is
a cache of pure functions: two threads that race compute the same entry.
"""

from functools import lru_cache
from math import inf

import msgspec

from rvtee.monitors.automaton import Property
from rvtee.monitors.fact import Fact
from rvtee.monitors.plan import Plan
from rvtee.monitors.step import Place, Step, Turns, step_of
from rvtee.monitors.verdict import Outcome, Verdict

MOST_ENTRIES = 20_000
ENTRIES_A_PLAN = 10  # an unrolled plan takes that much more memory than a node
CUT_SHORT = "the trace is cut short"


class Node:
    __slots__ = ("moves", "places", "plans", "verdicts")

    def __init__(self, places: tuple[Place, ...]) -> None:
        self.places = places
        self.plans: dict[type[Fact], dict[int | None, Plan]] = {}
        self.moves: dict[Turns, Move] = {}
        self.verdicts: dict[bool, list[Verdict]] = {}


class Move(msgspec.Struct, frozen=True):
    """All that some turns do. Properties are given by index."""

    target: Node
    entered: tuple[tuple[int, str], ...]
    seconds_left: tuple[tuple[int, float], ...]
    conclusions: Turns


class Product:
    def __init__(self, properties: tuple[Property, ...]) -> None:
        self.properties = properties
        self.makers = [(index, each.variables) for index, each in enumerate(properties) if each.variables]
        self.start = Node(tuple((each.start, Outcome.UNEXERCISED) for each in properties))
        self._nodes = {self.start.places: self.start}
        self._steps: dict[tuple[type[Fact], int | None], dict[tuple[int, Place], Step | None]] = {}
        self._plans: dict[tuple[type[Fact], tuple[Step, ...]], Plan] = {}
        self._entries = 0

    def move(self, node: Node, turns: Turns) -> Move:
        self._count_entry(node)
        places, seconds_left = list(node.places), []
        for turn in turns:
            places[turn.index] = (turn.to or places[turn.index][0], turn.outcome)
            deadlines = self.properties[turn.index].deadlines
            if deadlines and (turn.to or turn.outcome is Outcome.VIOLATED):
                seconds_left.append((turn.index, deadlines[turn.to].seconds if turn.to in deadlines else inf))
        target = Node(tuple(places))
        move = node.moves[turns] = Move(
            self._nodes.setdefault(target.places, target),
            tuple([(turn.index, turn.to) for turn in turns if turn.to]),
            tuple(seconds_left),
            tuple([turn for turn in turns if turn.concludes]),
        )
        return move

    def plan(self, node: Node, kind: type[Fact], number: int | None) -> Plan:
        self._count_entry(node)
        known = self._steps.setdefault((kind, number), {})
        steps = []
        for key in enumerate(node.places):
            if key not in known:
                known[key] = self._step(*key, kind, number)
            if step := known[key]:
                steps.append(step)
        plan = self._plans.get((kind, tuple(steps)))
        if plan is None:
            self._entries += ENTRIES_A_PLAN
            plan = self._plans[kind, tuple(steps)] = Plan(tuple(steps))
        node.plans.setdefault(kind, {})[number] = plan
        return plan

    def verdicts(self, node: Node, complete: bool) -> list[Verdict]:
        """What a node says, short of the events and messages that only a monitor knows."""
        if complete not in node.verdicts:
            node.verdicts[complete] = [
                Verdict(each.number, each.name, each.level, outcome)
                if complete or each.is_final(state)
                else Verdict(each.number, each.name, each.level, Outcome.INCONCLUSIVE, None, CUT_SHORT)
                for each, (state, outcome) in zip(self.properties, node.places, strict=True)
            ]
        return node.verdicts[complete]

    def _step(self, index: int, place: Place, kind: type[Fact], number: int | None) -> Step | None:
        owner, (state, outcome) = self.properties[index], place
        if outcome is Outcome.VIOLATED:
            return None
        rules = [rule for rule in owner.rules if rule.applies(state, kind, number)]
        return step_of(owner, index, place, rules) if rules else None

    def _count_entry(self, node: Node) -> None:
        """Odd input can reach any number of nodes, and must not fill the memory."""
        self._entries += 1
        if self._entries > MOST_ENTRIES:
            nodes, self._nodes, self._steps, self._plans, self._entries = self._nodes, {}, {}, {}, 0
            for each in list(nodes.values()):
                each.plans, each.moves = {}, {}
        self._nodes.setdefault(node.places, node)


@lru_cache(maxsize=16)
def product_of(properties: tuple[Property, ...]) -> Product:
    return Product(properties)
