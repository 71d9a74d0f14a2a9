"""What to measure of Python functions, and the tables that show it."""

from statistics import geometric_mean

from .report import Medians, Plan, at_most, duration, table

PLAN: Plan = {"run": ("kernels.running",)}
PLAN |= {each: ("kernels.first_results", each) for each in ("ours", "numba", "tiered")}
ONCE: Plan = {f"memory {each}": ("kernels.memory", each) for each in ("ours", "numba")}


def _loops(m: Medians) -> str:
    names = [key.split()[1] for key in m if key.startswith("numba ")]
    ratios = {
        name: [
            *[m[f"run {name} {size} ours"] / m[f"run {name} {size} numba"] for size in (0, 1)],
            *[m[f"{each} {name}"] / m[f"numba {name}"] for each in ("ours", "tiered")],
        ]
        for name in names
    }
    header = "Run, small", "Run, large", "First result, O2", "First result, tiered"
    columns = list(zip(header, zip(*ratios.values(), strict=True), strict=True))
    rows = [[f"`{name}`", *[f"{e:.2f}×" for e in each]] for name, each in ratios.items()]
    for title, summary, limits in (
        ("Geometric mean", geometric_mean, (0.6, 0.6, 0.22, 0.1)),
        ("Worst", max, (1.3, 1.3, None, None)),
    ):
        pairs = zip(limits, columns, strict=True)
        cells = [at_most(limit, f"{title}: {what}", summary(e)) for limit, (what, e) in pairs]
        rows.append([f"**{title}**", *cells])
    return table(["Time, as a multiple of numba's", *header], rows)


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
