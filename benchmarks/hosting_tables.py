"""What to measure of namespaces, libraries and signatures, and the table that shows it."""

from . import row
from .report import Medians, Plan, at_most, duration, table

PLAN: Plan = {
    "define": ("hosting.definitions", 10_000),
    "call": ("hosting.member_calls",),
    "inline": ("hosting.inlining",),
}
ONCE: Plan = {
    "redefine": ("hosting.redefinitions", 100_000),
    "signatures": ("hosting.signatures", 10_000),
}


def sections(m: Medians) -> dict[str, str]:
    query, calls = m["inline large"], 10_000
    at_most(50, "growth for each redefinition, in bytes", m["redefine bytes"])
    at_most(0.5, "wrong answers during redefinitions", m["redefine wrong"])
    at_most(50, "growth for each signature, in bytes", max(m["signatures bytes"], 0))
    growth = f"{m['redefine bytes']:.1f} B each, {m['redefine wrong']:.0f} wrong answers"
    signature = f"{duration(m['signatures seconds'])} and {m['signatures bytes']:,.0f} B"
    rows = [
        row.time(
            "Define and call, in a namespace of 10,000",
            m["define full"],
            "an empty one",
            m["define empty"],
            1.3,
        ),
        row.time(
            "A call between members",
            m["call member"] / calls,
            "within a module",
            m["call ordinary"] / calls,
            1.5,
        ),
        ["Growth over 100,000 redefinitions, while two threads call", growth, ""],
        row.time(
            "Compile a query that inlines 3 of 3,000 helpers",
            query,
            "3 of 30",
            m["inline small"],
            1.3,
        ),
        row.time("The same", query, "with `imports`", m["inline imports"], 3),
        row.time(
            "That query's loop", m["inline inlined"], "as one source", m["inline together"], 1.1
        ),
        ["Each of 10,000 distinct signatures of five parameters", signature, ""],
    ]
    return {"hosting": table(row.HEADER, rows)}
