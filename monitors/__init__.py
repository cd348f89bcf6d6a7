"""Automata as data, verdicts and trace files.

A property of your own is a `Property` made of `on`, `allow`, `require`, `forbid` and `after` rules.
"""

from rvtee.monitors.automaton import Property, after, allow, forbid, on, require
from rvtee.monitors.engine import Monitor
from rvtee.monitors.loading import PropertyFileError, load_properties
from rvtee.monitors.verdict import Outcome, Verdict

__all__ = [
    "Monitor",
    "Outcome",
    "Property",
    "PropertyFileError",
    "Verdict",
    "after",
    "allow",
    "forbid",
    "load_properties",
    "on",
    "require",
]
