"""The types of values, and NumPy 2's rules for mixing them."""

from typing import NamedTuple

IR_TYPES = {"bool": "i1", "i32": "i32", "i64": "i64", "f32": "float", "f64": "double"}


class Refused(Exception):
    """A mistake in the part of the formula that is being translated."""


class Typed(NamedTuple):
    """A value in the IR."""

    type: str
    name: str


# A number is weak: it takes the type of what it meets. True and False are Typed.
Value = Typed | int | float


def common_type(*values: Value) -> str:
    strong = {each.type for each in values if isinstance(each, Typed)} - {"bool"}
    weak = {type(each) for each in values} - {Typed}
    if "f32" in strong or "f64" in strong:
        return "f32" if strong == {"f32"} else "f64"
    if float in weak:
        return "f64"
    return max(strong) if strong else "i64" if weak else "bool"


def fits(number: int, kind: str) -> bool:
    limit = 1 << int(kind[1:]) - 1
    return -limit <= number < limit
