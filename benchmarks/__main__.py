"""Measure jitactors beside its peers, in alternating rounds, and write docs/performance.md."""

import argparse
import statistics
from collections import defaultdict

from tqdm import tqdm

from . import report, tables
from .fresh import measure

WORKLOADS = {"tiny0": ("tiny", 0), "tiny2": ("tiny", 2), "kernel2": ("kernel", 2)}
# An LLJIT slows as it fills, so the peers get the shorter runs.
COUNTS = {"tiny0": (1000, 5000), "tiny2": (500, 2000), "kernel2": (150, 300)}

# Neighbours in this table are compared, so they run back to back.
PLAN: dict[str, tuple[object, ...]] = {}
for workload, (kind, opt) in WORKLOADS.items():
    theirs, ours = COUNTS[workload]
    PLAN[f"{workload} mcjit"] = "stock.throughput", "mcjit", kind, opt, theirs
    PLAN[f"{workload} lljit"] = "stock.throughput", "lljit", kind, opt, theirs
    PLAN[f"{workload} ours"] = "ours.throughput", kind, opt, ours
    PLAN[f"{workload} pool"] = "stock.throughput", "pool", kind, opt, theirs
PLAN |= {
    "latency lljit": ("stock.latency", "tiny", 0, 500),
    "latency ours": ("ours.latency", "tiny", 0, 500),
    "first lljit": ("stock.latency", "kernel", 3, 40),
    "first ours": ("ours.latency", "kernel", "tiered", 40),
    "rested ours": ("ours.latency", "kernel", "tiered", 40, True),
    "start lljit": ("stock.start_up",),
    "start ours": ("ours.start_up",),
    "memory lljit": ("stock.memory", "lljit", 1000),
    "memory ours": ("ours.memory", 10_000),
    "lateness tiny0": ("ours.lateness", "tiny", 0, 5000),
    "lateness kernel2": ("ours.lateness", "kernel", 2, 200),
    "cache": ("ours.cache", 40),
    "cancellation": ("ours.cancellation",),
    "integers": ("calls.integers",),
    "arrays": ("calls.arrays", 4),
    "vectorised": ("calls.arrays", 2000),
    "tiered": ("calls.tiered",),
    "threads": ("calls.threads",),
    "functions 500": ("ours.large_module", 500),
    "functions 5000": ("ours.large_module", 5000),
}
ONCE = {"memory many": ("ours.memory", 100_000)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    steps = [step for n in range(rounds) for step in list(PLAN.items())[:: -1 if n % 2 else 1]]
    samples = defaultdict(list)
    for label, (name, *arguments) in tqdm([*steps, *ONCE.items()], disable=None):
        for key, value in measure(str(name), *arguments).items():
            samples[f"{label} {key}"].append(value)
    medians = {key: statistics.median(values) for key, values in samples.items()}
    sections = {
        "machine": f"Measured on {report.machine()}. Each figure is the median of {rounds} rounds.",
        "targets": tables.targets(medians),
        "scaling": tables.scaling(medians),
        "projection": tables.projection(medians),
    }
    for section, text in sections.items():
        report.publish(section, text)
        print(text, end="\n\n")
    tables.plots(medians)


main()
