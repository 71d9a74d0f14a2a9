"""What to measure of small sources and of calls, and the tables and plots that show it."""

from . import row, start_up
from .fresh import conda_python, measure
from .report import Medians, Plan, at_least, at_most, bar_charts, duration, table

TITLES = {
    "tiny0": "tiny functions at O0",
    "tiny2": "tiny functions at O2",
    "query0": "queries at O0",
    "query2": "queries at O2",
    "numba2": "IR from numba at O2",
    "kernel2": "loop kernels at O2",
}
COMPILERS = {"ours": "jitactors", "pool": "process pool", "lljit": "LLJIT", "mcjit": "MCJIT"}
# The source, its level, the peers' count and ours, and the target. An LLJIT slows as it fills, so
# the peers get the shorter runs.
WORKLOADS = {
    "tiny0": ("tiny", 0, 1000, 5000, 1.3),
    "tiny2": ("tiny", 2, 500, 2000, 1.6),
    "query0": ("query", 0, 700, 3000, 2.2),
    "query2": ("query", 2, 400, 1500, 2.2),
    "numba2": ("numba", 2, 200, 500, 1),
    "kernel2": ("kernel", 2, 150, 300, 1.7),
}

FREE_THREADED = "free-threaded", "python-freethreading=3.14", "llvmlite", "attrs", "trio"

PLAN: Plan = {}
for workload, (kind, opt, theirs, ours, _) in WORKLOADS.items():
    PLAN[f"{workload} mcjit"] = "stock.throughput", "mcjit", kind, opt, theirs
    PLAN[f"{workload} lljit"] = "stock.throughput", "lljit", kind, opt, theirs
    PLAN[f"{workload} ours"] = "ours.throughput", kind, opt, ours
    PLAN[f"{workload} pool"] = "stock.throughput", "pool", kind, opt, theirs
PLAN |= {
    "latency lljit": ("stock.latency", "tiny", 0, 500),
    "latency ours": ("ours.latency", "tiny", 0, 500),
    "signature": ("ours.new_signatures",),
    "first lljit": ("stock.latency", "kernel", 3, 40),
    "first ours": ("ours.latency", "kernel", "tiered", 40),
    "rested ours": ("ours.latency", "kernel", "tiered", 40, True),
    "start": start_up.first_results,
    "memory lljit": ("stock.memory", "lljit", 1000),
    "memory ours": ("ours.memory", 10_000),
    "lateness tiny0": ("ours.lateness", "tiny", 0, 5000),
    "lateness kernel2": ("ours.lateness", "kernel", 2, 200),
    "cache": ("ours.cache", 40),
    "cancellation": ("ours.cancellation",),
    "integers": ("calls.integers",),
    "arrays": ("calls.arrays", 4),
    "vectorised": ("calls.arrays", 2000),
    "tiered": ("calls.tiered",),
    "threads": ("calls.threads",),
    "loop": ("calls.guarded_loop",),
    "pairs": ("calls.pairs",),
    "arrow": ("calls.arrow",),
    "free threads": lambda: measure("free_threads.calls", python=conda_python(*FREE_THREADED)),
}
# The time for each should stay level: a title, the measurement, and the smaller size.
LINEAR = {
    "functions": ("One module of {:,} functions, O2", ("ours.large_module",), 500),
    "list": ("A list of {:,} sources, O0", ("ours.large_source", "list"), 500),
    "rows": ("A table of {:,} rows, O0", ("ours.large_source", "table"), 100),
    "chain": ("A chain of {:,} imports: load, swap, drop", ("ours.import_chain",), 800),
}
for key, (_, step, size) in LINEAR.items():
    PLAN |= {f"{key} {count}": (*step, count) for count in (size, 10 * size)}
ONCE: Plan = {"memory many": ("ours.memory", 100_000)}


def _throughput(m: Medians) -> str:
    rows = []
    for key, title in TITLES.items():
        ours, stock = m[f"{key} ours rate"], max(m[f"{key} {e} rate"] for e in ("lljit", "mcjit"))
        ratios = [
            at_least(WORKLOADS[key][-1], f"{title}, against stock", ours / stock),
            at_least(1, f"{title}, against the pool", ours / m[f"{key} pool rate"]),
        ]
        cpu = duration(m[f"{key} ours cpu"])
        rows.append([title[0].upper() + title[1:], f"{ours:,.0f}/s", *ratios, cpu])
    return table(
        ["Throughput", "jitactors", "Against stock", "Against a pool", "Application CPU"], rows
    )


