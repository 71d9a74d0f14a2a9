"""What to measure of queries, and the tables that show it."""

import os

from . import row
from .report import Medians, Plan, at_least, at_most, duration, table

PLAN: Plan = {"one": ("queries.runs", 1), "all": ("queries.runs", os.cpu_count())}
PLAN |= {"compile": ("queries.compiles",), "threads": ("queries.two_threads",)}
ONCE: Plan = {}

_PEERS = "polars", "DuckDB", "pyarrow"
# A title, and the target on one thread.
_RUNS = {
    "batch": ("100 rules, on 1,024 rows", 10),
    "rules": ("100 rules, on 336,776 rows", 5),
    "q6": ("TPC-H's Q6, on 6 million rows", 2),
    "few": ("A filter that keeps 1% of 20 columns", 1),
    "half": ("The same, keeping 50%", 1),
    "projection": ("A projection with arithmetic", 2),
}
# A title, and the target in ms.
_COMPILES = {
    "one": ("One rule", 20),
    "thousand": ("1,000 rules", 5000),
    "list": ("A list of 10,000 values", 100),
}


def _best(m: Medians, key: str) -> tuple[float, str]:
    return min((m[f"{key} {each}"], each) for each in _PEERS)


def _repaid(m: Medians, key: str) -> str:
    saved = (_best(m, key)[0] - m[f"{key} ours"]) / m[f"{key} rows"]
    rows = m[f"{key} compile"] / saved
    return f"{float(f'{rows:.2g}'):,.0f} rows" if saved > 0 else "Never"


def _runs(m: Medians) -> str:
    def beside(key: str, limit: float | None) -> str:
        best, peer = _best(m, key)
        return f"{at_least(limit, key, best / m[f'{key} ours'])} {peer}"

    header = ["As fast as the fastest peer", "jitactors", "Peers on one thread", "On all cores"]
    rows = [
        [
            title,
            duration(m[f"one {e} ours"]),
            beside(f"one {e}", limit),
            beside(f"all {e}", None),
            _repaid(m, f"one {e}"),
        ]
        for e, (title, limit) in _RUNS.items()
    ]
    return table([*header, "The compile is repaid after"], rows)


def _compiles(m: Medians) -> str:
    rows = []
    for name, (title, limit) in _COMPILES.items():
        (best, peer), seconds = _best(m, key := f"compile {name}"), m[f"compile {name} compile"]
        at_most(limit, f"to compile: {title}, in ms", 1000 * seconds)
        runs = duration(m[f"{key} ours"]), f"{peer} {duration(best)}"
        rows.append([title, duration(seconds), *runs, _repaid(m, key)])
    return table(["On 336,776 rows", "To compile", "To run", "A peer's run", "Repaid after"], rows)


def sections(m: Medians) -> dict[str, str]:
    halves = row.faster(
        "Two threads on two halves", m["threads ours"], "one", m["threads one"], 1.7
    )
    return {
        "queries": _runs(m),
        "queries compiles": _compiles(m),
        "queries threads": table(row.HEADER, [halves]),
    }
