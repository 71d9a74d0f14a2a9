"""What to measure of real programs, and the tables and the plot that show it."""

import heapq

from . import report
from .fresh import conda_python, measure
from .report import Medians, Plan, at_most, duration, table

TITLES = {"lua": "Lua", "sqlite": "SQLite", "jsoncpp": "JsonCpp"}


def _on_conda_forge() -> Medians:
    python = conda_python("conda", "python=3.11", "llvmlite=0.50")
    return measure("stock.program", "lua", 2, python=python)


PLAN: Plan = {}
for name in TITLES:
    PLAN[f"{name} ours0"] = "real.our_compile", name, 0
    PLAN[f"{name} stock0"] = "stock.program", name, 0
    PLAN[f"{name} tiered"] = "real.our_compile", name, "tiered"
    PLAN[name] = "real.optimised", name
PLAN |= {"pypi": ("stock.program", "lua", 2), "conda": _on_conda_forge}
PLAN |= {f"copies {count}": ("real.copies", "lua", count) for count in (1, 10)}
ONCE: Plan = {f"{name} steps": ("real.partitions", name) for name in TITLES}

# A title; the target; our figure and stock's.
_RATIOS = [
    ("`compile(opt=0)`, against stock O0", 1.3, "ours0 seconds", "stock0 seconds"),
    ("`compile(opt=2)`, against stock O2", 0.67, "ours2 seconds", "stock2 seconds"),
    ("That code's run time, against stock O2's", 1.05, "run ours2 0", "run stock2 0"),
    ("The same, on a second workload", 1.05, "run ours2 1", "run stock2 1"),
    ('`compile(opt="tiered")`, against stock O0', 2, "tiered seconds", "stock0 seconds"),
    ("Tiered run time once warm, against stock O2's", 1.05, "run tiered 0", "run stock2 0"),
    ("The same, on the second workload", 1.05, "run tiered 1", "run stock2 1"),
    ("All workers' CPU for tiering, against stock O2's compile", 0.33, "cpu 0", "stock2 seconds"),
    ("The same, after both workloads", None, "cpu 1", "stock2 seconds"),
]


def _against_stock(m: Medians) -> str:
    rows = [
        [title]
        + [at_most(limit, f"{e}: {title}", m[f"{e} {ours}"] / m[f"{e} {stock}"]) for e in TITLES]
        for title, limit, ours, stock in _RATIOS
    ]
    for level in (0, 2):
        times = [duration(m[f"{each} stock{level} seconds"]) for each in TITLES]
        rows.append([f"Stock O{level} takes", *times])
    counts = [f"{m[f'{e} promoted 0']:.0f}, then {m[f'{e} promoted 1']:.0f}" for e in TITLES]
    rows.append(["Functions promoted", *counts])
    return table(["As a multiple of stock's time", *TITLES.values()], rows)


def _series(m: Medians, prefix: str) -> list[float]:
    return [value for key, value in m.items() if key.startswith(prefix)]


def _on_workers(m: Medians, name: str, workers: int) -> float:
    """Each partition goes to whichever worker is free first."""
    free_at = [0.0] * workers
    for seconds in _series(m, f"{name} steps piece "):
        heapq.heapreplace(free_at, free_at[0] + seconds)
    return m[f"{name} steps split"] + max(free_at) + m[f"{name} steps link"]


def _projection(m: Medians) -> str:
    rows = [
        [title, str(len(_series(m, f"{name} steps piece ")))]
        + [duration(_on_workers(m, name, workers)) for workers in (1, 2, 8, 16)]
        for name, title in TITLES.items()
    ]
    return table(["O2, projected", "Partitions", "1 worker", "2", "8", "16"], rows)


def _growth(m: Medians) -> str:
    at_most(12, "ten times the size: time", m["copies 10 seconds"] / m["copies 1 seconds"])
    at_most(12, "ten times the size: memory", m["copies 10 bytes"] / m["copies 1 bytes"])
    at_most(10, "longest stall, in ms", m["copies 10 stall"] * 1000)
    rows = [
        [
            *(title, duration(m[f"copies {count} seconds"])),
            *(
                f"{m[f'copies {count} bytes'] / 2**20:.0f} MiB",
                duration(m[f"copies {count} stall"]),
            ),
        ]
        for count, title in ((1, "Lua"), (10, "Ten copies of Lua in one module"))
    ]
    return table(["At O0", "Time", "A worker's growth", "Longest stall of the event loop"], rows)


def sections(m: Medians) -> dict[str, str]:
    pypi, conda = m["pypi seconds"], m["conda seconds"]
    return {
        "programs": _against_stock(m),
        "workers": _projection(m),
        "growth": _growth(m),
        "conda": f"conda-forge's llvmlite compiles Lua at O2 {pypi / conda:.1f} times as fast as "
        f"PyPI's: {duration(conda)} against {duration(pypi)}.",
    }


def plots(m: Medians) -> None:
    drawing, axes = report.figure(len(TITLES))
    for axis, (name, title) in zip(axes, TITLES.items(), strict=True):
        times = sorted(_series(m, f"{name} unit "))
        end = max(times[-1], 1.3 * m[f"{name} stock2 seconds"])
        for level, colour in ((0, "silver"), (2, "dimgray")):
            start, unit = m[f"{name} stock{level} seconds"], m[f"{name} run stock{level} 0"]
            work = [0, 0, (end - start) / unit]
            axis.plot([0, start, end], work, color=colour, label=f"stock O{level}")
        done = len(times) - 1
        axis.plot([0, *times], [0, *range(done + 1)], color="tab:blue", label="jitactors, tiered")
        later = done + (end - times[-1]) / m[f"{name} run tiered 0"]
        axis.plot([times[-1], end], [done, later], color="tab:blue", linestyle=":")
        axis.set(title=title, xlabel="seconds since the request", xlim=(0, end), ylim=(0, None))
        axis.spines[["top", "right"]].set_visible(False)
    axes[0].set(ylabel="units of work done")
    axes[0].legend(frameon=False)
    drawing.savefig(report.DOCS / "programs.png", dpi=80)
