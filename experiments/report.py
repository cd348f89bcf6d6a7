"""Tables from raw results: `python -m experiments.report RAW.json` renews the docs' figures."""

import json
import sys
from pathlib import Path

from experiments import plots
from experiments.reading import (
    BULK,
    CLIENTS,
    EXPERIMENTS,
    PAPER_CONFIGURATIONS,
    PEERS,
    by_size,
    name_of,
    only_size,
    peak,
    rate,
    size_name,
)

# Milliseconds without and with their whole system, from Curmi, Colombo and Vella.
PAPER = {
    ("command", "128 B"): (6.9, 60.2),
    ("command", "1 KB"): (7.3, 59.6),
    ("command", "500 KB"): (23.3, 1169),
    ("command", "1 MB"): "deadlock",
    ("scp", "128 B"): (12.2, 108),
    ("scp", "1 KB"): (33.0, 95.2),
    ("scp", "1 MB"): (13.3, 2426),
    ("logs", "128 B"): (5.0, 34.0),
    ("logs", "1 KB"): (5.1, 36.3),
    ("logs", "1 MB"): (33.9, 2485),
    ("logs", "1 GB"): "failed",
    ("http", "32 KB"): (708, 1839),
    ("http", "1.73 MB"): (1127, 2312),
    ("http", "18.2 MB"): "failed",
}


def ms(seconds):
    return f"{seconds * 1000:.3g}" if seconds < 0.1 else f"{seconds * 1000:.0f}"


def table(header, rows):
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, ["---"] * len(header), *rows)]
    return "\n".join([*lines, ""])


def transfers(results):
    rows = []
    for work, label in BULK.items():
        if runs := only_size(results, work):
            rates = {name: rate(run) for name, run in runs.items()}
            best = max((rates[name] for name in PEERS if name in rates), default=None)
            rows.append(
                [
                    "50 ms" if work.startswith("far_") else "Loopback",
                    label,
                    *(f"{rates[name]:.0f}" if name in rates else "" for name in CLIENTS),
                    f"{rates['both'] / rates['stock']:.2f}",
                    f"{rates['both'] / best:.2f}" if best else "",
                ]
            )
    return table(["Link", "MB/s", *map(name_of, CLIENTS), "rvtee ÷ stock", "rvtee ÷ best peer"], rows)


def headline(results):
    rows = []
    for work in ("down", "get", "put", "far_down", "far_get"):
        rates = {name: rate(run) for name, run in only_size(results, work).items()}
        best = max(PEERS, key=rates.get)
        link = "50 ms a round trip" if work.startswith("far_") else "Loopback"
        peer = f"{rates[best]:.0f} ({best})"
        rows.append([link, BULK[work], f"{rates['both']:.0f}", f"{rates['stock']:.0f}", peer])
    return table(["Link", "MB/s", "rvtee", "stock Paramiko", "The best peer"], rows)


def many(results):
    clients = results["many"]["clients"]
    measures = {
        "Processor time for a login and a command, ms": lambda row: ms(row["cpu"]),
        "Processor time when idle, % of a core": lambda row: f"{100 * row['idle']:.2f}",
        "Memory for each connection, KB": lambda row: f"{1024 * row['memory']:.0f}",
    }
    rows = [[label, *map(show, clients.values())] for label, show in measures.items()]
    return table([f"{results['many']['connections']} connections", *map(name_of, clients)], rows)


def paper(results):
    rows = []
    for work, title in EXPERIMENTS.items():
        for size, runs in by_size(results, work).items():
            if theirs := PAPER.get((work, size_name(size))):
                times = [
                    runs[name]["median"] if name in runs else None
                    for name in ("stock", "tuned stock", "both")
                ]
                rows.append(
                    [
                        title,
                        size_name(size),
                        *(ms(each) if each else "" for each in times),
                        *(f"{times[2] / each:.2f}" if each else "" for each in times[:2]),
                        theirs if isinstance(theirs, str) else f"{theirs[1] / theirs[0]:.1f}",
                    ]
                )
    ratios = ["rvtee ÷ stock", "rvtee ÷ tuned", "The paper's system ÷ stock"]
    return table(["ms an operation", "Size", "stock", "tuned stock", "rvtee", *ratios], rows)


def memory(results):
    def megabytes(client, device):
        return f"{client:.0f} + {device:.0f}" if device else f"{client:.0f}"

    rows = [
        [
            EXPERIMENTS[work],
            f"{runs['both']['operations']:,} of {size_name(runs['both']['size'])}",
            *(megabytes(*peak(runs[name])) for name in PAPER_CONFIGURATIONS),
        ]
        for work, runs in results["paper_memory"].items()
    ]
    return table(["Peak MB, client + device", "Operations", *map(name_of, PAPER_CONFIGURATIONS)], rows)


def _span(values, form):
    low, high = format(min(values := list(values)), form), format(max(values), form)
    return low if low == high else f"{low} to {high}"


