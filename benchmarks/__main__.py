"""Measure jitactors beside its peers, in alternating rounds, and write docs/performance.md."""

import argparse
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

# Each with its number of rounds.
GROUPS = {
    "programs": (program_tables, 3),
    "tiering": (tiering_tables, 5),
    "small": (small_tables, 5),
    "kernels": (kernel_tables, 5),
    "ufuncs": (ufunc_tables, 5),
    "queries": (query_tables, 3),
    "hosting": (hosting_tables, 3),
    "tenants": (tenant_tables, 3),
}


def medians(plan: report.Plan, once: report.Plan, rounds: int) -> report.Medians:
    """Neighbours in a plan are compared, so they run back to back."""
    steps = [step for n in range(rounds) for step in list(plan.items())[:: -1 if n % 2 else 1]]
    samples = defaultdict(list)
    for label, step in tqdm([*steps, *once.items()], disable=None):
        for key, value in (step() if callable(step) else measure(*step)).items():
            samples[f"{label} {key}"].append(value)
    return {key: report.Figure(values) for key, values in samples.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", choices=GROUPS)
    parser.add_argument("--rounds", type=int, help="in place of each group's own number")
    options = parser.parse_args()
    report.publish("machine", f"Measured on {report.machine()}.")
    for name in [options.only] if options.only else GROUPS:
        group, rounds = GROUPS[name]
        found = medians(group.PLAN, group.ONCE, options.rounds or rounds)
        for section, text in group.sections(found).items():
            report.publish(section, text)
            print(text, end="\n\n")
        if hasattr(group, "plots"):
            group.plots(found)
    print(report.table(["Target", "Ratio", "Limit", "Met"], report.targets))


main()
