"""The base of every event vocabulary."""

from typing import ClassVar

import msgspec


class Fact(msgspec.Struct, omit_defaults=True, gc=False):
    """What one event observed: the `watch` of a trace line.

    A subclass names its line's `what` and `when`. `None` in a field means that it could not be observed.
    """

    what: ClassVar[str]
    when: ClassVar[str] = "AFTER"


class Event(msgspec.Struct, gc=False):
    id: int
    timestamp: float
    watch: Fact
