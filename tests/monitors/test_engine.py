from functools import partial
from math import inf

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rvtee.monitors import (
    Monitor,
    Property,
    PropertyFileError,
    after,
    allow,
    forbid,
    load_properties,
    on,
    plan,
    product,
    require,
)
from rvtee.monitors.fact import Fact
from tests.support.conversation import Conversation

pytestmark = pytest.mark.usefixtures("either_form_of_plan")


class Knock(Fact):
    msg: int
    polite: bool | None = True


def make(*rules, **options):
    return Property(100, "door", summary="The door is treated well.", rules=rules, **options)


DOOR = make(
    on(Knock, 1, to="open"),
    allow(Knock, 2, at="open", to="shut"),
    on(Knock, 5, at="shut", when=lambda _, e: not e.polite, to="bolted"),
    require(
        Knock, (3, 5), at=("shut", "open"), check=lambda _, e: e.polite, message=lambda _, e: f"rude {e.msg}"
    ),
    forbid(Knock, 4, at="open"),
    after(10, at="open", message="left open"),
    start="shut",
)


def run(*facts, door=DOOR):
    monitor = Monitor([door])
    for id, fact in enumerate(facts):
        monitor.step(id, 0.0, fact)
    return monitor


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ([Knock(1), Knock(9)], ("unexercised", None)),
        ([Knock(1), Knock(2)], ("held", None)),
        ([Knock(3), Knock(3, None), Knock(3)], ("inconclusive", 1)),
        ([Knock(3, None), Knock(3, False), Knock(3)], ("violated", 1)),
    ],
)
def test_the_four_verdicts(facts, expected):
    [verdict] = run(*facts).verdicts()
    assert (verdict.verdict, verdict.event) == expected


def test_a_violation_is_returned_once_and_defaults_to_the_summary():
    monitor = run(Knock(1))
    assert [v.message for v in monitor.step(7, 0.0, Knock(4))] == [DOOR.summary]
    assert not monitor.step(8, 0.0, Knock(4))
    assert monitor.deadline == inf
    assert monitor.path(100) == ((None, "shut"), (0, "open"))


def test_a_deadline_restarts_on_entry_and_fires_only_once_passed():
    monitor = run(Knock(1))
    monitor.step(1, 5.0, Knock(1))
    assert monitor.deadline == 15
    assert not monitor.step(2, 15.0, Knock(9))
    assert [(v.event, v.message) for v in monitor.step(3, 15.1, Knock(2))] == [(3, "left open")]


def test_cut_short_evidence_leaves_only_settled_verdicts():
    c = Conversation().login().send(4)
    cut = c.verdicts(complete=False)
    assert [cut[n].verdict for n in (2, 6, 16)] == ["held", "violated", "inconclusive"]
    assert c.verdicts()[16].verdict == "held"


def test_a_property_that_raises_is_violated_and_spares_the_others():
    broken = Property(101, "broken", summary="", rules=[require(Knock, check=lambda v, e: 1 / 0)])
    found = Monitor([broken, DOOR]).step(0, 0.0, Knock(3, False))
    assert [v.name for v in found] == ["broken", "door"]
    assert "ZeroDivisionError" in found[0].message


@pytest.mark.parametrize("part", ["when", "message"])
def test_a_guard_or_a_message_that_raises_is_a_violation_too(part):
    [verdict] = run(Knock(1), door=make(forbid(Knock, **{part: lambda v, e: 1 / 0}))).verdicts()
    assert (verdict.verdict, "ZeroDivisionError" in verdict.message) == ("violated", True)


def test_any_callable_can_be_a_check():
    limit = 2
    checks = [
        lambda v, e, *, most=limit: e.msg <= most,
        lambda v, e, least=0: least < e.msg <= limit,
        partial(lambda most, v, e: e.msg <= most, limit),
    ]
    for check in checks:
        assert run(Knock(1), Knock(3), door=make(require(Knock, check=check))).verdicts()[0].event == 1