def _scaling(results):
    if row := results.get("tenfold"):
        yield (
            "Ten times the bytes",
            f"{row['time']:.1f} times the time, and {row['memory']:.2f} times the memory",
        )
    if runs := only_size(results, "read"):
        yield "An SFTP file's `read()`, with no prefetch", f"{rate(runs['both']):.0f} MB/s on loopback"
    if row := results.get("connections_tenfold"):
        label = f"{10 * row['few']:,} connections, against {row['few']}"
        yield label, f"{row['time']:.1f} times the time, and {row['cpu']:.1f} times the processor time"
    if row := results.get("eight_at_once"):
        yield (
            "Eight downloads at once, against one",
            f"{row['both']:.1f} times the time, and {row['tuned stock']:.1f} for tuned stock",
        )
    for label, seconds in results.get("start", {}).items():
        yield label, f"{ms(seconds)} ms"
    for row in results.get("trips", []):
        label = f"A trip to the device that seals {row['packets']} of {size_name(row['size'])}"
        yield (
            label,
            f"{row['link'] / 1000:.0f} µs on the link, and {row['computation'] / 1000:.0f} µs of computation",
        )


def _evidence(results):
    for work, cost in results.get("monitor_cost", {}).items():
        yield f"Monitors and traces: {BULK[work]}", f"{100 * cost:.0f}% of the rate"
    if seconds := results.get("live_event"):
        yield "Judging and recording one event, with warm caches", f"{seconds * 1e6:.1f} µs"
    if seconds := results.get("log_entry"):
        yield "The connection log", f"{ms(seconds)} ms of processor time a connection"
    if ratios := results.get("seal_cost"):
        yield "Seals, on transfers and on a login", f"{_span(ratios.values(), '.2f')} times the time"
    for work, label in (("leak_down", "a download"), ("leak_send", "sends to an undeclared socket")):
        if runs := only_size(results, work):
            yield (
                f"The leak monitor: {label}",
                f"{rate(runs['leak monitor']):.0f} MB/s, and {rate(runs['both']):.0f} without it",
            )
    if rows := results.get("checker"):
        rates = _span((row["rate"] / 1000 for row in rows.values()), ".0f")
        yield "`rvtee check`", f"{rates} thousand events a second on a core"
    if peaks := results.get("checker_memory"):
        yield "`rvtee check`, up to 10 million events", f"{max(peaks):.0f} MB at most"
    if row := results.get("hosts"):
        figures = f"{row['rate'] / 1000:.0f} thousand lines a second on a core, in {row['megabytes']:.0f} MB"
        yield f"`rvtee hosts`, {row['lines']:,} lines", figures


def _keys(results):
    if rows := results.get("signing"):
        sizes = f"{size_name(rows[0]['size'])} to {size_name(rows[-1]['size'])}"
        yield (
            f"A P-256 signature through PKCS#11, over {sizes}",
            f"{_span((1000 * row['added'] for row in rows), '.2f')} ms more than OpenSSL's own",
        )
    if rows := results.get("attestation"):
        sizes = (
            f"{size_name(min(row['size'] for row in rows))} to {size_name(max(row['size'] for row in rows))}"
        )
        ratios = _span((row["seconds"] / row["hmac"] for row in rows), ".1f")
        yield f"Attesting {sizes}", f"{ratios} times the time of an HMAC over those bytes"
    for row in results.get("threshold", []):
        if (row["need"], row["holders"]) in ((2, 2), (3, 5), (6, 10)):
            first, later = (f"{row[login] / row['local']:.1f}" for login in ("first", "later"))
            yield (
                f"A threshold key, {row['need']} of {row['holders']}",
                f"A first login takes {first} times a local key's time, and later ones {later}. "
                f"A refresh takes {ms(row['refresh'])} ms.",
            )


def parts(results):
    return table(["What", "Cost"], [*_scaling(results), *_evidence(results), *_keys(results)])


def machine(results):
    found = results["machine"].items()
    names = ", ".join(value if key in ("cpu", "openssh") else f"{key} {value}" for key, value in found)
    return f"The figures were measured on {names}.\n"


def sections(results, folder):
    """Draws the plots in `folder`, and yields the name and text of each section that has results."""
    yield "machine", machine(results)
    if only_size(results, "down"):
        plots.transfers(results, folder / "transfers.png")
        yield "transfers", transfers(results)
    if "many" in results:
        yield "many", many(results)
    if by_size(results, "command"):
        plots.paper(results, folder / "experiments.png")
        yield "paper", paper(results)
    if "paper_memory" in results:
        plots.memory(results, folder / "memory.png")
        yield "memory", memory(results)
    if "start" in results:
        yield "parts", parts(results)


def renew(page, texts):
    text = page.read_text()
    for name, section in texts:
        start, end = f"<!-- {name} -->\n", f"<!-- end of {name} -->"
        text = text[: text.index(start)] + start + section + text[text.index(end) :]
    page.write_text(text)


if __name__ == "__main__":
    root, raw = Path(__file__).parents[1], json.loads(Path(sys.argv[1]).read_text())
    renew(root / "docs/performance.md", sections(raw, root / "docs"))
    if only_size(raw, "far_get"):
        renew(root / "README.md", [("headline", headline(raw))])
