"""What to measure of real programs at fixed levels, and the tables that show it."""

import heapq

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
    PLAN[name] = "real.optimised", name
    if name == "sqlite":
        PLAN["cluster"] = "real.on_a_cluster", name
PLAN |= {"pypi": ("stock.program", "lua", 2), "conda": _on_conda_forge}
PLAN |= {f"copies {count}": ("real.copies", "lua", count) for count in (1, 10)}
ONCE: Plan = {f"{name} steps": ("real.partitions", name) for name in TITLES}

_AIMS = {"lua": 0.2, "sqlite": 0.12}  # of stock's time, on 16 workers

# A title; the target; our figure and stock's.
_RATIOS = [
    ("`compile(opt=0)`, against stock O0", 1.0, "ours0 seconds", "stock0 seconds"),
    ("`compile(opt=2)`, against stock O2", 0.67, "ours2 seconds", "stock2 seconds"),
    ("That code's run time, against stock O2's", 1.05, "run ours2 0", "run stock2 0"),
    ("The same, on a second workload", 1.05, "run ours2 1", "run stock2 1"),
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
    return table(["As a multiple of stock's time", *TITLES.values()], rows)


def _series(m: Medians, prefix: str) -> list[float]:
    return [value for key, value in m.items() if key.startswith(prefix)]


def _on_workers(m: Medians, name: str, workers: int) -> float:
    """Each piece, and then each slice, goes to whichever worker is free first."""
    free_at, slices = [0.0] * workers, []
    for number, seconds in enumerate(_series(m, f"{name} steps piece ")):
        heapq.heapreplace(free_at, done := free_at[0] + seconds)
        slices += [(done, each) for each in _series(m, f"{name} steps slice {number} ")]
    for ready, seconds in sorted(slices, key=lambda each: each[0]):
        heapq.heapreplace(free_at, max(free_at[0], ready) + seconds)
    return m[f"{name} steps split"] + max(free_at) + m[f"{name} steps link"]


def _projection(m: Medians) -> str:
    def cell(name: str, workers: int) -> str:
        seconds = _on_workers(m, name, workers)
        limit = _AIMS.get(name) if workers == 16 else None
        ratio = at_most(limit, f"{name} on 16, projected", seconds / m[f"{name} stock2 seconds"])
        return f"{duration(seconds)}, {ratio}"

    rows = [
        [title, *[str(len(_series(m, f"{name} steps {each} "))) for each in ("piece", "slice")]]
        + [cell(name, workers) for workers in (2, 8, 16, 64)]
        for name, title in TITLES.items()
    ]
    header = (
        "O2, projected, and against stock",
        "Partitions",
        "Slices",
        "2 workers",
        "8",
        "16",
        "64",
    )
    return table(header, rows)


def _cluster(m: Medians) -> str:
    seconds, local = m["cluster seconds"], m["sqlite ours2 seconds"]
    ratio = at_most(1.15, "SQLite on a cluster of two", seconds / local)
    return (
        f"SQLite at O2 takes {duration(seconds)} on a Dask cluster of two on the same cores, "
        f"which is {ratio} the time on two compilers. The application's own workers are busy for "
        f"{duration(m['cluster local'])} of that, to split and link."
    )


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
        "cluster": _cluster(m),
        "growth": _growth(m),
        "conda": f"conda-forge's llvmlite compiles Lua at O2 {pypi / conda:.1f} times as fast as "
        f"PyPI's: {duration(conda)} against {duration(pypi)}.",
    }
