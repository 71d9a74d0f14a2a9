"""Write figures into docs/performance.md, between markers, and draw its plots."""

import os
import pathlib
import platform
import re
import statistics
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import Any

DOCS = pathlib.Path(__file__).parent.parent / "docs"

Medians = dict[str, float]
Plan = dict[str, Any]  # by label: what `measure` takes, or a function that measures


class Figure(float):
    """The median of some rounds. A ratio of two pairs their rounds, which ran back to back."""

    rounds: list[float]

    def __new__(cls, rounds: list[float]) -> "Figure":
        made = super().__new__(cls, statistics.median(rounds))
        made.rounds = rounds
        return made

    def __truediv__(self, other: float) -> float:
        if len(getattr(other, "rounds", ())) != len(self.rounds):
            return float(self) / other
        return Figure([a / b for a, b in zip(self.rounds, other.rounds, strict=True)])


def summary(summarise: Callable[[Sequence[float]], float], figures: Sequence[Figure]) -> Figure:
    return Figure([summarise(each) for each in zip(*[e.rounds for e in figures], strict=True)])


def times(ratio: float) -> str:
    """With its spread, if it has several rounds: half of their interquartile range."""
    if len(rounds := getattr(ratio, "rounds", ())) < 3 or not ratio:
        return f"{ratio:.2f}×"
    low, _, high = statistics.quantiles(rounds, method="inclusive")
    return f"{ratio:.2f}±{(high - low) / 2:.2f}×"


targets: list[list[str]] = []  # the rows of a table that is printed, and not published


def at_most(limit: float | None, what: str, ratio: float) -> str:
    """Record a target, if there is one, and return the ratio as text."""
    if limit:
        targets.append([what, times(ratio), f"≤ {limit:g}", "yes" if ratio <= limit else "NO"])
    return times(ratio)


def at_least(limit: float | None, what: str, ratio: float) -> str:
    if limit:
        targets.append([what, times(ratio), f"≥ {limit:g}", "yes" if ratio >= limit else "NO"])
    return times(ratio)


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
    lines = ["| " + " | ".join(row) + " |" for row in [header, *rows]]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def publish(section: str, text: str) -> None:
    page = DOCS / "performance.md"
    start, end = f"<!-- {section} -->\n", f"<!-- /{section} -->"
    before, rest = page.read_text().split(start)
    page.write_text(before + start + text + "\n" + end + rest.partition(end)[2])


def figure(columns: int, height: float = 3) -> tuple[Any, Any]:
    import matplotlib

    matplotlib.use("Agg")
    from matplotlib import pyplot

    return pyplot.subplots(
        1, columns, figsize=(min(4 * columns + 2, 11), height), layout="constrained"
    )


def bar_charts(name: str, charts: dict[str, dict[str, float]]) -> None:
    drawing, axes = figure(len(charts))
    for axis, (title, bars) in zip(axes, charts.items(), strict=True):
        colours = ["tab:blue" if "jitactors" in label else "silver" for label in bars]
        axis.bar_label(axis.barh(list(bars), list(bars.values()), color=colours), fmt=" %.0f")
        axis.invert_yaxis()
        axis.set(title=title, xticks=[], xmargin=0.2)
        axis.spines[["top", "right", "bottom"]].set_visible(False)
    drawing.savefig(DOCS / name, dpi=80)
