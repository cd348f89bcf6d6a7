"""The product of some automata, built as far as events reach and shared by all their monitors.

A node is one place in every automaton. Its plan for a kind of event lists only the rules that can change
something there, so bulk data costs a handful of calls however many properties are loaded. Everything here is
a cache of pure functions: two threads that race compute the same entry.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from rvtee.monitors.automaton import Property, Rule
from rvtee.monitors.fact import Fact
from rvtee.monitors.verdict import Outcome, Verdict

MOST_PLANS = 20_000
CUT_SHORT = "the trace is cut short"

Place = tuple[str, Outcome]
# A call, the answer from it that changes nothing, the property's index, and the rule that any other answer is
# for. Where the step has no rule, the answer is a pair of a rule and its answer.
Step = tuple[Callable[[Any, Any], Any], bool | None, int, Rule | None]


class Node:
    __slots__ = ("moves", "places", "plans", "verdicts")

    def __init__(self, places: tuple[Place, ...]) -> None:
        self.places = places
        self.plans: dict[type[Fact], dict[int | None, tuple[Step, ...]]] = {}
        self.moves: dict[tuple[int, str, Outcome], Node] = {}
        self.verdicts: dict[bool, list[Verdict]] = {}


class Product:
    def __init__(self, properties: tuple[Property, ...]) -> None:
        self.properties = properties
        self.makers = [(index, each.variables) for index, each in enumerate(properties) if each.variables]
        self.start = Node(tuple((each.start, Outcome.UNEXERCISED) for each in properties))
        self._nodes = {self.start.places: self.start}
        self._steps: dict[tuple[type[Fact], int | None], dict[tuple[int, Place], Step | None]] = {}
        self._planned = 0

    def move(self, node: Node, index: int, state: str, outcome: Outcome) -> Node:
        target = node.moves.get((index, state, outcome))
        if target is None:
            places = (*node.places[:index], (state, outcome), *node.places[index + 1 :])
            target = node.moves[index, state, outcome] = self._nodes.setdefault(places, Node(places))
        return target

    def plan(self, node: Node, kind: type[Fact], number: int | None) -> tuple[Step, ...]:
        self._planned += 1
        if self._planned > MOST_PLANS:
            self._forget()
        self._nodes.setdefault(node.places, node)
        known = self._steps.setdefault((kind, number), {})
        steps = []
        for key in enumerate(node.places):
            if key not in known:
                known[key] = _step(self.properties[key[0]], *key, kind, number)
            if step := known[key]:
                steps.append(step)
        plan = node.plans.setdefault(kind, {})[number] = tuple(steps)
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

    def _forget(self) -> None:
        """Odd input can reach any number of nodes, and must not fill the memory."""
        nodes, self._nodes, self._steps, self._planned = self._nodes, {}, {}, 0
        for node in list(nodes.values()):
            node.plans, node.moves = {}, {}


@lru_cache(maxsize=16)
def product_of(properties: tuple[Property, ...]) -> Product:
    return Product(properties)


def _step(owner: Property, index: int, place: Place, kind: type[Fact], number: int | None) -> Step | None:
    state, outcome = place
    if outcome is Outcome.VIOLATED:
        return None
    choices: list[tuple[Rule, bool]] = []
    for rule in owner.rules:
        if rule.applies(state, kind, number):
            stays = rule.to is None or (rule.to == state and state not in owner.deadlines)
            choices.append((rule, stays and (rule.check is None or outcome is not Outcome.UNEXERCISED)))
            if rule.when is None:
                break
    while choices:
        rule, quiet = choices[-1]
        if not quiet or rule.do or rule.check not in (None, True):
            break
        choices.pop()
    if not choices:
        return None
    rule, quiet = choices[0]
    if quiet and rule.when is None:
        if callable(rule.check):
            return rule.check, True, index, rule
        if rule.do and rule.check is None:
            return rule.do, None, index, rule
    return _chooser(choices), True, index, None


def _chooser(choices: list[tuple[Rule, bool]]) -> Callable[[Any, Any], Any]:
    table = [(rule, rule.when, rule.do, rule.check, quiet) for rule, quiet in choices]

    def choose(variables: object, fact: Fact) -> object:
        for rule, when, do, check, quiet in table:
            if when is None or when(variables, fact):
                if do is not None:
                    do(variables, fact)
                answer = True if check is None else check(variables, fact) if callable(check) else check
                return True if quiet and answer is True else (rule, answer)
        return True

    return choose
