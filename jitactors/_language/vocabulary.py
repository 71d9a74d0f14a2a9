"""The functions of a formula, and what to say of a name that is none of them."""

import ast
import functools
from typing import NamedTuple

from . import reading, reductions
from .operations import OPERATIONS, OTHER_NAMES

# These are formulas themselves, so they work on arrays and columns as the rest do.
_DEFINED = {
    "clip(x, low, high)": "minimum(maximum(x, low), high)",
    "ln(x)": "log(x)",
    **dict.fromkeys(("loggamma(x)", "gammaln(x)"), "lgamma(x)"),
    "factorial(x)": "gamma(x + 1)",
    "cot(x)": "1 / tan(x)",
    "sec(x)": "1 / cos(x)",
    "csc(x)": "1 / sin(x)",
    "coth(x)": "1 / tanh(x)",
    "sech(x)": "1 / cosh(x)",
    "csch(x)": "1 / sinh(x)",
    **{
        f"a{name}{h}(x)": f"a{other}{h}(1.0 / x)"
        for name, other in (("cot", "tan"), ("sec", "cos"), ("csc", "sin"))
        for h in ("", "h")
    },
    "Heaviside(x)": "Heaviside(x, 0.5)",
    **dict.fromkeys(
        ("Heaviside(x, h)", "heaviside(x, h)"), "1 if x > 0 else 0 if x < 0 else h if x == 0 else x"
    ),
    "re(z)": "real(z)",
    "im(z)": "imag(z)",
    **dict.fromkeys(("arg(z)", "angle(z)"), "atan2(imag(z), real(z))"),
    "Eq(a, b)": "a == b",
    "Ne(a, b)": "a != b",
    "ITE(test, a, b)": "a if test else b",
    "copy(x)": "x",
    "ones_like(x)": "x if False else True",
}
_INSTEAD = {
    **dict.fromkeys(("iif", "if", "ifelse", "case"), "a if condition else b"),
    **dict.fromkeys(("isnull", "isna"), "x is None for a column, or isnan(x) for a number"),
    **{name: f"a {name} b" for name in ("and", "or")},
    "not": "not x",
    "sgn": "sign(x)",
    "int": "trunc(x)",
    "float": "1.0 * x",
    "avg": "mean(x)",
    "expit": "1 / (1 + exp(-x))",
    "length": "len(x)",
    **dict.fromkeys(("notnull", "notna", "isnotnull"), "x is not None for a column"),
    **dict.fromkeys(("between", "isbetween"), "low <= x <= high"),
    "isin": "x in (1, 2)",
    **dict.fromkeys(("ifnull", "nvl", "fillna", "fillnull"), "coalesce(x, default) in a query"),
}
_SINC = ", since NumPy's scales x by pi and SymPy's does not; write sin(x) / x if x else 1"
REDUCTIONS = *reductions.NAMES, "prod"
NAMES = {
    *("where", "Piecewise", "complex", "dot", "len", *OPERATIONS, *OTHER_NAMES, *REDUCTIONS),
    *[each.partition("(")[0] for each in _DEFINED],
}


class Defined(NamedTuple):
    """A function that is a formula of its parameters."""

    parameters: list[str]
    body: ast.expr


@functools.cache
def defined(name: str) -> dict[int, Defined]:
    """The forms of a function that is a formula, by their numbers of parameters."""
    forms = [
        Defined(head[len(name) + 1 : -1].split(", "), reading.parse(body, "eval").body)
        for head, body in _DEFINED.items()
        if head.startswith(name + "(")
    ]
    return {len(each.parameters): each for each in forms}


def instead(unknown: str) -> str:
    """What to write for a function or a method of another language, if this is one."""
    found = _INSTEAD.get(unknown.lower().replace("_", ""))
    return f"; write {found}" if found else ""


def advice(unknown: str, others: tuple[str, ...] = ()) -> str:
    """What to write for an unknown function. One with other letters may be other mathematics."""
    lower = unknown.lower()
    if lower == "sinc":
        return _SINC
    alike = [each for each in sorted({*NAMES, *others}) if {*each.lower()} == {*lower}]
    found = reading.suggestion(unknown, alike)
    return instead(unknown) or found or f"; use {', '.join([*others, *OPERATIONS])}"