def test_a_long_path_keeps_its_last_states():
    monitor = run(*[Knock(1), Knock(2)] * 100)
    assert monitor.path(100) == tuple((id, "shut" if id % 2 else "open") for id in range(192, 200))


def test_a_plan_that_is_unrolled_in_mid_connection_judges_each_event_once(monkeypatch):
    monkeypatch.setattr(plan, "USES_BEFORE_UNROLLING", 3)
    counted = make(require(Knock, check=lambda seen, e: seen.append(e) or len(seen) < 10), variables=list)
    assert run(*[Knock(1)] * 20, door=counted).verdicts()[0].event == 9


def test_monitors_share_no_variables():
    once = make(require(Knock, check=lambda seen, e: seen.append(e) or len(seen) < 2), variables=list)
    assert [run(Knock(1), door=once).verdicts()[0].verdict for _ in range(2)] == ["held", "held"]


def by_the_table(facts):
    """The meaning of a property, with none of the engine's short cuts."""
    state, outcome = DOOR.start, "unexercised"
    for fact in facts:
        fitting = (
            r for r in DOOR.rules if r.applies(state, Knock, fact.msg) and (not r.when or r.when(None, fact))
        )
        if rule := next(fitting, None):
            answer = rule.check(None, fact) if callable(rule.check) else rule.check
            if answer is False:
                return "violated"
            if rule.check is not None and outcome != "inconclusive":
                outcome = "held" if answer else "inconclusive"
            state = rule.to or state
    return outcome


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.builds(Knock, st.integers(1, 6), st.sampled_from([True, True, None, False])), max_size=10))
def test_the_cached_plans_agree_with_the_table(facts):
    assert run(*facts).verdicts()[0].verdict == by_the_table(facts)


def test_dropping_the_cache_in_mid_connection_changes_nothing(monkeypatch):
    c = Conversation().whole().send(4)
    expected = c.verdicts()
    monkeypatch.setattr(product, "MOST_ENTRIES", 3)
    product.product_of.cache_clear()
    assert c.verdicts() == expected


@pytest.mark.parametrize(
    ("rules", "options", "complaint"),
    [
        ([forbid(Knock, at="opne")], {}, "no rule leads to the state 'opne'"),
        ([forbid(Knock)], {"level": "fatal"}, "warning, error"),
        ([on(Knock)], {}, "nothing can violate it"),
        ([forbid(Fact, 3)], {}, "no message number"),
        ([forbid(Knock, "KEXINIT")], {}, "by number"),
        ([forbid(str)], {}, "not an event class"),
        ([print], {}, "rules come from"),
        ([after(1, at="watching")], {}, "start state"),
    ],
)
def test_a_rule_that_could_never_fire_is_refused(rules, options, complaint):
    with pytest.raises(ValueError, match=complaint):
        make(*rules, **options)


def source(number=100, name="mine"):
    return (
        "from rvtee.monitors import *\nfrom rvtee.properties import CATALOGUE, events\n"
        f"P = Property({number}, {name!r}, summary='', rules=[forbid(events.Clock)])\nALL = [P]\n"
    )


def test_a_file_gives_each_of_its_own_properties_once(tmp_path):
    (path := tmp_path / "mine.py").write_text(source(), encoding="utf-8-sig")
    loaded = load_properties(path)
    assert [each.name for each in loaded] == ["mine"]
    with pytest.raises(PropertyFileError, match="clashes"):
        load_properties(path, taken=loaded)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (None, "No such file"),
        ("x = 1\n", "no Property"),
        ("\nx = (\n", r"mine.py:2: SyntaxError"),
        ("\n\nraise SystemExit\n", r"mine.py:3: SystemExit"),
        (source(number=36), "start at 100"),
        (source(name="debug-off"), "clashes with 6"),
    ],
)
def test_a_bad_file_is_a_clear_error(tmp_path, text, complaint):
    path = tmp_path / "mine.py"
    if text is not None:
        path.write_text(text)
    with pytest.raises(PropertyFileError, match=complaint):
        load_properties(path)
