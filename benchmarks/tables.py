"""The targets, and the tables and plots that hold the medians against them."""

from .report import bar_charts, duration, table

Medians = dict[str, float]

TITLES = {
    "tiny0": "tiny functions at O0",
    "tiny2": "tiny functions at O2",
    "kernel2": "loop kernels at O2",
}
THROUGHPUT = {"tiny0": (1.3, 3), "tiny2": (1.6, 4), "kernel2": (1.7, 2.5)}
COMPILERS = {"ours": "jitactors", "pool": "process pool", "lljit": "LLJIT", "mcjit": "MCJIT"}


def _bounds(value: float, limits: tuple[float, ...], at_most: bool, unit: str) -> list[str]:
    """A cell for the target and one for the goal, each marked met or missed."""
    cells = [
        f"{'≤' if at_most else '≥'} {limit:g}{unit}: "
        + ("met" if (value <= limit if at_most else value >= limit) else "**missed**")
        for limit in limits
    ]
    return [*cells, ""][:2]


def _rates(what: str, ours: float, peer: str, theirs: float, *limits: float) -> list[str]:
    ratio = ours / theirs
    figures = [f"{ours:,.0f}/s", f"{peer} {theirs:,.0f}/s", f"{ratio:.2f}× the rate"]
    return [what, *figures, *_bounds(ratio, limits, False, "×")]


def _faster(what: str, ours: float, peer: str, theirs: float, *limits: float) -> list[str]:
    ratio = theirs / ours
    figures = [duration(ours), f"{peer} {duration(theirs)}", f"{ratio:.2f}× as fast"]
    return [what, *figures, *(_bounds(ratio, limits, False, "×") if limits else ["", ""])]


def _time(what: str, ours: float, peer: str, theirs: float, *limits: float) -> list[str]:
    ratio = ours / theirs
    figures = [duration(ours), f"{peer} {duration(theirs)}", f"{ratio:.2f}× the time"]
    return [what, *figures, *_bounds(ratio, limits, True, "×")]


def _alone(what: str, seconds: float, *limits: float) -> list[str]:
    return [what, duration(seconds), "", "", *_bounds(seconds * 1000, limits, True, " ms")]


def _compiling(m: Medians) -> list[list[str]]:
    rows = []
    for key, title in TITLES.items():
        what, ours = f"Throughput, {title}", m[f"{key} ours rate"]
        best, peer = max((m[f"{key} {each} rate"], COMPILERS[each]) for each in ("lljit", "mcjit"))
        rows.append(_rates(what, ours, peer, best, *THROUGHPUT[key]))
        rows.append(_rates(what, ours, "process pool", m[f"{key} pool rate"], 1, 1.5))
    stock = m["latency lljit seconds"]
    return [
        *rows,
        _time("Application CPU for a tiny compile", m["tiny0 ours cpu"], "LLJIT", stock, 0.25, 0.1),
        _time("One tiny O0 compile", m["latency ours seconds"], "LLJIT", stock, 1.4, 1),
        _faster(
            'First call of a `"tiered"` kernel, back to back',
            *(m["first ours seconds"], "LLJIT at O3", m["first lljit seconds"], 7),
        ),
        _faster(
            'First call of a `"tiered"` kernel, after a pause',
            *(m["rested ours seconds"], "LLJIT at O3", m["first lljit seconds"], 7),
        ),
        _faster(
            "Cached load of a kernel", m["cache load"], "compiling at O2", m["cache compile"], 20
        ),
        _time(
            "`open_jit` to first call",
            *(m["start ours seconds"], "import and first compile", m["start lljit seconds"], 4, 2),
        ),
        _alone("Event-loop lateness, p99, tiny at O0", m["lateness tiny0 seconds"], 10, 1),
        _alone("Event-loop lateness, p99, kernels at O2", m["lateness kernel2 seconds"], 10, 1),
        _alone("Cancelled hang to next result", m["cancellation seconds"], 500),
    ]


def _calling(m: Medians) -> list[list[str]]:
    ints, what = m["integers jitactors"], "Call with two ints"
    return [
        _faster(what, ints, "ctypes", m["integers ctypes"], 10),
        _faster(what, ints, "cffi", m["integers cffi"]),
        _faster(what, ints, "numba", m["integers numba"], 4),
        [
            *(row := _time(what, ints, "`operator.add`", m["integers operator"], 1.3))[:4],
            "",
            row[4],
        ],
        _time("The same, after swaps", m["integers swapped"], "never swapped", ints, 1.1),
        _faster("The same, with `nogil`", m["integers nogil"], "ctypes", m["integers ctypes"]),
        _faster("Call with two arrays", m["arrays jitactors"], "numba", m["arrays numba"], 1.3, 3),
        _faster(
            "Vectorised kernel, 2,000 items",
            *(m["vectorised jitactors"], "numba", m["vectorised numba"], 1),
        ),
        _time(
            'A `"tiered"` kernel, once at O3', m["tiered tiered"], "direct O3", m["tiered 3"], 1.05
        ),
        _faster("Each of two `in_thread` calls", m["threads two"], "one", m["threads one"], 1.8),
    ]


def targets(m: Medians) -> str:
    ours, theirs = m["memory ours bytes"], m["memory lljit bytes"]
    memory = [
        *("Resident memory for a live tiny function", f"{ours:,.0f} B", f"LLJIT {theirs:,.0f} B"),
        *(f"{theirs / ours:.1f}× less", *_bounds(theirs / ours, (20, 50), False, "×")),
    ]
    header = ["Measure", "jitactors", "Peer", "Ratio", "Target", "Goal"]
    return table(header, [*_compiling(m), *_calling(m), memory])


def scaling(m: Medians) -> str:
    rows = [
        [
            f"One module of {count:,} functions, O2",
            duration(m[f"functions {count} seconds"]),
            f"{m[f'functions {count} bytes']:,.0f} B of code",
            *("", ""),
        ]
        for count in (500, 5000)
    ] + [
        [
            f"{count:,} live modules, O0",
            duration(m[f"{key} seconds"]),
            f"{m[f'{key} bytes']:,.0f} B resident",
            duration(m[f"{key} free"]),
            f"{m[f'{key} mappings']:.0f}",
        ]
        for count, key in ((10_000, "memory ours"), (100_000, "memory many"))
    ]
    return table(
        ["Load", "Time for each", "Memory for each", "To free each", "Extra mappings"], rows
    )


def projection(m: Medians) -> str:
    rows = []
    for key, title in TITLES.items():
        application = m[f"{key} ours cpu"]
        worker = 2 / m[f"{key} ours rate"] - application  # what is left of the two cores
        cells = duration(application), duration(worker), f"{1 / application:,.0f}/s"
        rows.append([title.capitalize()[0] + title[1:], *cells, f"{worker / application:.0f}"])
    header = ["Work", "Application CPU", "Worker CPU", "Projected ceiling", "Compilers to reach it"]
    return table(header, rows)


def plots(m: Medians) -> None:
    bar_charts(
        "throughput.png",
        {
            f"{title}, per second": {
                name: m[f"{key} {each} rate"] for each, name in COMPILERS.items()
            }
            for key, title in TITLES.items()
        },
    )
    callers = ("operator", "jitactors", "numba", "cffi", "ctypes")
    bar_charts(
        "calls.png",
        {
            "call with two ints, ns": {name: m[f"integers {name}"] * 1e9 for name in callers},
            "call with two arrays, ns": {name: m[f"arrays {name}"] * 1e9 for name in callers[1:3]},
        },
    )
