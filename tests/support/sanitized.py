"""A pytest plugin for `make sanitize`: pysecube takes its library and its device from that build."""

import os
from pathlib import Path

import pysecube._link

BUILD = Path(__file__).parents[2] / "build/sanitize"


def _native_file(name):
    return str(next(BUILD.rglob(name)))


pysecube._link.native_file = _native_file
# Only this process loads the library. The programs that it starts need no sanitizer, or bring their own.
del os.environ["LD_PRELOAD"]
