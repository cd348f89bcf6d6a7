"""Who wants to hear of each connection of this process. Importing this loads nothing else."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rvtee.evidence import Recorder

on_connection: list[Callable[["Recorder"], None]] = []
