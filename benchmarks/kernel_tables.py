"""What to measure of Python functions, and the tables that show it."""

from statistics import geometric_mean
from typing import Any

from . import report
from .report import Medians, Plan, at_most, duration, summary, table

PLAN: Plan = {"run": ("kernels.running",)}
PLAN |= {each: ("kernels.first_results", each) for each in ("ours", "numba", "tiered")}
ONCE: Plan = {f"memory {each}": ("kernels.memory", each) for each in ("ours", "numba")}


_HEADER = "Run, small", "Run, large", "First result, O2", "First result, tiered"


def _ratios(m: Medians) -> dict[str, list[Any]]:
    """Those of each loop, in the order of the header."""
    names = [key.split()[1] for key in m if key.startswith("numba ")]
    return {
        name: [
            *[m[f"run {name} {size} ours"] / m[f"run {name} {size} numba"] for size in (0, 1)],
            *[m[f"{each} {name}"] / m[f"numba {name}"] for each in ("ours", "tiered")],
        ]
        for name in names
    }


def _loops(m: Medians) -> str:
    columns, rows = list(zip(*_ratios(m).values(), strict=True)), []
    for title, summarise, limits in (
        ("Geometric mean", geometric_mean, (0.6, 0.6, 0.22, 0.1)),
        ("Worst", max, (1.3, 1.3, None, None)),
    ):
        cells = zip(limits, _HEADER, columns, strict=True)
        rows.append(
            [
                title,
                *[at_most(n, f"{title}: {what}", summary(summarise, e)) for n, what, e in cells],
            ]
        )
    return table(["Time, as a multiple of numba's", *_HEADER], rows)


def _others(m: Medians) -> str:
    rows = []
    for key, title in (("ints", "A call with two ints"), ("array", "A call with one array")):
        ours, theirs = m[f"run {key} 0 ours"], m[f"run {key} 0 numba"]
        rows.append([title, duration(ours), duration(theirs), at_most(0.6, title, ours / theirs)])
    kept = [m[f"memory {each} kept"] for each in ("ours", "numba")]
    title = "Memory kept for each function that is dropped"
    rows.append(
        [title, *[f"{e / 1000:.1f} kB" for e in kept], at_most(0.01, title, kept[0] / kept[1])]
    )
    title, longer = "To compile 500 lines, against 50", m["ours 500"] / m["ours 50"]
    rows.append([title, duration(m["ours 500"]), "", at_most(10, title, longer)])
    return table(["", "jitactors", "numba", "Ratio"], rows)


def sections(m: Medians) -> dict[str, str]:
    return {"kernels": _loops(m), "kernels others": _others(m)}


def plots(m: Medians) -> None:
    ratios = _ratios(m)
    drawing, axes = report.figure(len(_HEADER), height=4.5)
    for axis, title, column in zip(axes, _HEADER, zip(*ratios.values(), strict=True), strict=True):
        axis.bar_label(axis.barh(list(ratios), column), fmt=" %.2f")
        axis.axvline(1, color="silver", zorder=0)
        axis.invert_yaxis()
        axis.set(title=title, xticks=[1], xticklabels=["numba"], xlim=(0, 2.2))
        axis.spines[["top", "right", "bottom"]].set_visible(False)
        axis.label_outer(remove_inner_ticks=True)
    drawing.savefig(report.DOCS / "kernels.png", dpi=80)
