"""How long attestation takes, beside a plain HMAC of as many bytes. Run with `pytest -s` to see the figures.

A time is the verifier's, from making the request to the checked and parsed report. The default size only
shows that the benchmark runs. EXPERIMENT_SIZE=full measures, and asserts the ratio.
"""

import hmac
import os
import time
from contextlib import ExitStack
from statistics import median

import pytest

from rvtee.attestation.verifier import Kind, Range
from tests.support.attestation import Site, evaluate
from tests.support.device_service import public_socket_path

FULL = os.environ.get("EXPERIMENT_SIZE") == "full"
MEGABYTES = (1, 2, 5, 10, 20, 50, 100) if FULL else (1, 2)
PROCESSES = (1, 2, 4, 8, 16, 32) if FULL else (1, 2)
ROUNDS = 15 if FULL else 1
MOST_RATIO = 1.5


@pytest.fixture
def site(tmp_path):
    with public_socket_path() as path, (site := Site(path, tmp_path)).serving():
        yield site


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def compare(label, attest):
    """Prints one row, and returns its ratio. The HMAC covers as many bytes as the reports do."""
    sizes = [sum(entry.size for entry in report if entry.kind is not Kind.PROCESS) for report in attest()]
    plain = memoryview(b"\1" * max(sizes))

    def baseline():
        return [hmac.digest(bytes(32), plain[:size], "sha256") for size in sizes]

    ours, theirs = map(median, zip(*[(timed(attest), timed(baseline)) for _ in range(ROUNDS)], strict=True))
    print(
        f"\n{label:>13}: {sum(sizes) / 1e6:6.1f} MB in all, {ours * 1e3:7.1f} ms, "
        f"HMAC {theirs * 1e3:7.1f} ms, ratio {ours / theirs:.2f}",
        end="",
    )
    return ours / theirs


def test_time_against_size(site):
    with site.target() as target:
        start = evaluate(target, f"allocate({max(MEGABYTES) * 10**6})")
        spans = {f"{size} MB range": Range(start, size * 10**6) for size in MEGABYTES}
        ratios = [
            compare(label, lambda span=span: [site.verifier.measure(target.pid, span)])
            for label, span in spans.items()
        ]
    assert not FULL or max(ratios) <= MOST_RATIO


def test_time_against_processes(site):
    ratios, targets = [], []
    with ExitStack() as stack:
        for count in PROCESSES:
            targets.extend(stack.enter_context(site.target()).pid for _ in range(count - len(targets)))
            assert site.verifier.processes() == sorted(targets)
            ratios.append(compare(f"{count} processes", lambda: [*map(site.verifier.measure, targets)]))
    assert not FULL or max(ratios) <= MOST_RATIO
