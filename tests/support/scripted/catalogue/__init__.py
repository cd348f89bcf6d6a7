"""Ordinary and faulty server behaviours, each with what OpenSSH does and what rvtee must do."""

from tests.support.scripted.catalogue import (
    channels,
    endings,
    exchanges,
    framing,
    greetings,
    messages,
    rekeys,
)

GROUPS = [module.cases for module in (greetings, exchanges, rekeys, framing, messages, channels, endings)]
CASES = {case.name: case for group in GROUPS for case in group}
assert len(CASES) == sum(map(len, GROUPS)), "two cases have one name"
