"""A controller's load: hundreds of connections in one process, and transfers side by side."""

import statistics
from collections import Counter

from experiments import content
from experiments.harness import FULL

CLIENTS = ["stock", "asyncssh", "ssh2-python", "both"]
CONNECTIONS, STEP = (300, 20) if FULL else (4, 2)
IDLE_SECONDS = 5 if FULL else 0.2


def test_hundreds_of_connections(bench):
    """The first connection is left out, as it imports code and starts the device."""
    with bench.workers(CLIENTS, 1024) as workers:
        rows = {}
        for name, worker in workers.items():
            worker.do("hold", 1)
            rows[name] = {"cpu": 0, "memory": -sum(worker.memory())}
        for count in range(STEP, CONNECTIONS + 1, STEP):
            # Only in its own turns, as stock Paramiko polls through those of the others.
            for name, worker in workers.items():
                before = worker.cpu_seconds()
                worker.do("hold", 1 + count)
                rows[name]["cpu"] += (worker.cpu_seconds() - before) / CONNECTIONS
            bench.advance("connections", STEP / CONNECTIONS)
        for name, worker in workers.items():
            row = rows[name]
            row["memory"] = (row["memory"] + sum(worker.memory())) / CONNECTIONS
        for name, worker in workers.items():
            before = worker.cpu_seconds()
            (seconds,) = worker.do("idle", IDLE_SECONDS)
            rows[name]["idle"] = (worker.cpu_seconds() - before) / seconds
    bench.results["many"] = {"connections": CONNECTIONS, "clients": rows}


def test_ten_times_the_connections(bench):
    """After each tenth of the many, a new process makes the few, which cancels the machine's drift."""
    few = 100 if FULL else 1

    def cost(worker, count):
        before, (seconds,) = worker.cpu_seconds(), worker.do("hold", 1 + count)
        return Counter(time=seconds, cpu=worker.cpu_seconds() - before)

    large, small = Counter(), Counter()
    with bench.workers(["both"], 1024) as growing:
        growing["both"].do("hold", 1)
        for tenth in range(1, 11):
            large += cost(growing["both"], tenth * few)
            with bench.workers(["both"], 0) as new:
                new["both"].do("hold", 1)
                small += cost(new["both"], few)
    bench.results["connections_tenfold"] = {
        "few": few,
        **{key: 10 * large[key] / small[key] for key in large},
    }
    bench.advance("connections", 1)


def test_eight_transfers_at_once(bench, folder):
    size = (64 if FULL else 1) << 20
    content.write(folder / str(size), size)
    ratios = {"both": [], "tuned stock": []}
    with bench.workers(ratios, 1024) as workers:
        for worker in workers.values():
            worker.do("down_at_once", (8, size))
        for _ in range(9 if FULL else 1):
            for name, worker in workers.items():
                eight, one = (worker.do("down_at_once", (count, size))[0] for count in (8, 1))
                ratios[name].append(eight / one)
    (folder / str(size)).unlink()
    bench.results["eight_at_once"] = {name: statistics.median(each) for name, each in ratios.items()}
    bench.advance("transfers", 1)
