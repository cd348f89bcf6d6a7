"""What a property says of a connection."""

from enum import StrEnum

import msgspec


class Outcome(StrEnum):
    HELD = "held"
    VIOLATED = "violated"
    UNEXERCISED = "unexercised"  # nothing happened that the property could judge
    INCONCLUSIVE = "inconclusive"  # the evidence is cut short, or lacks a fact


class Verdict(msgspec.Struct, frozen=True):
    """`event` is the id of the violating event, or of the first that lacked a fact."""

    property: int
    name: str
    level: str
    verdict: Outcome
    event: int | None = None
    message: str = ""
    waived: bool = False
