"""Write figures into docs/performance.md, between markers, and draw its plots."""

import os
import pathlib
import platform
import re
from collections.abc import Sequence
from importlib import metadata
from typing import Any

DOCS = pathlib.Path(__file__).parent.parent / "docs"

Medians = dict[str, float]
Plan = dict[str, Any]  # by label: what `measure` takes, or a function that measures

targets: list[list[str]] = []  # the rows of a table that is printed, and not published


def at_most(limit: float | None, what: str, ratio: float) -> str:
    """Record a target, if there is one, and return the ratio as text."""
    if limit:
        targets.append([what, f"{ratio:.2f}", f"≤ {limit:g}", "yes" if ratio <= limit else "NO"])
    return f"{ratio:.2f}×"


def at_least(limit: float | None, what: str, ratio: float) -> str:
    if limit:
        targets.append([what, f"{ratio:.2f}", f"≥ {limit:g}", "yes" if ratio >= limit else "NO"])
    return f"{ratio:.2f}×"


def machine() -> str:
    found = re.search(r"model name\s*: (.*)", pathlib.Path("/proc/cpuinfo").read_text())
    versions = ", ".join(
        f"{name} {metadata.version(name)}" for name in ("llvmlite", "trio", "numba")
    )
    return (
        f"{len(os.sched_getaffinity(0))} cores of {found[1] if found else platform.machine()}, "
        f"CPython {platform.python_version()}, {versions}"
    )


def duration(seconds: float) -> str:
    for unit, scale in (("ns", 1e-9), ("µs", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds:.3g} s"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(
        "| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows]
    )


def publish(section: str, text: str) -> None:
    page = DOCS / "performance.md"
    start, end = f"<!-- {section} -->\n", f"<!-- /{section} -->"
    before, rest = page.read_text().split(start)
    page.write_text(before + start + text + "\n" + end + rest.partition(end)[2])


def figure(columns: int) -> tuple[Any, Any]:
    import matplotlib

    matplotlib.use("Agg")
    from matplotlib import pyplot

    return pyplot.subplots(1, columns, figsize=(min(4 * columns + 2, 11), 3), layout="constrained")


def bar_charts(name: str, charts: dict[str, dict[str, float]]) -> None:
    drawing, axes = figure(len(charts))
    for axis, (title, bars) in zip(axes, charts.items(), strict=True):
        colours = ["tab:blue" if "jitactors" in label else "silver" for label in bars]
        axis.bar_label(axis.barh(list(bars), list(bars.values()), color=colours), fmt=" %.0f")
        axis.invert_yaxis()
        axis.set(title=title, xticks=[], xmargin=0.2)
        axis.spines[["top", "right", "bottom"]].set_visible(False)
    drawing.savefig(DOCS / name, dpi=80)
