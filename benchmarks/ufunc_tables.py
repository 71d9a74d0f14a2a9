"""What to measure of formulas over arrays, and the tables that show it."""

from typing import Any

from . import row
from .report import Medians, Plan, at_least, at_most, table

PLAN: Plan = {kind: ("ufuncs.arrays", kind) for kind in ("f64", "f32")}
PLAN |= {"first": ("ufuncs.first_result",), "threads": ("ufuncs.threads_and_memory",)}
PLAN |= {name: (f"ufuncs.{name}",) for name in ("powers", "mean_square", "jacobian")}
ONCE: Plan = {"error": ("ufuncs.errors",)}

_SIZES = 1000, 100_000, 4_000_000
_PEERS = "NumPy", "numexpr", "numba"
# A title, and the target in f64 from 100,000 items. Elsewhere it is to be level.
_CASES = {
    "transcendental": ("`exp`, `sin` and `sqrt`", 4),
    "conditional": ("`log1p` under a condition", 2),
    "polynomial": ("A polynomial", 1),
    "strided": ("The same, strided", 1),
    "broadcast": ("The same, with a scalar", 1),
}


def _speeds(m: Medians) -> str:
    def cell(case: str, kind: str, size: int) -> str:
        key = f"{kind} {case} {size}"
        best, peer = min((m[f"{key} {each}"], each) for each in _PEERS)
        limit = _CASES[case][1] if kind == "f64" and size > _SIZES[0] else 1
        return f"{at_least(limit, key, best / m[f'{key} ours'])} {peer}"

    rows = [
        [f"{title}, {kind}", *[cell(case, kind, size) for size in _SIZES]]
        for kind in ("f64", "f32")
        for case, (title, _) in _CASES.items()
    ]
    return table(["As fast as the fastest peer", *[f"{each:,} items" for each in _SIZES]], rows)


def _others(m: Medians) -> str:
    memory = at_most(1.01, "a ufunc's memory, against its output", m["threads memory"])

    def beside(title: str, key: str, limit: float, peers: tuple[str, ...] = ("numba",)) -> Any:
        best, peer = min((m[f"{key} {each}"], each) for each in peers)
        return row.faster(title, m[f"{key} ours"], peer, best, limit)

    at_most(1000, "the bytes that a mean allocates", m["mean_square bytes"])
    rows = [
        beside("From text to the first result", "first", 10),
        beside("`4*(r**-12 - r**-6)`, on 100,000 items", "powers", 3, _PEERS),
        beside("`mean((f(x) - y)**2)`, on 100,000 rows", "mean_square", 4, _PEERS),
        beside("A Jacobian of 30 species, from SymPy to its first result", "jacobian build", 4),
        beside("A call of that Jacobian", "jacobian", 1),
        row.faster("Two threads on two halves", m["threads two"], "one", m["threads one"], 1.7),
        ["Peak memory, with strided operands", "", f"{memory} the output"],
    ]
    return table(row.HEADER, rows)


def _errors(m: Medians) -> str:
    names = [key.split()[1] for key in m if key.startswith("error ") and key.endswith("f64")]
    at_most(4, "the worst error, in ULP", max(v for k, v in m.items() if k.startswith("error ")))
    worst = [max((m[f"error {e} {kind}"], e) for e in names) for kind in ("f64", "f32")]
    listed = [
        f"{error:.1f} ULP in {e} (`{name}`)"
        for (error, name), e in zip(worst, ("f64", "f32"), strict=True)
    ]
    return f"The worst error of {len(names)} functions is {' and '.join(listed)}."


def sections(m: Medians) -> dict[str, str]:
    return {"ufuncs": _speeds(m), "ufuncs others": _others(m), "errors": _errors(m)}
