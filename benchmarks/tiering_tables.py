"""What to measure of tiering, and the tables and the plot that show it."""

import statistics

from . import report
from .program_tables import TITLES
from .report import Medians, Plan, at_most, table
from .tiering import MULTIPLES

PLAN: Plan = {}
for name in TITLES:
    PLAN[f"{name} start tiered"] = "real.our_compile", name, "tiered"
    PLAN[f"{name} start stock"] = "stock.program", name, 0
PLAN |= {"nest": ("tiering.loop_nest",)}
PLAN |= {name: ("tiering.indirect_calls", name) for name in ("shapes", "closures")}
ONCE: Plan = {name: ("tiering.real_program", name, 10) for name in TITLES}

# A title; the target; our figure, and stock's, of which the better counts.
_RATIOS = [
    (
        "One long call, against the better of O0 and O2",
        0.75,
        "long 1 tiered",
        "long 1 stock0",
        "long 1 stock2",
    ),
    (
        "The same, with a tenth of the work",
        None,
        "long 0.1 tiered",
        "long 0.1 stock0",
        "long 0.1 stock2",
    ),
    (
        "The same, with ten times the work",
        1.0,
        "long 10 tiered",
        "long 10 stock0",
        "long 10 stock2",
    ),
    ("Run time once warm, against O2", 0.92, "run tiered 0", "run stock2 0"),
    ("The same, on a second workload", 0.92, "run tiered 1", "run stock2 1"),
    ("After a restart: the first call, against O2", 1.1, "again first call", "run stock2 0"),
    ("After a restart: workers' CPU, against the first run's", 0.25, "again cpu 1", "cpu 1"),
    ("The start, against a compile at O0", 1.6, "start tiered seconds", "start stock seconds"),
    ("Workers' CPU, against a compile at O2", 0.45, "cpu 0", "stock2 seconds"),
    ("The same, after both workloads", None, "cpu 1", "stock2 seconds"),
]
_OWN_TARGETS = {("sqlite", "cpu 0"): 0.4, ("jsoncpp", "cpu 0"): 0.7}


def _real_programs(m: Medians) -> str:
    def cell(name: str, title: str, limit: float | None, ours: str, *stock: str) -> str:
        ratio = m[f"{name} {ours}"] / min(m[f"{name} {each}"] for each in stock)
        return at_most(_OWN_TARGETS.get((name, ours), limit), f"{name}: {title}", ratio)

    rows = [[each[0], *[cell(name, *each) for name in TITLES]] for each in _RATIOS]
    counts = [f"{m[f'{e} promoted 0']:.0f}, then {m[f'{e} promoted 1']:.0f}" for e in TITLES]
    return table(
        ["As a multiple of stock's time", *TITLES.values()],
        [*rows, ["Functions promoted", *counts]],
    )


def _other_programs(m: Medians) -> str:
    warm = [m[f"{e} run tiered {n}"] / m[f"{e} run stock2 {n}"] for e in TITLES for n in (0, 1)]
    ratios = [
        ("Those six warm run times: their geometric mean", 0.85, statistics.geometric_mean(warm)),
        (
            "A loop nest in one call of 2 s, from the request on, against O3's run time",
            1.3,
            m["nest tiered"] / m["nest stock3"],
        ),
        (
            "A loop of virtual calls, against O2",
            0.65,
            m["shapes run tiered 0"] / m["shapes run stock2 0"],
        ),
        (
            "A tree of closures, against O2",
            0.65,
            m["closures run tiered 0"] / m["closures run stock2 0"],
        ),
    ]
    rows = [[title, at_most(limit, title, ratio)] for title, limit, ratio in ratios]
    return table(["As a multiple of stock's time", "Tiered"], rows)


def sections(m: Medians) -> dict[str, str]:
    return {"tiering": _real_programs(m), "tiering others": _other_programs(m)}


_LINES = {
    "stock0": ("stock O0", "silver"),
    "stock2": ("stock O2", "dimgray"),
    "tiered": ("tiered", "tab:blue"),
    "again": ("tiered, after a restart", "tab:green"),
}


def plots(m: Medians) -> None:
    drawing, axes = report.figure(len(TITLES))
    for axis, (name, title) in zip(axes, TITLES.items(), strict=True):
        for key, (label, colour) in _LINES.items():
            measured = [each for each in MULTIPLES if f"{name} long {each} {key}" in m]
            work = [m[f"{name} long {each} stock2 work"] for each in measured]
            totals = [m[f"{name} long {each} {key}"] for each in measured]
            axis.loglog(work, totals, color=colour, label=label, marker=".")
        axis.set(title=title, xlabel="work in one call, in seconds at O2")
        axis.spines[["top", "right"]].set_visible(False)
    axes[0].set(ylabel="seconds from request to result")
    drawing.legend(
        *axes[0].get_legend_handles_labels(),
        frameon=False,
        loc="outside upper center",
        ncols=len(_LINES),
    )
    drawing.savefig(report.DOCS / "programs.png", dpi=80)
