"""The rows of a table that sets one of our figures beside a peer's. Each records its target."""

from .report import at_least, at_most, duration

HEADER = ["Measure", "jitactors", "Ratio"]

Row = list[str]


def rates(what: str, ours: float, peer: str, theirs: float, limit: float) -> Row:
    ratio = at_least(limit, f"{what}, against {peer}", ours / theirs)
    return [what, f"{ours:,.0f}/s", f"{ratio} {peer}"]


def faster(what: str, ours: float, peer: str, theirs: float, limit: float | None = None) -> Row:
    ratio = at_least(limit, f"{what}, against {peer}", theirs / ours)
    return [what, duration(ours), f"{ratio} as fast as {peer}"]


def time(what: str, ours: float, peer: str, theirs: float, limit: float | None) -> Row:
    ratio = at_most(limit, f"{what}, against {peer}", ours / theirs)
    return [what, duration(ours), f"{ratio} {peer}"]


def alone(what: str, seconds: float, milliseconds: float) -> Row:
    at_most(milliseconds, f"{what}, in ms", seconds * 1000)
    return [what, duration(seconds), ""]
