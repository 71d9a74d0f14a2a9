"""What to measure of tenants, and the table that shows it."""

from . import row
from .report import Medians, Plan, at_most, table

PLAN: Plan = {f"quiet{n}": ("tenants.quiet", n) for n in (1, 2)}
PLAN |= {f"with{n}": ("tenants.throughput", n) for n in (0, 1, 1000)}
PLAN |= {"shares": ("tenants.shares",), "first": ("tenants.first_calls",)}
ONCE: Plan = {}

_LOADS = {"flood": "3,000 rules", "builds": "long builds"}


def sections(m: Medians) -> dict[str, str]:
    at_most(0.1, "the error of a share", abs(m["shares ratio"] / 3 - 1))
    rows = [
        row.time(
            f"Beside {title}, `compilers={n}`",
            *(m[f"quiet{n} {load}"], "alone", m[f"quiet{n} alone"], 20),
        )
        for load, title in _LOADS.items()
        for n in (1, 2)
    ]
    rows += [
        [
            "Workers' time for busy tenants of weights 1 and 3",
            "",
            f"1 to {m['shares ratio']:.2f}",
        ],
        row.rates("Throughput with one tenant", m["with1 rate"], "none", m["with0 rate"], 0.97),
        row.rates("With 1,000", m["with1000 rate"], "one", m["with1 rate"], 0.9),
        row.time(
            "A first call through `on_missing`",
            m["first on_missing"],
            "`compile`",
            m["first compile"],
            1.2,
        ),
    ]
    return {"tenants": table(row.HEADER, rows)}