def _compiling(m: Medians) -> list[list[str]]:
    stock, whole = m["latency lljit seconds"], "A whole process, "
    return [
        row.time("Application CPU for a tiny compile", m["tiny0 ours cpu"], "stock", stock, 0.17),
        row.time("One tiny O0 compile", m["latency ours seconds"], "stock", stock, 1.4),
        row.time(
            "The same, with a new signature",
            m["signature new"],
            "a known one",
            m["signature known"],
            2,
        ),
        row.faster(
            'First call of a `"tiered"` kernel',
            *(m["first ours seconds"], "stock O3", m["first lljit seconds"], 7),
        ),
        row.faster(
            "The same, after a pause",
            *(m["rested ours seconds"], "stock O3", m["first lljit seconds"], 7),
        ),
        row.faster(
            "Cached load of a kernel", m["cache load"], "compiling at O2", m["cache compile"], 30
        ),
        row.time(whole + "blocking", m["start blocking"], "stock", m["start lljit"], 2.7),
        row.time(whole + "under trio", m["start trio"], "stock", m["start lljit"], 2.7),
        row.time(whole + "`native`", m["start native"], "numba", m["start numba"], 0.6),
        row.alone("Event-loop lateness, p99, tiny at O0", m["lateness tiny0 seconds"], 3),
        row.alone("The same, kernels at O2", m["lateness kernel2 seconds"], 10),
        row.alone("Cancelled hang to next result", m["cancellation seconds"], 500),
    ]


def _calling(m: Medians) -> list[list[str]]:
    ints, what = m["integers jitactors"], "Call with two ints"
    return [
        row.faster(what, ints, "ctypes", m["integers ctypes"], 10),
        row.faster(what, ints, "cffi", m["integers cffi"]),
        row.faster(what, ints, "numba", m["integers numba"], 4),
        row.time(what, ints, "`operator.add`", m["integers operator"], 1.3),
        row.time(
            "The same, by a first thunk", m["integers first thunk"], "an optimised one", ints, None
        ),
        row.time("The same, after swaps", m["integers swapped"], "never swapped", ints, 1.1),
        row.faster("The same, with `nogil`", m["integers nogil"], "ctypes", m["integers ctypes"]),
        row.time("The same, guarded", m["integers guarded"], "unguarded", ints, 1.5),
        row.time("A guarded loop", m["loop guarded"], "unguarded", m["loop plain"], 1.02),
        row.faster("Call that returns a pair", m["pairs jitactors"], "numba", m["pairs numba"], 3),
        row.time(
            "Call with an Arrow column",
            m["arrow jitactors"],
            "pyarrow's export",
            m["arrow export"],
            1.5,
        ),
        row.faster("Call with two arrays", m["arrays jitactors"], "numba", m["arrays numba"], 1.3),
        row.faster(
            "Vectorised kernel, 2,000 items",
            *(m["vectorised jitactors"], "numba", m["vectorised numba"], 1),
        ),
        row.time(
            'A `"tiered"` kernel, once at O3', m["tiered tiered"], "direct O3", m["tiered 3"], 1.05
        ),
        row.faster("Each of two `in_thread` calls", m["threads two"], "one", m["threads one"], 1.8),
        row.faster(
            "Plain calls from two threads, on free-threaded 3.14",
            m["free threads two"],
            "one thread",
            m["free threads one"],
            1.7,
        ),
    ]


def _memory(m: Medians) -> row.Row:
    what = "Resident memory for a live tiny function"
    ours, theirs = m["memory ours bytes"], m["memory lljit bytes"]
    ratio = at_least(20, what, theirs / ours)
    return [what, f"{ours:,.0f} B", f"{ratio} less than stock"]


def _scaling(m: Medians) -> str:
    rows = []
    for key, (title, _, size) in LINEAR.items():
        small, large = (m[f"{key} {count} seconds"] for count in (size, 10 * size))
        at_most(1.6, title.format(10 * size) + ", for each", large / small)
        rows.append([title.format(size), duration(small), duration(large)])
    sizes = [f"{m[f'functions {count} bytes']:.0f} B" for count in (500, 5000)]
    rows.insert(1, ["Their code", *sizes])
    small, large = m["memory ours seconds"], m["memory many seconds"]
    rows.append(["10,000 live modules, O0", duration(small), duration(large)])
    rows.append(["To free them", duration(m["memory ours free"]), duration(m["memory many free"])])
    sizes = [f"{m[f'memory {each} bytes']:,.0f} B" for each in ("ours", "many")]
    rows.append(["Their resident memory", *sizes])
    mappings = [f"{m[f'memory {each} mappings']:.0f} in all" for each in ("ours", "many")]
    rows.append(["Their extra mappings", *mappings])
    return table(["Load", "For each", "At ten times the number"], rows)


def sections(m: Medians) -> dict[str, str]:
    header = row.HEADER
    return {
        "throughput": _throughput(m),
        "compiling": table(header, [*_compiling(m), _memory(m)]),
        "calling": table(header, _calling(m)),
        "scaling": _scaling(m),
    }


def plots(m: Medians) -> None:
    bar_charts(
        "throughput.png",
        {
            f"{title}, per second": {
                name: m[f"{key} {each} rate"] for each, name in COMPILERS.items()
            }
            for key, title in TITLES.items()
            if key in ("query0", "query2", "kernel2")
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
