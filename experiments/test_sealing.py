"""What seal=1 costs a bulk transfer and a connection."""

import pytest

from experiments.test_peers import BULK, ROUNDS, ratio_in_pairs
from rvtee.monitors.folder import SEALED


def cost(bench, work, size):
    with bench.workers(["sealed", "both"], size) as workers:
        ratio = ratio_in_pairs(list(workers.values()), [(work, size)] * 2, 4 * ROUNDS)
        assert list(workers["sealed"].traces.glob(f"*{SEALED}.jsonl"))
    bench.results.setdefault("seal_cost", {})[work] = ratio
    bench.advance("seals", 1)


@pytest.mark.parametrize("work", ["down", "up", "get", "put"])
def test_bulk_with_seals(bench, work):
    cost(bench, work, BULK)


def test_connect_with_seals(bench):
    cost(bench, "connect", 0)
