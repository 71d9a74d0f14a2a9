"""Measure jitactors beside its peers, in alternating rounds, and write docs/performance.md."""

import argparse
import statistics
from collections import defaultdict

from tqdm import tqdm

from . import (
    hosting_tables,
    kernel_tables,
    program_tables,
    query_tables,
    report,
    small_tables,
    tenant_tables,
    tiering_tables,
    ufunc_tables,
)
from .fresh import measure

GROUPS = {
    "programs": program_tables,
    "tiering": tiering_tables,
    "small": small_tables,
    "kernels": kernel_tables,
    "ufuncs": ufunc_tables,
    "queries": query_tables,
    "hosting": hosting_tables,
    "tenants": tenant_tables,
}


def medians(plan: report.Plan, once: report.Plan, rounds: int) -> report.Medians:
    """Neighbours in a plan are compared, so they run back to back."""
    steps = [step for n in range(rounds) for step in list(plan.items())[:: -1 if n % 2 else 1]]
    samples = defaultdict(list)
    for label, step in tqdm([*steps, *once.items()], disable=None):
        for key, value in (step() if callable(step) else measure(*step)).items():
            samples[f"{label} {key}"].append(value)
    return {key: statistics.median(values) for key, values in samples.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", choices=GROUPS)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    machine = f"Measured on {report.machine()}, as the median of {options.rounds} rounds."
    report.publish("machine", machine)
    for name in [options.only] if options.only else GROUPS:
        group = GROUPS[name]
        found = medians(group.PLAN, group.ONCE, options.rounds)
        for section, text in group.sections(found).items():
            report.publish(section, text)
            print(text, end="\n\n")
        if hasattr(group, "plots"):
            group.plots(found)
    print(report.table(["Target", "Ratio", "Limit", "Met"], report.targets))


main()
