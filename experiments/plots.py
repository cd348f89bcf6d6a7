"""The pictures of docs/performance.md."""

from matplotlib.figure import Figure

from experiments.reading import (
    BULK,
    CLIENTS,
    CONFIGURATIONS,
    EXPERIMENTS,
    PAPER_CONFIGURATIONS,
    by_size,
    name_of,
    only_size,
    peak,
    rate,
    size_name,
)


def transfers(results, path):
    figure = Figure(figsize=(11, 4), layout="constrained")
    links = {
        "Loopback": ["down", "up", "get", "put"],
        "50 ms a round trip": ["far_down", "far_get", "far_put"],
    }
    for axes, (title, works) in zip(figure.subplots(1, 2, width_ratios=[4, 3]), links.items(), strict=True):
        for number, name in enumerate(CLIENTS):
            rates = [rate(run) if (run := only_size(results, work).get(name)) else 0 for work in works]
            places = [index + (number - 2) / 6 for index in range(len(works))]
            axes.bar(places, rates, 0.15, label=name_of(name) if title == "Loopback" else None)
        axes.set_xticks(range(len(works)), [BULK[work] for work in works])
        axes.set(title=title, ylabel="MB/s")
    figure.legend(loc="outside lower center", ncols=len(CLIENTS))
    figure.savefig(path, dpi=80)


def paper(results, path):
    figure = Figure(figsize=(11, 7), layout="constrained")
    for axes, (work, title) in zip(figure.subplots(2, 2).flat, EXPERIMENTS.items(), strict=True):
        sizes = by_size(results, work)
        for name in CONFIGURATIONS if sizes else ():
            points = {
                size_name(size): runs[name]["median"] * 1000 for size, runs in sizes.items() if name in runs
            }
            axes.plot(list(points), list(points.values()), marker="o", label=name_of(name))
        axes.set(title=title, ylabel="ms an operation", yscale="log")
        if sizes and not figure.legends:
            figure.legend(loc="outside lower center", ncols=len(CONFIGURATIONS))
    figure.savefig(path, dpi=80)


def memory(results, path):
    found = results["paper_memory"]
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    bars, course = figure.subplots(1, 2, sharey=True)
    for number, name in enumerate(PAPER_CONFIGURATIONS):
        places = [index + (number - 1.5) / 5 for index in range(len(found))]
        client, device = zip(*(peak(runs[name]) for runs in found.values()), strict=True)
        bars.bar(places, client, 0.18, color=f"C{number}", label=name_of(name))
        bars.bar(places, device, 0.18, client, color=f"C{number}", alpha=0.45)
        if run := found.get("http", {}).get(name):
            batch = run["operations"] // len(run["peaks"])
            done = range(batch, run["operations"] + 1, batch)
            course.plot(done, list(map(sum, run["peaks"])), color=f"C{number}")
            course.set(title=f"D: client and device, requests of {size_name(run['size'])}", xlabel="requests")
    labels = [f"{EXPERIMENTS[work][0]}: {size_name(runs['both']['size'])}" for work, runs in found.items()]
    bars.set_xticks(range(len(found)), labels)
    bars.set(title="Peak of the client, and above it of the device", ylabel="resident MB")
    bars.set_ylim(0, 1.1 * max(sum(peak(run)) for runs in found.values() for run in runs.values()))
    figure.legend(loc="outside lower center", ncols=len(PAPER_CONFIGURATIONS))
    figure.savefig(path, dpi=80)
